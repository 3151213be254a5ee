"""Turns flags or a config into runs: it plans them, estimates their cost and simulates them."""
