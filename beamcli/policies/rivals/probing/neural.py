"""Site-specific probing: fixed probes and a network that names the best beam, trained together.

The network maps the probes' amplitudes y, as y / rms(y) and log rms(y), to a score per data beam.
Its loss is the cross-entropy against targets proportional to each beam's power to the eighth.
After Heng, Mo and Andrews, "Learning site-specific probing beams for fast mmWave beam alignment".

To start a policy of your own, copy this file and run `--algo mine.py:Neural:prior=train.h5`.
PyTorch is imported only to train. The trained network is NumPy arrays, which play faster.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.probing.subset import even_subset

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Batch, Simulator

_BATCH = 256
_MOST_LEARNED = 1024
_NETWORK_RATE, _PHASE_RATE = 0.01, 0.2
_SHARPNESS = 8
_DEEPEST_DB, _MISFIT_DB = 15.0, 2.0
_TURN_WIDTHS, _ANYWHERE_SHARE, _LEVEL_DB = 2.0, 0.3, 3.0


@declare("Heng, Mo and Andrews 2022; our reading", Needs.PRIOR | Needs.PROBING | Needs.HORIZON)
class Neural:
    """Read a fixed set of probes, and let a network trained on `prior=` rank the data beams."""

    def __init__(
        self,
        problem: Problem,
        probes: Annotated[
            Literal["learned", "subset", "even"],
            "Learned beams, a subset with any measured probing beams, or evenly spaced data beams.",
        ] = "learned",
        steps: Annotated[int, Ge(1), Search(500, 8000), "Steps of Adam for each station."] = 2000,
        hidden: Annotated[
            int, Interval(ge=1, le=4096), Search(32, 512), "Units in each hidden layer."
        ] = 128,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
    ) -> None:
        from beamcli.policies.training import Simulator, repeatable

        if probes == "learned" and (
            problem.prior_channels is None or not problem.own_beams_allowed
        ):
            raise BeamcliError(
                "neural learns its probes from narrowband channels of one array, which these "
                "caches do not hold: add probes=subset."
            )
        assert problem.prior_dbm is not None
        simulator = Simulator(problem, device, training_seed)
        subset = None if probes == "learned" else even_subset(problem, problem.horizon)
        if probes == "subset" and problem.measured_probes and problem.prior_probes_dbm is not None:
            subset = telling_subset(simulator)
        count = min(problem.horizon, _MOST_LEARNED) if subset is None else len(subset)
        self.unit_dbm = float(np.median(problem.prior_dbm.max(axis=1)))

        # Stations with no links of their own in the prior share a network trained on all of it.
        owners = [
            s if np.any(problem.prior_stations == s) else -1 for s in range(len(problem.stations))
        ]
        trained = sorted(set(owners))
        self.network_of = [trained.index(owner) for owner in owners]
        trainer = Trainer(simulator, self.unit_dbm, count, subset)
        with repeatable(training_seed):
            self.beams, self.layers = zip(
                *(trainer.train(owner, steps, hidden) for owner in trained), strict=True
            )
        own_arms = problem.arms + np.arange(len(trained) * count).reshape(-1, count)
        self.arms = own_arms if subset is None else np.tile(subset, (len(trained), 1))
        self.learned = subset is None
        self.sums, self.readings, self.network = np.zeros(count), np.zeros(count), 0

    def probing_beams(self) -> np.ndarray | None:
        return np.concatenate(self.beams) if self.learned else None

    def reset(self, random: Stream) -> None:
        self.sums[:], self.readings[:], self.network = 0, 0, 0

    def choose(self, turn: Turn) -> int:
        self.network = self.network_of[turn.station]
        return int(self.arms[self.network, turn.step % len(self.sums)])

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.sums[turn.step % len(self.sums)] += 10 ** ((reading_dbm - self.unit_dbm) / 20)
        self.readings[turn.step % len(self.sums)] += 1

    def beam_scores(self) -> np.ndarray:
        """The network's output. It was trained on whole sets; a probe not yet read counts as 0."""
        heard = self.sums / np.maximum(self.readings, 1)
        size = math.sqrt(heard @ heard / len(heard)) + 1e-12
        values = np.append(heard / size - 1, math.log(size) / 2)
        *inner, (last_weights, last_biases) = self.layers[self.network]
        for weights, biases in inner:
            values = np.maximum(weights @ values + biases, 0)
        return last_weights @ values + last_biases

    def recommend(self) -> int:
        return int(self.beam_scores().argmax())


