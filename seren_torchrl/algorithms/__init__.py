"""Algorithms, each of which builds and trains the networks of one role."""
