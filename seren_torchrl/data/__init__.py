"""Replay storage."""
