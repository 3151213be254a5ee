"""Sweeps and beams that were measured on real radios."""
