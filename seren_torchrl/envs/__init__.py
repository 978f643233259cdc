"""Creation and preprocessing of environments."""
