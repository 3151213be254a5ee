"""A differentiable radio for training in PyTorch, which comes with the extra `learn`."""

from beamcli.errors import BeamcliError

try:
    import torch  # noqa: F401
except ImportError:
    raise BeamcliError(
        "Learned policies need PyTorch: in beamcli's folder, run pip install '.[learn]'."
    ) from None

from beamcli.learn.simulator import Batch, Simulator, quantised
from beamcli.learn.training import load_weights, minimise, repeatable, save_weights

__all__ = [
    "Batch",
    "Simulator",
    "load_weights",
    "minimise",
    "quantised",
    "repeatable",
    "save_weights",
]
