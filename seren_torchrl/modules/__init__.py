"""Networks, value heads and policies."""
