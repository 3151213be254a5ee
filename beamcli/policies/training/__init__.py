"""Training in PyTorch, for the learned policies. It needs the extra `learn`.

Everything here works on a policy's `Problem`, and so on its training set alone. `beamcli.learn`
offers the same names to users, with a `Simulator` that can also open a cache.
"""

from beamcli.errors import BeamcliError

try:
    import torch  # noqa: F401
except ImportError:
    raise BeamcliError(
        "Learned policies need PyTorch: in beamcli's folder, run pip install '.[learn]'."
    ) from None

from beamcli.policies.training.batch import Batch, quantised
from beamcli.policies.training.optimisation import minimise, repeatable
from beamcli.policies.training.simulator import Simulator
from beamcli.policies.training.weights import load_weights, save_weights

__all__ = [
    "Batch",
    "Simulator",
    "load_weights",
    "minimise",
    "quantised",
    "repeatable",
    "save_weights",
]
