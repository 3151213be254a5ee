"""The old home of two functions."""

from beamcli.policies.inference.correlations import end_separations
from beamcli.policies.inference.gain_table import end_codebooks

__all__ = ["end_codebooks", "end_separations"]
