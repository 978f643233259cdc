"""SEREN-DQN on a task with discrete actions.

Run it with no arguments, or with KEY=VALUE settings as for ``seren train``.
"""

import sys

from seren_torchrl import train
from seren_torchrl.cli.arguments import parse_settings

SETTINGS = {"env": "Acrobot-v1", "frames": 30_000}

if __name__ == "__main__":
    summary = train(**parse_settings(sys.argv[1:], SETTINGS))
    print(f"return {summary['eval_return']:.2f}, switch rate {summary['switch_rate']:.2f}, in {summary['out']}")
