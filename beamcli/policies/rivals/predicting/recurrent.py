"""Temporal beam prediction by a gated recurrent unit (GRU), trained on routes through `prior=`.

After each burst, the GRU sees the burst's readings, a fading memory of earlier readings and its own
last forecast. These are rolled along the beams, so that the beam that it expected comes first. It
gives two distributions over the beams: p for the next burst, and q for `ahead` periods later. The
next burst reads evenly spaced quantiles of p^focus, so it narrows as p does. The loss is minus the
log of the probability that p and q give to the beams within 1 dB of the best.

To start a policy of your own, copy this file and run `--algo mine.py:Recurrent:prior=train.h5`.
"""

import math
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Simulator

_BATCH, _BURSTS, _RATE = 64, 20, 0.02
# Data augmentation: the standard deviations of a route's power and of the logarithm of its speed.
_LEVEL_DB, _PACE_SPREAD = 3.0, 0.3
# If the training set is of the scored site, only this share of its routes is rotated.
_OWN_SITE_ROTATED_SHARE = 0.25
# The memory of earlier readings shrinks by this factor at each burst.
_MEMORY = 0.8
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_MAPS = 5


@declare(
    "after the recurrent predictors of 3GPP's beam-management studies; our interpretation",
    Needs.PRIOR | Needs.BURSTS,
    abilities=Can.CHOOSE_BURST,
)
class Recurrent:
    """Choose each burst and predict the best beam, with a GRU network trained on `prior=`."""

    batched = True

    def __init__(
        self,
        problem: Problem,
        steps: Annotated[int, Ge(1), Search(200, 4000), "Steps of training."] = 300,
        hidden: Annotated[int, Interval(ge=1, le=4096), Search(32, 256), "Units of the GRU."] = 96,
        focus: Annotated[
            float,
            Interval(ge=0, le=1),
            "How closely a burst's beams gather around the predicted beam. 0 spaces them evenly.",
        ] = 0.7,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
    ) -> None:
        from beamcli.policies.training import Simulator, minimise, repeatable

        if max(map(len, problem.prior_routes_dbm), default=0) <= problem.ahead + 1:
            raise BeamcliError(
                "recurrent trains on routes: its training set needs a traced grid of positions, or "
                f"measured passes of over {problem.ahead + 1} sweeps."
            )
        simulator = Simulator(problem, device, training_seed)
        with repeatable(training_seed):
            self.network = network = _new_network(problem, hidden, focus).to(simulator.device)
            minimise(network, lambda: self.loss(simulator), steps, _RATE)
        # In float32, rounding would make an episode's answer depend on the size of its batch.
        network.cpu().double().requires_grad_(False)

    def loss(self, simulator: "Simulator") -> "Tensor":
        """The mean loss over the bursts of a batch of routes."""
        import torch

        problem = simulator.problem
        # At another site, users appear in other directions and may move the other way.
        own_site = np.any(np.asarray(problem.prior_stations) >= 0)
        rotated = torch.rand(_BATCH) < (_OWN_SITE_ROTATED_SHARE if own_site else 1)
        paces = (_PACE_SPREAD * (1 + rotated) * torch.randn(_BATCH)).exp()
        paces = torch.where(rotated & (torch.rand(_BATCH) < 0.5), -paces, paces)
        lead = max(problem.ahead, 1)
        bursts = min(_BURSTS, simulator.longest_route - lead)
        turn_widths = torch.where(rotated, math.inf, 0.0)
        routes = simulator.routes(_BATCH, bursts + lead, turn_widths, _LEVEL_DB, paces)
        forecast, chances = Forecast(self.network, _BATCH), []
        for period in range(bursts):
            forecast.update(forecast.beams, routes.at(period).read(forecast.beams))
            chances.append(forecast.chances)
        near = routes.gaps_db <= 1
        near = torch.stack([near[:, then : then + bursts] for then in (1, problem.ahead)], 2)
        return -((torch.stack(chances, 1) * near).sum(3) + 0.001).log().mean()

    def reset(self, random: Any, count: int) -> None:
        self.state = Forecast(self.network, count)
        self.heard: list[tuple[np.ndarray, np.ndarray]] = []

    def choose(self, turn: Turn) -> np.ndarray:
        return self.state.beams[:, turn.slot % self.network.burst].numpy()

    def update(self, turn: Turn, arms: np.ndarray, readings_dbm: np.ndarray) -> None:
        self.heard.append((np.array(arms), np.array(readings_dbm)))
        if turn.slot + 1 == turn.burst:
            beams, burst_dbm = map(np.column_stack, zip(*self.heard, strict=True))
            state, self.heard = self.state, []
            state.update(state.beams.new_tensor(beams), state.chances.new_tensor(burst_dbm))

    def beam_scores(self) -> "Tensor":
        return self.state.chances[:, 1]

    def recommend(self) -> "Tensor":
        return self.beam_scores().argmax(1)