def varied(
    simulator: "Simulator", count: int, arms: np.ndarray | None, rows: "Tensor | None" = None
) -> "Batch":
    """Links that are turned, some of them anywhere, and rescaled, and of which `arms` can be read.

    The users to come stand elsewhere, and a network that saw only these would not know them.
    """
    problem = simulator.problem
    turn_widths = np.where(np.arange(count) < _ANYWHERE_SHARE * count, np.inf, _TURN_WIDTHS)
    if arms is not None and arms.max() >= problem.arms:
        # A turn only models the measured probing beams, so half of the links keep the real ones.
        turn_widths[count // 2 if problem.probing_codebook else 0 :] = 0
    return simulator.draw(count, simulator.tensor(turn_widths), _LEVEL_DB, rows=rows)


def telling_subset(simulator: "Simulator") -> np.ndarray:
    """Data and measured probing beams that best tell apart links which need different beams.

    Each is added greedily to lower the sum of exp(-d^2 / (8 sigma^2)) over such pairs of links,
    which bounds the chance of confusing them. d is the distance between their rewards in dB, less
    most of the difference in level.
    """
    problem = simulator.problem
    arms = np.arange(problem.arms + problem.measured_probes)
    pairs = [varied(simulator, 2**21 // len(arms), arms) for _ in range(2)]
    first_db, second_db = (
        (each.best_dbm[:, None] - each.power_dbm(arms[None])).numpy(force=True) for each in pairs
    )
    differ = first_db[np.arange(len(first_db)), second_db[:, : problem.arms].argmin(axis=1)] > 1
    # Nulls do not repeat from one site to the next.
    nulls_db = np.quantile(first_db, 0.01, axis=0) + _DEEPEST_DB
    changes_db = (first_db.clip(max=nulls_db) - second_db.clip(max=nulls_db))[differ]
    variance = problem.noise_db**2 + _MISFIT_DB**2
    beams: list[int] = []
    for count in range(1, min(problem.horizon, len(arms)) + 1):
        sums = changes_db[:, beams].sum(axis=1, keepdims=True) + changes_db
        squares = np.square(changes_db[:, beams]).sum(axis=1, keepdims=True) + changes_db**2
        confusions = np.exp((sums**2 / (count + 0.5) - squares) / (8 * variance)).sum(axis=0)
        confusions[beams] = np.inf
        beams.append(int(confusions.argmin()))
    return np.array(beams)


@dataclass
class Trainer:
    """Amplitudes are in units of `unit_dbm`. `subset` is None if the `count` probes are learned."""

    simulator: "Simulator"
    unit_dbm: float
    count: int
    subset: np.ndarray | None

    def train(self, station: int, steps: int, hidden: int) -> tuple[np.ndarray, list]:
        """The probes (count, antennas), and each layer's weights and biases."""
        import torch
        from torch import nn
        from tqdm import trange

        simulator, problem, device = self.simulator, self.simulator.problem, self.simulator.device
        own = np.flatnonzero((problem.prior_stations == station) | (station < 0))
        rows = torch.tensor(own, device=device)
        sizes = [self.count + 1, hidden, hidden, problem.arms]
        layers = [nn.Linear(*pair).to(device) for pair in pairwise(sizes)]
        network = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
        antennas = 1 if problem.prior_channels is None else problem.prior_channels.shape[1]
        phases = nn.Parameter(2 * math.pi * torch.rand(self.count, antennas).to(device))
        adam = torch.optim.Adam(
            [{"params": [*network.parameters()]}, {"params": [phases]}], fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            adam, [_NETWORK_RATE, _PHASE_RATE], total_steps=steps + 1, cycle_momentum=False
        )
        name = problem.stations[station].name if station >= 0 else "all stations"
        for _ in trange(steps, desc=f"Training for {name}", leave=False, disable=None):
            beams = torch.exp(1j * phases) / math.sqrt(antennas)
            batch = varied(simulator, _BATCH, self.subset, rows)
            readings_dbm = batch.read((beams if self.subset is None else self.subset)[None])
            heard = torch.exp((readings_dbm - self.unit_dbm) * (math.log(10) / 20))
            size = heard.square().mean(1, keepdim=True).sqrt() + 1e-12
            scores = network(torch.cat([heard / size - 1, size.log() / 2], 1))
            # A beam that is nearly the best is nearly right.
            targets = (batch.gaps_db.clamp(max=20) * (-_SHARPNESS * math.log(10) / 10)).softmax(1)
            adam.zero_grad()
            nn.functional.cross_entropy(scores, targets).backward()
            adam.step()
            schedule.step()
        arrays = [
            tuple(part.numpy(force=True).astype(float) for part in layer.parameters())
            for layer in layers
        ]
        return beams.numpy(force=True), arrays
