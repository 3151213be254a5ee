"""Readers, which turn users' files into paths, channels or sweeps. Start with `source.py`."""
