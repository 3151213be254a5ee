"""Learned active sensing: a network designs each probe from the readings so far.

After Sohrabi, Jiang, Cui and Yu, "Active sensing for communications by learning" (2022), whose LSTM
gives way here to running sums over a grid of directions g. With y_t the amplitude of reading t, and
a_t(g) that of its probe for a path from g, the sums give maps over the grid:

    gain(g) = sum y a / sum a^2                  the least-squares fit of one path
    misfit(g) = 1 - gain(g) sum y a / sum y^2    what that fit leaves
    exclusion(g) = sum a^2 / y^2                 how surely no strong path hides there

A network sees these and its last belief, rolled so that the likeliest direction comes first. It
gives a new belief p(g) and coefficients c(g), and the next probe has the phases of
sum c(g) p(g)^(1/4) steering(g). The loss is minus the log of the belief in beams within 1 dB.

To start a policy of your own, copy this file and run `--algo mine.py:ActiveSensing:prior=train.h5`.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import InputFile, OutputFile, Search
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Simulator

_BATCH = 128
_MOST_TRAINED_PROBES = 32
_LEAST_DIRECTIONS = 64
_LEVEL_DB = 8.0
_MAPS = 4


@declare(
    "Sohrabi, Jiang, Cui and Yu 2022; our reading",
    Needs.PROBING | Needs.OWN_BEAMS | Needs.HORIZON,
    abilities=Can.USE_PRIOR,
)
class ActiveSensing:
    """Let a network design each probe from the readings so far. It trains on `prior=`, or loads."""

    batched = True

    def __init__(
        self,
        problem: Problem,
        steps: Annotated[int, Ge(1), Search(500, 8000), "Steps of training."] = 2500,
        hidden: Annotated[
            int, Interval(ge=1, le=4096), Search(64, 384), "Units in each hidden layer."
        ] = 128,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
        weights: Annotated[str, InputFile(), "Start from this file, and train if prior=."] = "",
        save: Annotated[str, OutputFile(), "Write the weights to this file."] = "",
    ) -> None:
        from beamcli.policies.training import (
            Simulator,
            load_weights,
            minimise,
            repeatable,
            save_weights,
        )

        trains = problem.prior_dbm is not None
        if problem.prior_channels is None and (trains or not weights):
            raise BeamcliError(
                "active-sensing needs prior=OTHER.h5, a narrowband cache of paths or channels to "
                "train on, or else weights=FILE."
            )
        with repeatable(training_seed):
            self.network = network = _new_network(problem, hidden)
            if weights:
                load_weights(network, weights)
            if problem.thermal_dbm is not None:
                network.unit_dbm.fill_(problem.thermal_dbm)
            elif problem.prior_dbm is not None and not weights:
                network.unit_dbm.fill_(float(np.median(problem.prior_dbm.max(axis=1))) - 40)
            if trains:
                network.trained_probes.fill_(min(problem.horizon, _MOST_TRAINED_PROBES))
                simulator = Simulator(problem, device, training_seed)
                minimise(network.to(simulator.device), lambda: self.loss(simulator), steps)
        if save:
            save_weights(network, save)
        # Products round by the size of the batch. In float64 that changes no answer.
        network.cpu().double().requires_grad_(False)

    def loss(self, simulator: "Simulator") -> "Tensor":
        """Every probe's belief counts, and a later one more, which speeds learning greatly."""
        batch = simulator.draw(_BATCH, math.inf, _LEVEL_DB)
        near = (batch.gaps_db <= 1).float() @ self.network.best_beams.T
        belief, losses = Belief(self.network, _BATCH), []
        importance = np.arange(1, int(self.network.trained_probes) + 1) ** 2
        for share in importance / importance.sum():
            probes = belief.probes(simulator.problem.phase_bits)
            belief.update(probes, batch.read(probes))
            losses.append(-share * ((belief.chances * near).sum(1) + 0.01).log().mean())
        return sum(losses[1:], losses[0])

    def reset(self, random: Any, count: int) -> None:
        self.state = Belief(self.network, count)

    def choose(self, turn: Turn) -> "Tensor":
        return self.state.probes()

    def update(self, turn: Turn, probes: "Tensor", readings_dbm: np.ndarray) -> None:
        self.state.update(probes, self.network.unit_dbm.new_tensor(readings_dbm))

    def beam_scores(self) -> "Tensor":
        return self.state.chances @ self.network.best_beams

    def recommend(self) -> "Tensor":
        return self.beam_scores().argmax(1)


