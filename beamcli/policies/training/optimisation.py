"""A repeatable training loop, with the Muon optimiser for matrices and Adam for the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from tqdm import trange

from beamcli.errors import BeamcliError
from beamcli.policies.training.weights import recording

_WARM_UP_STEPS, _DECAY_SHARE = 20, 0.7
_ADAM_OVER_MUON, _ADAM_MOMENTUM, _ADAM_MEMORY = 3, 0.9, 0.99
_MOMENTUM, _WEIGHT_DECAY = 0.95, 0.02
# A matrix with a shorter side than this gains nothing from orthogonal updates.
_LEAST_MUON_SIDE = 32
# The coefficients a, b, c of Muon's iteration X <- a X + (b G + c G^2) X, where G = X X^T.
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Seed PyTorch on every device, and keep it to one thread, for the length of a block.

    Sums that are split over threads round differently, and training magnifies the difference.

    Example: `with repeatable(0): minimise(network, loss, 500)`.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    # Reading a GPU's generator would start CUDA, so its state is restored only if CUDA is in use.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices=gpus, device_type="cuda"):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def minimise(
    network: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float = 0.007
) -> list[float]:
    """Take `steps` gradient steps on `loss()`, and return the loss at each step.

    Muon (Jordan et al. 2024) updates the matrices at the learning rate `rate`, and Adam updates the
    other parameters at three times that. The rates rise for 20 steps, and fall linearly to 0 over
    the last 70% of the steps. The gradient's norm is clipped to 1.

    Example: `minimise(network, lambda: loss_of(simulator.draw(128)), steps=500)`.
    """
    parameters = [*network.parameters()]
    momenta = {value: torch.zeros_like(value) for value in parameters}
    mean_squares = {value: torch.zeros_like(value) for value in parameters}
    losses = []
    with recording(network):
        for step in trange(steps, desc="Training", leave=False, disable=None):
            for parameter in parameters:
                parameter.grad = None
            value = loss()
            value.backward()
            if not nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
                raise BeamcliError(
                    f"Training failed: the gradient is not finite at step {step + 1}."
                )
            present_rate = rate * min(
                (step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_SHARE
            )
            for parameter, momentum in momenta.items():
                if parameter.grad is None:
                    continue
                if _suits_muon(parameter):
                    _muon_step(parameter, momentum, present_rate)
                else:
                    adam_rate = _ADAM_OVER_MUON * present_rate
                    _adam_step(parameter, momentum, mean_squares[parameter], step + 1, adam_rate)
            losses.append(value.item())
    return losses


def _suits_muon(value: Tensor) -> bool:
    return value.ndim == 2 and min(value.shape) >= _LEAST_MUON_SIDE and not value.is_complex()


@torch.no_grad()
def _adam_step(
    value: Tensor, momentum: Tensor, mean_square: Tensor, step: int, rate: float
) -> None:
    """Take Adam's step number `step`, counted from 1 (Kingma and Ba 2015).

    `torch.optim.Adam` does the same, but it imports PyTorch's compiler. That took 1.3 s, which is
    most of the time that `neural` trains for.
    """
    assert value.grad is not None
    momentum.lerp_(value.grad, 1 - _ADAM_MOMENTUM)
    mean_square.lerp_(value.grad * value.grad.conj(), 1 - _ADAM_MEMORY)
    root_mean_square = (mean_square / (1 - _ADAM_MEMORY**step)).sqrt() + 1e-8
    value.addcdiv_(momentum, root_mean_square, value=-rate / (1 - _ADAM_MOMENTUM**step))


@torch.no_grad()
def _muon_step(matrix: Tensor, momentum: Tensor, rate: float) -> None:
    """Take one Muon step on `matrix`: the Nesterov update, with its singular values set near 1.

    `torch.optim.Muon` does the same in bfloat16. On a processor without that type, its matrix
    products took up to 83% of the training time.
    """
    assert matrix.grad is not None
    momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
    update = matrix.grad.lerp(momentum, _MOMENTUM)
    rows, columns = matrix.shape
    wide = update.T if rows > columns else update
    wide = wide / wide.norm().clamp(min=1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=b, alpha=c), wide, beta=a)
    matrix.mul_(1 - rate * _WEIGHT_DECAY)
    matrix.sub_(wide.T if rows > columns else wide, alpha=rate * max(1, rows / columns) ** 0.5)
