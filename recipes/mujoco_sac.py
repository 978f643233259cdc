"""SEREN-SAC on MuJoCo, as in the paper's Figure 3, which runs for 1,000,000 frames.

Run it with no arguments, or with KEY=VALUE settings as for ``seren train``.
"""

import sys

from seren_torchrl import train
from seren_torchrl.cli.arguments import parse_settings

SETTINGS = {"env": "HalfCheetah-v5", "frames": 50_000}

if __name__ == "__main__":
    summary = train(**parse_settings(sys.argv[1:], SETTINGS))
    print(f"return {summary['eval_return']:.2f}, switch rate {summary['switch_rate']:.2f}, in {summary['out']}")