def _new_network(problem: Problem, hidden: int) -> Any:
    """The layers, and the tables of a grid with at least two directions to a beam width."""
    import torch
    from torch import nn

    codebook = problem.codebook
    assert codebook is not None
    array = codebook.array
    per_width = max(2, math.ceil((_LEAST_DIRECTIONS / array.elements) ** (1 / (1 + array.planar))))
    columns, rows = per_width * array.shape[0], per_width * array.shape[1] if array.planar else 1
    row, column = np.divmod(np.arange(size := rows * columns), columns)
    cycles = np.column_stack([column / columns, row / rows])
    directions = cycles / array.spacing_wavelengths
    # With the phase centre in the middle, neighbouring directions add up in phase.
    middle = np.array(array.shape)[:, None] // 2
    steering = array.steering(directions) * np.exp(-2j * np.pi * cycles @ middle)
    gains = codebook.gains(directions).astype(float) + 1e-12
    best_beams = (gains / gains.max(axis=1, keepdims=True)) ** 16
    tables = {
        # Row g is steering(g) as real and imaginary parts, and row size + g is j times it.
        "steering": torch.view_as_real(torch.tensor(np.vstack([steering, 1j * steering]))),
        "best_beams": torch.tensor(best_beams / best_beams.sum(axis=1, keepdims=True)),
    }
    network: Any = nn.Module()
    for name, table in tables.items():
        network.register_buffer(name, table.flatten(1).float(), persistent=False)
    sums = (row[:, None] + row) % rows * columns + (column[:, None] + column) % columns
    network.register_buffer("rolls", torch.tensor(np.stack([sums, sums.argsort(axis=1)])), False)
    network.register_buffer("unit_dbm", torch.zeros(()))
    network.register_buffer("trained_probes", torch.tensor(1))
    network.first, network.levels = nn.Linear(_MAPS * size, hidden), nn.Linear(4, hidden)
    network.second = nn.Linear(hidden, hidden)
    network.last = nn.Linear(hidden, 3 * size)
    network.reweighting = nn.Linear(hidden, _MAPS, bias=False)
    network.reweighting.weight.data *= 0
    network.last.weight.data *= 0.1
    network.last.bias.data[size:].normal_(0, 0.5)
    network.first_probe = nn.Parameter(torch.randn(2 * size))
    network.by_step = nn.Parameter(torch.zeros(_MOST_TRAINED_PROBES, 1, hidden))
    network.map_weights = nn.Parameter(
        torch.tensor([-1, 0, -0.3, 0.5]).repeat(_MOST_TRAINED_PROBES, 1)
    )
    network.log_floors = nn.Parameter(torch.tensor([0.005, 1.0, 0.6, 3.0]).log())
    return network


class Belief:
    """`count` episodes' running sums, and `chances` (count, directions). It is differentiable."""

    def __init__(self, network: Any, count: int) -> None:
        size = len(network.best_beams)
        self.network, self.step = network, 0
        self.chances = network.best_beams.new_full((count, size), 1 / size)
        self.coefficients = network.first_probe.view(2, size)
        self.ya = self.aa = self.yy = self.exclusion = self.chances.new_zeros(())

    def combined(self) -> "Tensor":
        """sum c(g) p(g)^(1/4) steering(g), as real and imaginary parts: (count, antennas, 2)."""
        focus = (self.chances.detach()[:, None] + 1e-4).sqrt().sqrt()
        return ((self.coefficients * focus).flatten(1) @ self.network.steering).unflatten(
            1, (-1, 2)
        )

    def probes(self, phase_bits: int | None = None) -> "Tensor":
        """The next probes, complex (count, antennas)."""
        import torch

        from beamcli.policies.training import quantised

        real, imaginary = self.combined().unbind(2)
        power = real.square() + imaginary.square()
        # A phase has no bounded gradient near 0, so the gradient is that of a softer limiter.
        soft = (power + 0.2 * power.mean(1, keepdim=True)).rsqrt()
        parts = [part * soft for part in (real, imaginary)]
        exact = ((power + 1e-30).rsqrt() / soft - 1).detach()
        weights = torch.complex(*[part + part.detach() * exact for part in parts])
        return quantised(weights / math.sqrt(weights.shape[1]), phase_bits)

    def update(self, probes: "Tensor", readings_dbm: "Tensor") -> None:
        import torch
        from torch.nn.functional import rms_norm, silu

        network, (count, size) = self.network, self.chances.shape
        floors, step = network.log_floors.exp(), min(self.step, int(network.trained_probes) - 1)
        responses = torch.view_as_real(probes).flatten(1) @ network.steering.T
        gains = responses.square().view(count, 2, size).sum(1) / 8 + floors[0]
        power = torch.exp((readings_dbm[:, None] - network.unit_dbm) * (math.log(10) / 10))
        # Noise alone has an amplitude too, so weak readings are shrunk.
        amplitude = power.sqrt() * (power / (power + floors[1]))
        self.step += 1
        self.ya, self.aa = self.ya + amplitude * gains.sqrt(), self.aa + gains
        self.yy = self.yy + amplitude.square()
        self.exclusion = self.exclusion + gains / (power + floors[2])

        total, gain = self.yy + floors[3], self.ya / self.aa
        misfit = (1.003 - gain * self.ya / total).log()
        least = misfit.amin(1, keepdim=True)
        maps = torch.stack(
            [
                misfit - least,
                (gain * total.rsqrt() + 0.02).log() + 1,
                (self.exclusion * (total / self.step)).log() / 2 - 1,
                (self.chances.detach() * size + 0.05).log() / 2,
            ],
            1,
        )
        levels = (
            total.log() / 4 - 1,
            least / 2 + 1,
            2 * amplitude * total.rsqrt(),
            power.log1p() / 4,
        )

        # No gradient goes back through the network's input: a probe is then judged by what its
        # reading tells, and not by how it moves later probes, which is mostly noise.
        known = maps.detach()
        centres = (known * network.map_weights[step, :, None].detach()).sum(1).argmax(1)
        there, back = network.rolls[:, centres, None]
        rolled = known.gather(2, there.expand_as(known)).flatten(1)
        units = network.first(rolled) + network.levels(torch.cat(levels, 1).detach())
        units = silu(units + network.by_step[step])
        units = units + silu(network.second(rms_norm(units, units.shape[1:])))
        units = rms_norm(units, units.shape[1:])
        outputs = network.last(units).view(count, 3, size).gather(2, back.expand(-1, 3, -1))
        logits, self.coefficients = outputs.split([1, 2], 1)
        map_weights = network.map_weights[step] + 0.3 * network.reweighting(units)
        self.chances = (logits[:, 0] + (maps * map_weights[..., None]).sum(1)).softmax(1)
