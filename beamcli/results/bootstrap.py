"""The earlier name of `intervals`."""

from beamcli.results.intervals import Estimate, estimate, make_blocks

__all__ = ["Estimate", "estimate", "make_blocks"]
