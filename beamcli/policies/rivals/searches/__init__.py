"""Baselines that search the beams by a fixed procedure."""
