"""One loss per algorithm. A ``Role`` selects the reward that it learns from."""
