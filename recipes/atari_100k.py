"""SEREN-Eff-DQN on the 26 games of Atari 100K, as in the paper's Figure 5, with its 125,000-step final evaluation.

Run it with no arguments, or with KEY=VALUE settings as for ``seren train -m``, such as seed=0,1,2 or
method=seren,base, and games=[Pong,Boxing] for fewer games. Repeating the command resumes it.
"""

import sys
from collections import defaultdict

from seren_torchrl import SerenError, sweep
from seren_torchrl.analysis.atari import GAMES, PUBLISHED, aggregate_scores, get_game_name, normalize_score
from seren_torchrl.cli.arguments import parse_sweep

SETTINGS = {"games": list(GAMES), "out": "runs/atari"}


def main() -> None:
    options = parse_sweep(sys.argv[1:], SETTINGS)
    runs = []
    for run in options.pop("over"):
        games = run.pop("games")
        runs += [run | {"env": f"ALE/{game}-v5"} for game in ([games] if isinstance(games, str) else games)]
    for run in runs:
        normalize_score(run["env"], 0)  # Raises SetupError for a game that is not in the benchmark.
    results, scores = sweep(runs, **options), defaultdict(lambda: defaultdict(list))
    for run in results:
        if not run["error"]:
            game, score = get_game_name(run["env"]), run["eval_return"]
            varied_settings = (
                f"{key}={value}" for key, value in run["varied"].items() if key not in ("env", "seed", "method")
            )
            variant = " ".join([run["method"], *varied_settings])
            scores[variant][game].append(score)
            details = f"human-normalized {normalize_score(game, score):.3f}, switch rate {run['switch_rate']:.2f}"
            print(f"{game}, {variant}, seed {run['seed']}: score {score:.1f}, {details}")
    for variant, game_scores in scores.items():
        published = aggregate_scores({game: PUBLISHED["seren"][game] for game in game_scores})
        for name, value in aggregate_scores(game_scores).items():
            reference = f"the paper's SEREN on these {len(game_scores)} games: {published[name]:.3f}"
            print(f"{variant}: {name} {value:.3f} ({reference})")
    if failures := [f"{run['out']} failed: {run['error']}" for run in results if run["error"]]:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    try:
        main()
    except (SerenError, KeyboardInterrupt) as error:
        sys.exit(str(error))
