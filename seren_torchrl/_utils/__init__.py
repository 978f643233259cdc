"""Errors, seeding and key helpers that every layer uses."""
