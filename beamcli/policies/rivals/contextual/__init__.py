"""Rivals that use the user's position."""
