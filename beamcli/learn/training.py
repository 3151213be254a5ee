"""What the learned policies share: a repeatable training loop, and files of weights."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import trange

from beamcli.errors import BeamcliError
from beamcli.files import replacing

_WARM_UP_STEPS, _DECAY_SHARE = 20, 0.7
_ADAM_OVER_MUON = 3
_WEIGHT_DECAY = 0.02
# Thinner matrices gain nothing from orthogonal updates.
_LEAST_MUON_SIDE = 32


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Seed PyTorch and keep it to one thread, and afterwards put both back.

    Sums that are split over threads round differently, and training magnifies that.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def minimise(
    network: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float = 0.007
) -> list[float]:
    """Take `steps` steps against `loss()`, and give each step's loss.

    Muon moves the matrices at `rate`, and Adam the rest at three times that. The rates rise for 20
    steps, and fall to 0 over the last 70%. The gradient's norm is clipped to 1.
    """
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for each in network.parameters():
        wide = each.ndim == 2 and min(each.shape) >= _LEAST_MUON_SIDE and not each.is_complex()
        (matrices if wide else others).append(each)
    optimisers = [
        torch.optim.Muon([{"params": matrices}], rate, _WEIGHT_DECAY),
        torch.optim.Adam([{"params": others}], _ADAM_OVER_MUON * rate, (0.9, 0.99)),
    ]

    def share(step: int) -> float:
        return min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_SHARE)

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, share) for each in optimisers]
    losses = []
    for step in trange(steps, desc="Training", leave=False, disable=None):
        network.zero_grad()
        value = loss()
        value.backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise BeamcliError(f"Training failed: the gradient is not finite at step {step + 1}.")
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        losses.append(value.item())
    return losses


def save_weights(network: nn.Module, path: str | Path) -> None:
    """Write the network's `state_dict`. Equal weights give equal files."""
    with replacing(Path(path).expanduser()) as temporary, temporary.open("wb") as stream:
        torch.save({name: each.cpu() for name, each in network.state_dict().items()}, stream)


def load_weights(network: nn.Module, path: str | Path) -> None:
    """Set the network's weights from a file of tensors. No code in the file is run."""
    try:
        network.load_state_dict(torch.load(Path(path).expanduser(), "cpu", weights_only=True))
    except OSError as error:
        raise BeamcliError(f"Cannot read the weights {path}: {error.strerror}.") from None
    except (RuntimeError, TypeError, LookupError, EOFError, ValueError, pickle.PickleError):
        raise BeamcliError(
            f"{path} does not hold this network's weights: use the policy, the array and the "
            "settings that saved it."
        ) from None
