"""Arrays, codebooks, channels and RSRP, as pure functions."""
