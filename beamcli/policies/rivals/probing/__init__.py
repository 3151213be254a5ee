"""The rivals that only probe: subsets, trees of wide beams, and a trained network."""
