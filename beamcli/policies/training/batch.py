"""Batches of links as PyTorch tensors, and the receiver that reads beams on them.

Each link holds the true RSRP of its data beams. If the source has paths or channels, a link also
holds vectors f_k, called its factors, such that any beam w has the RSRP sum_k |w^H f_k|^2 mW. A
narrowband link has one factor, which is its channel vector.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.training.weights import note_use
from beamcli.radio.channel import REWARD_DEPTH_DB

DB_PER_LOG = 10 / math.log(10)
LEAST_GAIN = 10 ** (-REWARD_DEPTH_DB / 10)


class Receiver:
    """The receiver that `problem` describes, with gradients. `seed` fixes every random draw."""

    def __init__(self, problem: Problem, device: str | torch.device, seed: int) -> None:
        try:
            self.problem, self.device = problem, torch.zeros(1, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            raise BeamcliError(f"PyTorch cannot use the device '{device}': {cause}.") from None
        self.generator = torch.Generator(self.device).manual_seed(seed)

    def tensor(self, values: Any) -> Tensor:
        """A copy of an array on the simulator's device, as float32 or complex64."""
        kind = np.complex64 if np.iscomplexobj(values) else np.float32
        return torch.from_numpy(np.array(values, kind)).to(self.device)

    def receive(self, power_dbm: Tensor) -> tuple[Tensor, Tensor]:
        """Return noisy readings in dBm of these true powers, and which of them were detected.

        For a power of S mW, a reading is 10 log10((sqrt(S) + x)^2 + y^2 + floor) + z, where x and
        y are thermal noise and z is noise in dB. It is then rounded to the report's step, and
        raised to the threshold of detection. Gradients pass through the rounding unchanged.
        """
        note_use(self.problem.prior_record)
        problem, readings_dbm = self.problem, power_dbm
        if problem.thermal_dbm is not None:
            # The amplitude is in units of the noise, which keeps it in the range of float32.
            amplitude = torch.exp((power_dbm - problem.thermal_dbm) / (2 * DB_PER_LOG))
            real, imaginary = self._normal(2, *power_dbm.shape) / math.sqrt(2)
            power = (amplitude + real).square() + imaginary.square() + LEAST_GAIN
            readings_dbm = problem.thermal_dbm + DB_PER_LOG * power.log()
        if (floor_dbm := problem.noise_floor_dbm) is not None:
            above = (readings_dbm - floor_dbm) / DB_PER_LOG
            readings_dbm = floor_dbm + DB_PER_LOG * torch.nn.functional.softplus(above)
        if problem.added_noise_db:
            readings_dbm = readings_dbm + problem.added_noise_db * self._normal(*power_dbm.shape)
        if step_db := problem.report_step_db:
            rounded_dbm = step_db * (readings_dbm.detach() / step_db).round()
            readings_dbm = rounded_dbm + (readings_dbm - readings_dbm.detach())
        if problem.detect_dbm is None:
            return readings_dbm, torch.ones_like(readings_dbm, dtype=torch.bool)
        return readings_dbm.clamp(min=problem.detect_dbm), readings_dbm >= problem.detect_dbm

    def strongest_only(self, readings_dbm: Tensor, detected: Tensor) -> tuple[Tensor, Tensor]:
        """Keep the `report_top` strongest readings of each round (count, probes), as a run does.

        The others become undetected, with the value of the weakest one kept. Ties break at random.
        """
        top = self.problem.report_top
        if top is None or readings_dbm.ndim == 1 or top >= readings_dbm.shape[1]:
            return readings_dbm, detected
        shuffle = self._uniform(*readings_dbm.shape).argsort(1)
        candidates_dbm = readings_dbm.detach().where(detected, -math.inf).gather(1, shuffle)
        strongest = shuffle.gather(1, candidates_dbm.topk(top).indices)
        reported = torch.zeros_like(detected).scatter(1, strongest, True)
        weakest_dbm = readings_dbm.gather(1, strongest[:, -1:])
        return readings_dbm.where(reported, weakest_dbm), detected & reported

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)


