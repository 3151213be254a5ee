"""The choice of a policy that has no reason to prefer any arm."""

from beamcli.kernels.compiler import kernel
from beamcli.policies.contract import Turn


@kernel
def random_available(turn: Turn) -> int:
    """An available arm, drawn uniformly."""
    while True:
        arm = turn.random.below(len(turn.available))
        if not turn.masked or turn.available[arm]:
            return arm
