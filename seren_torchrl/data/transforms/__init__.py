"""Replay buffer transforms."""
