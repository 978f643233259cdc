"""Planning and launching many runs."""
