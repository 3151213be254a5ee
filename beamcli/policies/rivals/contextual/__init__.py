"""Baselines that use the user's position."""
