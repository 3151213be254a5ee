"""Baselines that only probe: subsets, trees of wide beams, and trained networks."""
