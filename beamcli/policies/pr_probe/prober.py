"""The first form of pr-probe: posterior matching on a tree of wide beams."""

from beamcli.policies.contract import Needs, declare
from beamcli.policies.rivals.probing.hiepm import HiePm


@declare("ours", Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS)
class PrProbe(HiePm):
    """Keep a posterior over the channel, and pick each probe for the final choice."""