@dataclass(eq=False)
class Batch:
    """Links, or stretches of routes, as tensors.

    rewards_dbm: the data beams' true RSRP, (count, beams), or for routes (count, periods, beams).
    rows: (count,), each link's row in the problem's `prior_dbm`, or in its `prior_routes_dbm`.
    probes_dbm: the measured probing beams' true RSRP, (count, probing beams), or None.
    factors: complex (count, rank, antennas), or None. They are scaled so that a beam w receives
        sum_k |w^H f_k|^2 times the power of the best data beam.
    position_m: (count, 3), each user's position as reported, with the error `position_error_m`.
        It is NaN for a link that was rotated, and None for routes or without positions.
    rounds_read: how many of the problem's rounds `read` and `report` have used up.
    """

    simulator: Receiver
    rewards_dbm: Tensor
    rows: Tensor
    probes_dbm: Tensor | None = None
    factors: Tensor | None = None
    position_m: Tensor | None = None
    rounds_read: int = field(default=0, init=False)

    def __len__(self) -> int:
        return len(self.rewards_dbm)

    @cached_property
    def best_dbm(self) -> Tensor:
        """The true RSRP of the best data beam: (count,), or for routes (count, periods)."""
        return self.rewards_dbm.amax(-1)

    @cached_property
    def gaps_db(self) -> Tensor:
        """How far each data beam is under the best, in the shape of `rewards_dbm`."""
        return self.best_dbm[..., None] - self.rewards_dbm

    def at(self, period: int) -> "Batch":
        """One period of a batch of routes, as a batch of links."""
        return Batch(self.simulator, self.rewards_dbm[:, period], self.rows)

    def channel_factors(self) -> Tensor:
        if self.factors is None:
            raise BeamcliError(
                "Only the numbered beams can be read here. Other weights need the channel, which "
                "routes, sweeps, patterns, pairs and a training set with a bandwidth do not give."
            )
        return self.factors

    def read(self, probes: Any = None) -> Tensor:
        """Return noisy readings in dBm of `probes`, as `report` does, without the detections."""
        return self.report(probes)[0]

    def report(self, probes: Any = None) -> tuple[Tensor, Tensor]:
        """Return noisy readings in dBm of `probes`, and which of them were detected.

        `probes` holds beam numbers or complex weights, in the shapes that `power_dbm` describes.

        If the problem has rounds, each call is the next round and must hold all its probes. A
        Set B is the first round, and is read by leaving `probes` out. With `report_top`, all but
        the strongest readings are undetected, and have the value of the weakest that is reported.

        Example: `readings_dbm, detected = batch.report([[0, 8, 16, 24]])`.
        """
        simulator, problem = self.simulator, self.simulator.problem
        if problem.set_b and not self.rounds_read:
            if probes is not None:
                raise BeamcliError("The first round is Set B, so read it without giving probes.")
            probes = [problem.set_b]
        elif probes is None:
            raise BeamcliError("Give the probes to read. Only a first round of Set B needs none.")
        power_dbm = self.power_dbm(probes)
        if not problem.rounds:
            return simulator.receive(power_dbm)
        if self.rounds_read == len(problem.rounds):
            raise BeamcliError(f"This batch has had its {self.rounds_read} rounds. Draw another.")
        size, given = problem.rounds[self.rounds_read], power_dbm.shape[1:].numel()
        if given != size or power_dbm.ndim > 2:
            raise BeamcliError(
                f"Round {self.rounds_read + 1} has {size} probes, which are read in one call and "
                f"along one axis. This call has {given}."
            )
        self.rounds_read += 1
        return simulator.strongest_only(*simulator.receive(power_dbm))

    def power_dbm(self, probes: Any) -> Tensor:
        """The true RSRP of `probes`, in the shape (count, ...). Use it for labels, not as input.

        The first axis of `probes` is the batch's, or has length 1 if all links share the probes.
        Whole numbers (count, ...) are beams, and probing beam i has the number `problem.arms + i`.
        For routes they have the shape (count, periods, ...). Complex weights (count, ..., antennas)
        are scaled to norm 1 and rounded to the phase bits.
        """
        probes = torch.as_tensor(probes, device=self.simulator.device)
        leading, weighted = self.best_dbm.shape, probes.is_complex()
        sizes = probes.shape[: probes.ndim - weighted]
        # Each of the batch's own axes must be there, with its full length or with length 1.
        fits = [size in (1, wanted) for size, wanted in zip(sizes, leading, strict=False)]
        if probes.is_floating_point() or sum(fits) < len(leading):
            raise BeamcliError(
                "Probes are beam numbers or complex weights, in a shape that starts with "
                f"{(*leading,)}, or with 1 if they are shared. These are {probes.dtype} of "
                f"{(*probes.shape,)}."
            )
        if weighted:
            power_dbm = self._weights_dbm(probes)
        else:
            flat = probes.reshape(*sizes[: len(leading)], sizes[len(leading) :].numel())
            power_dbm = self._numbered_dbm(flat)
        return power_dbm.reshape(*leading, *sizes[len(leading) :])

    def _numbered_dbm(self, beams: Tensor) -> Tensor:
        table_dbm, problem = self.rewards_dbm, self.simulator.problem
        lowest, highest = beams.aminmax() if beams.numel() else (0, 0)
        if self.probes_dbm is not None:
            table_dbm = torch.cat([table_dbm, self.probes_dbm], -1)
        elif highest >= problem.arms and self.factors is not None and problem.probing_codebook:
            wide_beams = self.simulator.tensor(problem.probing_codebook.weights)
            table_dbm = torch.cat([table_dbm, self._weights_dbm(wide_beams[None])], -1)
        if lowest < 0 or highest >= table_dbm.shape[-1]:
            raise BeamcliError(f"The beams of this batch are 0 to {table_dbm.shape[-1] - 1}.")
        return table_dbm.gather(-1, beams.long().expand(*table_dbm.shape[:-1], -1))

    def _weights_dbm(self, weights: Tensor) -> Tensor:
        factors = self.channel_factors()
        if weights.shape[-1] != (antennas := factors.shape[-1]):
            raise BeamcliError(f"Weights end in {antennas} antennas, not {weights.shape[-1]}.")
        weights = weights.reshape(len(weights), -1, antennas).to(factors.dtype)
        weights = quantised(weights, self.simulator.problem.phase_bits)
        if len(weights) == 1:
            signals = factors @ weights[0].mH
        else:
            # On a CPU this is several times as fast as a batch of small complex products.
            signals = (factors[:, :, None] * weights[:, None].conj()).sum(3)
        gains = squared(signals).sum(1) / squared(weights).sum(2)
        return self.best_dbm[:, None] + DB_PER_LOG * gains.clamp(min=LEAST_GAIN).log()


def quantised(weights: Tensor, phase_bits: int | None) -> Tensor:
    """Round the weights' phases to `phase_bits` bits. Gradients pass through the rounding."""
    if phase_bits is None:
        return weights
    step_rad, phases_rad = 2 * math.pi / 2**phase_bits, weights.detach().angle()
    return weights * phasors(step_rad * (phases_rad / step_rad).round() - phases_rad)


def phasors(phases_rad: Tensor) -> Tensor:
    return torch.complex(phases_rad.cos(), phases_rad.sin())


def squared(values: Tensor) -> Tensor:
    """|values|^2. This is faster than `abs`, and has a gradient at 0."""
    return values.real.square() + values.imag.square()
