"""Antenna arrays, codebooks, channels and RSRP, as pure functions."""
