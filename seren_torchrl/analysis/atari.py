"""Human-normalized Atari scores.

``atari100k.csv`` holds the random and human scores as DeepMind's dqn_zoo lists them, and the SEREN paper's Table 4.
"""

import csv
import re
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from seren_torchrl._utils.errors import make_unknown_name_error
from seren_torchrl.analysis.statistics import iqm, mean, median

_ROWS = list(csv.DictReader(files(__package__).joinpath("atari100k.csv").read_text().splitlines()))

#: The benchmark's 26 games.
GAMES = tuple(row["game"] for row in _ROWS)
#: Scores by game for ``random``, ``human``, ``rainbow``, ``efficient_rainbow``, ``efficient_dqn``, ``drq``, ``seren``.
PUBLISHED = {name: {row["game"]: float(row[name]) for row in _ROWS} for name in _ROWS[0] if name != "game"}


def get_game_name(env: str) -> str:
    """Extract the game's name from an environment id such as ``ALE/Pong-v5`` or ``PongNoFrameskip-v4``."""
    return re.sub(r"^(.*:)?(ALE/)?|(NoFrameskip)?(-v\d+)?$", "", env)


def normalize_score(game: str, score: float) -> float:
    """Compute ``(score - random) / (human - random)``. ``game`` is a name or an environment id.

    Examples:
        >>> round(normalize_score("ALE/Boxing-v5", 6.1), 6)
        0.5
    """
    game = get_game_name(game)
    if game not in GAMES:
        raise make_unknown_name_error("Atari 100K game", game, GAMES)
    random, human = PUBLISHED["random"][game], PUBLISHED["human"][game]
    return (score - random) / (human - random)


def aggregate_scores(scores: Mapping[str, float | list[float]]) -> dict[str, float]:
    """Compute the human-normalized ``"mean"``, ``"median"`` and ``"iqm"`` of each game's raw score or list of scores.

    Mean and median are over the games' means. The interquartile mean is over all runs (Agarwal et al., 2021).

    Examples:
        >>> {name: round(value, 3) for name, value in aggregate_scores(PUBLISHED["seren"]).items()}
        {'mean': 0.394, 'median': 0.194, 'iqm': 0.235}
    """
    samples = [
        np.array([normalize_score(game, score) for score in np.atleast_1d(game_scores)])
        for game, game_scores in scores.items()
    ]
    return {"mean": float(mean(*samples)), "median": float(median(*samples)), "iqm": float(iqm(*samples))}
