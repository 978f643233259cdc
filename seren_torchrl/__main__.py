"""``python -m seren_torchrl`` is the ``seren`` command."""

from seren_torchrl.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
