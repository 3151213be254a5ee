"""Learned probes and a network that names the best beam, trained together for each station.

To start a policy of your own, copy this file and run `--algo copy.py:Neural:prior=train.h5`.
PyTorch is imported only to train. The trained network is NumPy arrays, which play faster.
"""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from annotated_types import Ge, Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.probing.subset import even_subset

if TYPE_CHECKING:
    from torch import Tensor

_BATCH = 256
_MOST_LEARNED = 1024
_NETWORK_RATE, _PHASE_RATE = 0.01, 0.2
_SHARPNESS = 16
_TURN_WIDTHS, _ANYWHERE_SHARE, _LEVEL_DB = 2.0, 0.3, 3.0


@declare("Heng, Mo and Andrews 2022; our reading", Needs.PRIOR | Needs.PROBING | Needs.HORIZON)
class Neural:
    """Read a fixed set of probes, and let a network trained on `prior=` rank the data beams."""

    def __init__(
        self,
        problem: Problem,
        probes: Annotated[
            Literal["learned", "subset"], "Learned phase-only beams, or evenly spaced data beams."
        ] = "learned",
        steps: Annotated[int, Ge(1), "Steps of Adam for each station."] = 2000,
        hidden: Annotated[int, Interval(ge=1, le=4096), "Units in each hidden layer."] = 128,
        training_seed: Annotated[int, Ge(0), "Seed of the training."] = 0,
    ) -> None:
        if not find_spec("torch"):
            raise BeamcliError(
                "neural needs PyTorch: in beamcli's folder, run pip install '.[learn]'."
            )
        if probes == "learned" and (
            problem.prior_channels is None or not problem.own_beams_allowed
        ):
            raise BeamcliError(
                "neural learns its probes from narrowband channels of one array, which these "
                "caches do not hold: add probes=subset."
            )
        assert problem.prior_dbm is not None
        subset = even_subset(problem, problem.horizon) if probes == "subset" else None
        count = min(problem.horizon, _MOST_LEARNED) if subset is None else len(subset)
        self.unit_dbm = float(np.median(problem.prior_dbm.max(axis=1)))

        # Stations with no links of their own in the prior share a network trained on all of it.
        owners = [
            s if np.any(problem.prior_stations == s) else -1 for s in range(len(problem.stations))
        ]
        trained = sorted(set(owners))
        self.network_of = [trained.index(owner) for owner in owners]
        trainer = Trainer(problem, self.unit_dbm, count, subset)
        self.beams, self.layers = zip(
            *(trainer.train(owner, steps, hidden, training_seed) for owner in trained), strict=True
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


@dataclass
class Trainer:
    """Amplitudes are in units of `unit_dbm`. `subset` is None if the `count` probes are learned."""

    problem: Problem
    unit_dbm: float
    count: int
    subset: np.ndarray | None

    def train(self, station: int, steps: int, hidden: int, seed: int) -> tuple[np.ndarray, list]:
        """The probes (count, antennas), and each layer's weights and biases."""
        import torch

        # Sums split over threads round differently, and training magnifies that.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(seed)
                return self.fit(station, steps, hidden)
        finally:
            torch.set_num_threads(threads)

    def fit(self, station: int, steps: int, hidden: int) -> tuple[np.ndarray, list]:
        import torch
        from torch import nn
        from tqdm import trange

        problem = self.problem
        links = self.links(station)
        sizes = [self.count + 1, hidden, hidden, problem.arms]
        layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
        network = nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())][:-1])
        phases = nn.Parameter(2 * math.pi * torch.rand(self.count, links.shape[1]))
        adam = torch.optim.Adam(
            [{"params": [*network.parameters()]}, {"params": [phases]}], fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            adam, [_NETWORK_RATE, _PHASE_RATE], total_steps=steps + 1, cycle_momentum=False
        )
        name = problem.stations[station].name if station >= 0 else "all stations"
        for _ in trange(steps, desc=f"Training for {name}", leave=False, disable=None):
            beams = torch.exp(1j * phases) / math.sqrt(links.shape[1])
            channels, data = self.varied(links[torch.randint(len(links), (_BATCH,))])
            heard = self.read(channels @ beams.mH if self.subset is None else data[:, self.subset])
            size = heard.square().mean(1, keepdim=True).sqrt() + 1e-12
            scores = network(torch.cat([heard / size - 1, size.log() / 2], 1))
            # A beam that is nearly the best is nearly right.
            targets = (data / data.amax(1, keepdim=True)).clamp(min=0.1) ** _SHARPNESS
            loss = nn.functional.cross_entropy(scores, targets / targets.sum(1, keepdim=True))
            adam.zero_grad()
            loss.backward()
            adam.step()
            schedule.step()
        arrays = [tuple(p.detach().double().numpy() for p in each.parameters()) for each in layers]
        return beams.detach().numpy(), arrays

    def links(self, station: int) -> "Tensor":
        """The station's channels (links, antennas), or else its amplitudes (links, arms)."""
        import torch

        problem = self.problem
        assert problem.prior_dbm is not None
        own = problem.prior_stations == station if station >= 0 else slice(None)
        if problem.prior_channels is None:
            return torch.tensor(10 ** ((problem.prior_dbm[own] - self.unit_dbm) / 20)).float()
        return torch.tensor(problem.prior_channels[own] / 10 ** (self.unit_dbm / 20)).to(
            torch.complex64
        )

    def varied(self, links: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Each link turned (some of them anywhere) and rescaled, and its data beams' amplitudes.

        The users to come stand elsewhere, and a network that saw only these would not know them.
        """
        import torch

        codebook, shape = self.problem.codebook, (len(links), 1)
        links = links * 10 ** (_LEVEL_DB * torch.randn(shape) / 20)
        widths = torch.randn(shape) * torch.where(
            torch.rand(shape) < _ANYWHERE_SHARE, 1e3, _TURN_WIDTHS
        )
        if not links.is_complex():
            places = torch.arange(links.shape[1]) + widths.round().long()
            rolled = links.gather(1, places % links.shape[1])
            return rolled, rolled
        assert codebook is not None
        across = torch.arange(links.shape[1]) % codebook.array.shape[0] / codebook.array.shape[0]
        channels = links * torch.polar(torch.ones(()), 2 * math.pi * widths * across)
        return channels, _magnitudes(
            channels @ torch.tensor(codebook.weights).to(torch.complex64).mH
        )

    def read(self, signals: "Tensor") -> "Tensor":
        """The amplitudes that the run's receiver would report, with fresh noise."""
        import torch

        problem, signals = self.problem, signals.to(torch.complex64)
        if problem.thermal_dbm is not None:
            noise = 10 ** ((problem.thermal_dbm - self.unit_dbm) / 20)
            signals = signals + noise * torch.randn_like(signals)
        noise_db = math.hypot(problem.added_noise_db, problem.report_step_db / math.sqrt(12))
        heard = _magnitudes(signals) * 10 ** (noise_db * torch.randn(signals.shape) / 20)
        if problem.detect_dbm is None:
            return heard
        return heard.clamp(min=10 ** ((problem.detect_dbm - self.unit_dbm) / 20))


def _magnitudes(values: "Tensor") -> "Tensor":
    """Faster than `abs`, and with a gradient at 0."""
    return (values.real.square() + values.imag.square() + 1e-24).sqrt()
