"""SEREN and ε-greedy DQN on Deep Sea, where random exploration needs about 2^size episodes. The optimal return is 0.99.

Run it with no arguments, or with KEY=VALUE settings as for ``seren train``.
"""

import sys

from seren_torchrl import train
from seren_torchrl._utils.errors import InapplicableSettingError
from seren_torchrl.cli.arguments import parse_settings

SIZE, EPISODES = 14, 800
SETTINGS = {"env": "DeepSea-v0", "env_kwargs": {"size": SIZE}, "frames": SIZE * EPISODES}


def train_method(method: str, arguments: list[str]) -> None:
    settings = parse_settings(arguments, SETTINGS)
    out = f"{settings['out']}/{method}" if "out" in settings else None
    summary = train(**settings | {"method": method, "out": out})
    print(f"{method}: return {summary['eval_return']:.2f}, switch rate {summary['switch_rate']:.2f}")


if __name__ == "__main__":
    arguments = sys.argv[1:]
    train_method(parse_settings(arguments).get("method", "seren"), arguments)
    try:
        train_method("base", arguments)
    except InapplicableSettingError as error:  # Such as explorer.lr, which applies only to the first run.
        train_method("base", [argument for argument in arguments if argument.partition("=")[0] not in error.keys])
