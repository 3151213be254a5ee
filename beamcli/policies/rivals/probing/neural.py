"""Learned probes and a network that names the best beam, trained together for each station.

To start a policy of your own, copy this file and run `--algo copy.py:Neural:prior=train.h5`.
"""

import math
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.probing.subset import even_subset

_BATCH = 128


@declare("Heng, Mo and Andrews 2022; our reading", Needs.PRIOR | Needs.PROBING)
class Neural:
    """Read a fixed set of probes, and let a network trained on `prior=` rank the data beams."""

    def __init__(
        self,
        problem: Problem,
        probes: Annotated[Literal["learned", "subset"], "Which beams are read."] = "learned",
        steps: Annotated[int, Ge(1), "Steps of Adam for each station."] = 2500,
        hidden: Annotated[int, Interval(ge=1, le=4096), "Units in each hidden layer."] = 128,
        seed: Annotated[int, Ge(0), "Seed of the training."] = 0,
    ) -> None:
        try:
            import torch
        except ImportError:
            raise BeamcliError("neural needs PyTorch: pip install 'beamcli[learn]'.") from None
        assert problem.prior_dbm is not None
        learned = probes == "learned"
        if learned and (problem.prior_channels is None or not problem.own_beams_allowed):
            raise BeamcliError("neural cannot learn probes here: give neural:probes=subset.")
        subset = even_subset(problem, problem.horizon)
        count = problem.horizon if learned else len(subset)
        self.arms, self.layers, beams = [], [], []
        self.unit_dbm = float(np.median(problem.prior_dbm.max(axis=1)))
        for station in range(len(problem.stations)):
            rows = np.flatnonzero(problem.prior_stations == station)
            rows = rows if len(rows) else np.arange(len(problem.prior_dbm))
            torch.manual_seed(seed)
            nn = torch.nn
            net = nn.Sequential(
                nn.Linear(count + 1, hidden),
                nn.ReLU(),
                nn.Linear(hidden, hidden),
                nn.ReLU(),
                nn.Linear(hidden, problem.arms),
            )
            best = torch.tensor(problem.prior_dbm[rows].argmax(axis=1))
            known: Any = 10 ** ((problem.prior_dbm[rows][:, subset] - self.unit_dbm) / 20)
            if problem.prior_channels is not None and learned:
                known = problem.prior_channels[rows] / 10 ** (self.unit_dbm / 20)
            known = torch.tensor(known, dtype=torch.complex64)
            phases = (2 * math.pi * torch.rand(count, known.shape[1])).requires_grad_()
            thermal = (
                0.0
                if problem.thermal_dbm is None
                else 10 ** ((problem.thermal_dbm - self.unit_dbm) / 20)
            )
            adam = torch.optim.Adam([phases, *net.parameters()], 0.01)
            for _ in range(steps):
                batch = torch.randint(len(rows), (_BATCH,))
                weights = torch.exp(1j * phases) / math.sqrt(known.shape[1])
                signals = known[batch] @ weights.conj().T if learned else known[batch]
                heard = abs(signals + thermal * torch.randn_like(signals))
                heard = heard * 10 ** (problem.added_noise_db * torch.randn_like(heard) / 20)
                size = heard.square().mean(1, keepdim=True).sqrt()
                loss = nn.functional.cross_entropy(
                    net(torch.cat([heard / size, size.log()], 1)), best[batch]
                )
                adam.zero_grad()
                loss.backward()
                adam.step()
            self.layers.append([each.detach().numpy() for each in net.parameters()])
            self.arms.append(
                problem.arms + station * count + np.arange(count) if learned else subset
            )
            beams += [weights.detach().numpy()] * learned
        self.beams = np.concatenate(beams) if beams else None
        self.heard, self.station = np.zeros(count), 0

    def probing_beams(self) -> np.ndarray | None:
        return self.beams

    def reset(self, random: Stream) -> None:
        self.heard[:], self.station = 0, 0

    def choose(self, turn: Turn) -> int:
        self.station = turn.station
        return int(self.arms[turn.station][turn.step % len(self.heard)])

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.heard[turn.step % len(self.heard)] = 10 ** ((reading_dbm - self.unit_dbm) / 20)

    def beam_scores(self) -> np.ndarray:
        size = np.sqrt(np.mean(self.heard**2)) + 1e-30
        values, layers = np.append(self.heard / size, np.log(size)), self.layers[self.station]
        for weights, biases in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            values = np.maximum(weights @ values + biases, 0)
        return layers[-2] @ values + layers[-1]

    def recommend(self) -> int:
        return int(self.beam_scores().argmax())
