"""Baselines from the literature on multi-armed bandits."""
