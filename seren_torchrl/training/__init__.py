"""The training loop, evaluation and run directories."""
