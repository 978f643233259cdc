"""Sources of L(s, a)."""