def _new_network(problem: Problem, hidden: int, focus: float) -> Any:
    """Build the untrained network, with the scales by which its inputs are divided."""
    import torch
    from torch import nn

    assert problem.prior_dbm is not None
    best_dbm, arms = problem.prior_dbm.max(axis=1), problem.arms
    network: Any = nn.Module()
    network.burst, network.focus = problem.burst, focus
    network.unit_dbm = float(np.median(best_dbm))
    # The beams of a measured sweep span a few dB, and those of a traced link tens of dB.
    network.span_db = max(float(np.median(best_dbm - problem.prior_dbm.mean(axis=1))), 1.0)
    network.first = nn.Linear(_MAPS * arms + 3, hidden)
    network.by_centre = nn.Parameter(torch.zeros(arms, 1, hidden))
    network.cell = nn.GRUCell(hidden, hidden)
    network.rolled, network.fixed = nn.Linear(hidden, 2 * arms), nn.Linear(hidden, 2 * arms)
    return network


class Forecast:
    """The recurrent network's state and forecasts for a batch of `count` episodes.

    beams: (count, burst), the beams of the next burst.
    chances: (count, 2, beams), the distributions p and q.
    """

    def __init__(self, network: Any, count: int) -> None:
        arms, zeros = len(network.by_centre), network.by_centre.new_zeros
        self.network, self.step = network, 0
        self.units, self.memory = zeros(count, network.cell.hidden_size), zeros(count, 2, arms)
        self.chances = zeros(count, 2, arms) + 1 / arms
        self.beams = self._aimed()

    def update(self, beams: "Tensor", readings_dbm: "Tensor") -> None:
        """Take a burst's beams and readings, both (count, burst)."""
        import torch
        from torch.nn.functional import silu

        network, (count, _, arms) = self.network, self.chances.shape
        expected = self.chances[:, 0].detach()
        strongest_dbm, strongest = readings_dbm.max(1, keepdim=True)
        centres = expected.argmax(1, keepdim=True) if self.step else beams.gather(1, strongest)
        if not self.step:
            self.centres, self.level_dbm = centres, strongest_dbm
        values = (2 * (readings_dbm - strongest_dbm) / network.span_db).exp() * 2 - 1
        heard = torch.stack([values, torch.ones_like(values)], 1)
        heard = torch.zeros_like(self.memory).scatter(2, beams[:, None].expand_as(heard), heard)
        maps = torch.cat([2 * heard, self.memory, 3 * expected.sqrt()[:, None]], 1)
        moves = ((centres - self.centres + arms // 2) % arms - arms // 2).clamp(-8, 8)
        levels_db = torch.cat(
            [strongest_dbm - self.level_dbm, (strongest_dbm - network.unit_dbm) / 2], 1
        )
        places = torch.arange(arms, device=beams.device)
        there, back = (((places + shift) % arms)[:, None] for shift in (centres, -centres))
        rolled = maps.gather(2, there.expand_as(maps)).flatten(1)
        inputs = torch.cat([rolled, moves, 4 * levels_db / network.span_db], 1)
        sensed = silu(network.first(inputs) + network.by_centre[centres[:, 0], 0])
        self.units = network.cell(sensed, self.units)
        both = self.units + sensed
        logits = network.rolled(both).view(count, 2, arms).gather(2, back.expand(-1, 2, -1))
        self.chances = (logits + network.fixed(both).view(count, 2, arms)).softmax(2)
        self.memory = _MEMORY * self.memory + heard
        self.level_dbm = strongest_dbm.lerp(self.level_dbm, _MEMORY)
        self.centres, self.step = centres, self.step + 1
        self.beams = self._aimed()

    def _aimed(self) -> "Tensor":
        """The next burst: distinct beams at quantiles of p^focus, which shift at each burst."""
        import torch

        burst, arms = self.network.burst, self.chances.shape[2]
        slots = torch.arange(burst, device=self.chances.device)
        totals = (self.chances[:, 0].detach() + 1e-6).pow(self.network.focus).cumsum(1)
        quantiles = (slots + (0.5 + self.step * _GOLDEN_RATIO) % 1) / burst
        beams = torch.searchsorted(totals, quantiles * totals[:, -1:])
        return (beams - slots).clamp(max=arms - burst).cummax(1).values.clamp(min=0) + slots
