"""Learned active sensing: a network designs each round of probes from the readings so far.

After Sohrabi, Jiang, Cui and Yu, "Active sensing for communications by learning" (2022). Their LSTM
is replaced here by a few running sums over a grid of directions g. Let y be a reading's amplitude,
and a(g) the amplitude that its probe would get from a path in direction g. Then

    gain(g) = sum y a / sum a^2                  is the least-squares amplitude of one path from g,
    misfit(g) = 1 - gain(g) sum y a / sum y^2    is the share of power that this fit leaves, and
    exclusion(g) = sum a^2 / y^2                 is large if a strong path from g would have shown.

After each round, a network sees these maps and its last belief, rolled so that the likeliest
direction comes first. It gives a new belief p(g), and coefficients c(g) for each probe of the next
round. That probe has the phases of sum c(g) p(g)^(1/4) steering(g). The loss is minus the log of
the belief in the beams within 1 dB of the best. Without `--rounds`, each probe is a round.

A last round of several probes is not designed. It steers at the likeliest directions, which does as
well and trains faster.

To start a policy of your own, copy this file and run `--algo mine.py:ActiveSensing:prior=train.h5`.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import InputFile, OutputFile, Search
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.wide_beams import tiling_beams

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Simulator

_BATCH = 128
_MOST_TRAINED_ROUNDS, _LARGEST_ROUND = 32, 128
_LEAST_DIRECTIONS = 64
_LEVEL_DB = 8.0
_MAPS = 4
# A reading that `--report-top` left out is taken to be this far under the weakest one reported.
_UNREPORTED_DB = 6.0


@declare(
    "Sohrabi, Jiang, Cui and Yu 2022; our interpretation",
    Needs.PROBING | Needs.OWN_BEAMS | Needs.HORIZON,
    abilities=Can.USE_PRIOR | Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class ActiveSensing:
    """Design each round of probes from the readings so far, with a trained network."""

    batched = True

    def __init__(
        self,
        problem: Problem,
        steps: Annotated[int, Ge(1), Search(500, 8000), "Steps of training."] = 1200,
        hidden: Annotated[
            int, Interval(ge=1, le=4096), Search(64, 384), "Units in each hidden layer."
        ] = 128,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
        weights: Annotated[
            str, InputFile(), "Load the network from this file. With prior= too, fine-tune it."
        ] = "",
        save: Annotated[str, OutputFile(), "Write the network's weights to this file."] = "",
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
        if max(problem.rounds, default=1) > _LARGEST_ROUND:
            raise BeamcliError(f"active-sensing designs at most {_LARGEST_ROUND} probes a round.")
        self.report_top = problem.report_top
        self.rounds = (problem.rounds or (1,) * _MOST_TRAINED_ROUNDS)[: problem.horizon]
        with repeatable(training_seed):
            self.network = network = _new_network(problem, hidden)
            if weights:
                load_weights(network, weights)
            if problem.thermal_dbm is not None:
                network.unit_dbm.fill_(problem.thermal_dbm)
            elif problem.prior_dbm is not None and not weights:
                network.unit_dbm.fill_(float(np.median(problem.prior_dbm.max(axis=1))) - 40)
            if trains:
                network.trained_probes.fill_(min(len(self.rounds), _MOST_TRAINED_ROUNDS))
                simulator = Simulator(problem, device, training_seed)
                minimise(network.to(simulator.device), lambda: self.loss(simulator), steps)
        if save:
            save_weights(network, save)
        # In float32, rounding would make an episode's answer depend on the size of its batch.
        network.cpu().double().requires_grad_(False)

    def loss(self, simulator: "Simulator") -> "Tensor":
        """The mean of the losses after each round, weighted by a power of the probes so far."""
        problem, rounds = simulator.problem, self.rounds[:_MOST_TRAINED_ROUNDS]
        batch = simulator.draw(_BATCH, math.inf, _LEVEL_DB)
        near_best = (batch.gaps_db <= 1).float() @ self.network.best_beams.T
        belief, losses = Belief(self.network, len(batch)), []
        # Before a steered round, a belief has only to put the best beam among its first few.
        importance = np.cumsum(rounds, dtype=float) ** (8 if self.network.steered_round else 2)
        for number, size in enumerate(rounds):
            probes = belief.probes(size, problem.phase_bits)
            readings = batch.report(None if problem.set_b and number == 0 else probes)
            belief.update(probes, self.estimated_dbm(*readings))
            log_chance = ((belief.chances * near_best).sum(1) + 0.01).log().mean()
            losses.append(-importance[number] / importance.sum() * log_chance)
        return sum(losses[1:], losses[0])

    def estimated_dbm(self, readings_dbm: "Tensor", detected: "Tensor") -> "Tensor":
        """Return the readings, with those that `--report-top` left out lowered by 6 dB."""
        return readings_dbm - _UNREPORTED_DB * ~detected if self.report_top else readings_dbm

    def reset(self, random: Any, count: int) -> None:
        self.state = Belief(self.network, count)
        self.round: list[tuple[Any, ...]] = []

    def choose(self, turn: Turn) -> "Tensor":
        if turn.slot == 0:
            self.planned = self.state.probes(turn.burst).expand(len(self.state.chances), -1, -1)
        return self.planned[:, turn.slot]

    def update(self, turn: Turn, probes: Any, readings_dbm: np.ndarray) -> None:
        import torch

        if isinstance(probes, np.ndarray):  # Set B comes as beam numbers.
            probes = self.state.probes(turn.burst)[:, turn.slot]
        self.round.append((probes, torch.tensor(readings_dbm), torch.tensor(turn.detected)))
        if turn.slot + 1 == turn.burst:
            probes, *readings = (torch.stack(column, 1) for column in zip(*self.round, strict=True))
            self.state.update(probes, self.estimated_dbm(*readings).double())
            self.round = []

    def beam_scores(self) -> "Tensor":
        return self.state.chances @ self.network.best_beams

    def recommend(self) -> "Tensor":
        return self.beam_scores().argmax(1)


def _new_network(problem: Problem, hidden: int) -> Any:
    """Build the untrained network and its tables, with at least two directions per beam width."""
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
    numbered = [beams.weights for beams in (codebook, problem.probing_codebook) if beams]
    tables = {
        # Row g is steering(g), real parts and then imaginary parts, and row size + g is j times it.
        "steering": torch.view_as_real(torch.tensor(np.vstack([steering, 1j * steering]))).mT,
        # Row g spreads the belief in direction g over the data beams that serve it best.
        "best_beams": torch.tensor(best_beams / best_beams.sum(axis=1, keepdims=True)),
        "set_b": torch.view_as_real(torch.tensor(np.vstack(numbered)[[*problem.set_b]])),  # type: ignore[arg-type]
    }
    network: Any = nn.Module()
    for name, table in tables.items():
        network.register_buffer(name, table.flatten(1).float(), persistent=False)
    # rolls[0, g] orders the grid so that direction g comes first, and rolls[1, g] undoes that.
    sums = (row[:, None] + row) % rows * columns + (column[:, None] + column) % columns
    network.register_buffer("rolls", torch.tensor(np.stack([sums, sums.argsort(axis=1)])), False)
    network.register_buffer("unit_dbm", torch.zeros(()))  # Powers are measured in this unit.
    network.register_buffer("trained_probes", torch.tensor(1))  # It counts the rounds of training.

    first_round, *later_rounds = problem.rounds or (1, 1)
    network.steered_round = None
    if later_rounds and later_rounds[-1] > 1:
        network.steered_round, later_rounds = len(later_rounds), later_rounds[:-1]
    network.first, network.levels = nn.Linear(_MAPS * size, hidden), nn.Linear(4, hidden)
    network.second = nn.Linear(hidden, hidden)
    network.last = nn.Linear(hidden, (1 + 2 * max(later_rounds, default=0)) * size)
    network.reweighting = nn.Linear(hidden, _MAPS, bias=False)
    network.reweighting.weight.data *= 0
    network.last.weight.data *= 0.1
    network.last.bias.data[size:].normal_(0, 0.5)
    network.first_probe = nn.Parameter(torch.randn(0 if problem.set_b else first_round * 2 * size))
    if first_round > 1 and not problem.set_b:
        # A first round of several probes starts from wide beams that tile the directions.
        sectors = tiling_beams(codebook, min(first_round, problem.arms))
        start = np.resize(sectors, (first_round, array.elements)) @ steering.conj().T
        start = torch.tensor(np.hstack([start.real, start.imag]) / abs(start).max()).flatten()
        network.first_probe.data = 3 * start.float() + 0.01 * network.first_probe.data
    # Each round has a bias of its own for the first layer, and its own weights for the four maps.
    network.by_step = nn.Parameter(torch.zeros(_MOST_TRAINED_ROUNDS, 1, hidden))
    network.map_weights = nn.Parameter(
        torch.tensor([-1, 0, -0.3, 0.5]).repeat(_MOST_TRAINED_ROUNDS, 1)
    )
    # These keep a probe's gains, the two uses of a reading's power, and the total power above 0.
    network.log_floors = nn.Parameter(torch.tensor([0.005, 1.0, 0.6, 3.0]).log())
    return network


class Belief:
    """The running sums of `count` episodes, and their beliefs `chances` (count, directions).

    The sums are named as in the module's formulas: `ya` is sum y a. Gradients pass through them.
    """

    def __init__(self, network: Any, count: int) -> None:
        size = len(network.best_beams)
        self.network, self.rounds, self.readings = network, 0, 0
        self.chances = network.best_beams.new_full((count, size), 1 / size)
        self.coefficients = network.first_probe.view(1, -1, 2, size)
        self.ya = self.aa = self.yy = self.exclusion = self.chances.new_zeros(())

    def probes(self, count: int, phase_bits: int | None = None) -> "Tensor":
        """The next round's `count` probes, as complex weights (episodes, count, antennas).

        All episodes start alike, so for the first round the first axis has length 1.
        """
        import torch

        from beamcli.policies.training import quantised

        network, size = self.network, self.chances.shape[1]
        if len(network.set_b) and not self.rounds:
            return torch.view_as_complex(network.set_b.view(1, count, -1, 2))
        if self.rounds == network.steered_round:
            likeliest = self.chances.topk(min(count, size)).indices[:, torch.arange(count) % size]
            combined = network.steering[likeliest]
        else:
            chances = self.chances.detach()[: len(self.coefficients), None, None]
            focus = (chances + 1e-4).sqrt().sqrt()
            combined = (self.coefficients[:, :count] * focus).flatten(2) @ network.steering
        parts = combined.unflatten(2, (2, -1))  # These are the real and the imaginary parts.
        power = (parts * parts).sum(2, keepdim=True) * parts.shape[3]
        # A phase has no bounded gradient near 0, so the gradient is that of a softer limiter.
        soft = parts * (power + 0.2 * power.mean(3, keepdim=True)).rsqrt()
        with torch.no_grad():
            to_exact = parts * (power + 1e-30).rsqrt() - soft
        return quantised(torch.complex(*(soft + to_exact).unbind(2)), phase_bits)

    def update(self, probes: "Tensor", readings_dbm: "Tensor") -> None:
        """Update the beliefs with one round of readings, (episodes, probes).

        `probes` holds the weights, (episodes, probes, antennas). Its first axis has length 1 if all
        episodes share them.
        """
        import torch
        from torch.nn.functional import rms_norm, silu

        network, (count, size) = self.network, self.chances.shape
        floors, number = network.log_floors.exp(), min(self.rounds, int(network.trained_probes) - 1)
        parts = torch.view_as_real(probes).mT.flatten(2) / math.sqrt(8)
        responses = parts @ network.steering.T
        gains = (responses * responses).unflatten(2, (2, size)).sum(2) + floors[0]
        power = torch.exp((readings_dbm[..., None] - network.unit_dbm) * (math.log(10) / 10))
        # Noise alone has an amplitude too, so weak readings are shrunk.
        amplitude = power.sqrt() * (power / (power + floors[1]))
        self.rounds, self.readings = self.rounds + 1, self.readings + probes.shape[1]
        self.ya, self.aa = self.ya + (amplitude * gains.sqrt()).sum(1), self.aa + gains.sum(1)
        self.yy = self.yy + amplitude.square().sum(1)
        self.exclusion = self.exclusion + (gains / (power + floors[2])).sum(1)

        total, gain = self.yy + floors[3], self.ya / self.aa
        # A constant added to a map changes no belief, so only the network's input is shifted.
        misfit = (1.003 - gain * self.ya / total).log()
        maps = (
            misfit,
            (gain * total.rsqrt() + 0.02).log(),
            self.exclusion.log() / 2,
            (self.chances.detach() * size + 0.05).log() / 2,
        )
        # No gradient goes back through the network's input. A probe is then judged by what its
        # reading tells, and not by how it moves later probes, which is mostly noise.
        with torch.no_grad():
            least, mean_power = misfit.amin(1, keepdim=True), total / self.readings
            shifted = [misfit - least, maps[1] + 1, maps[2] + (mean_power.log() / 2 - 1), maps[3]]
            known = torch.stack(shifted, 1)
            levels = (
                total.log() / 4 - 1,
                least / 2 + 1,
                2 * amplitude.amax(1) * total.rsqrt(),
                power.amax(1).log1p() / 4,
            )
            centres = (known * network.map_weights[number, :, None]).sum(1).argmax(1)
            there, back = (rolls.index_select(0, centres)[:, None] for rolls in network.rolls)
            rolled = known.gather(2, there.expand_as(known)).flatten(1)

        units = network.first(rolled) + network.levels(torch.cat(levels, 1))
        units = silu(units + network.by_step[number])
        units = units + silu(network.second(rms_norm(units, units.shape[1:])))
        units = rms_norm(units, units.shape[1:])
        outputs = network.last(units).view(count, -1, size)
        outputs = outputs.gather(2, back.expand_as(outputs))
        logits, coefficients = outputs.split([1, outputs.shape[1] - 1], 1)
        logits, self.coefficients = logits.squeeze(1), coefficients.unflatten(1, (-1, 2))
        map_weights = network.map_weights[number] + 0.3 * network.reweighting(units)
        for values, weight in zip(maps, map_weights.split(1, 1), strict=True):
            logits = logits.addcmul(values, weight)
        self.chances = logits.softmax(1)
