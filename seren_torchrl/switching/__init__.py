"""The switch actor, with its gates, costs and critics."""
