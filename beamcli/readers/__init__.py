"""Readers, which turn input files into paths, channels or sweeps. Start with `source.py`."""
