"""Links and routes as tensors, and the receiver in PyTorch.

A link is its data beams' rewards and, where the source allows, the factors f_k of its channel, with
which any beam w pays 10 log10 sum_k |w^H f_k|^2 dBm. A narrowband link has one factor.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.radio.channel import REWARD_DEPTH_DB

_DB_PER_LOG = 10 / math.log(10)
_FLOOR = 10 ** (-REWARD_DEPTH_DB / 10)
_REPHASED_PATHS = 3
_SWEEP_SHARPNESS, _NULL_SHARE = 3, 0.1
_ANYWHERE_WIDTHS = 1e4


class Simulator:
    """Draws batches of links or routes, and reads them as a run's receiver would.

    `data` is a cache, with `settings` as for `beamcli.run`. Or it is a policy's `Problem`: then the
    links are its prior's, and the receiver is as the policy is told it. `seed` fixes every draw.
    """

    def __init__(
        self,
        data: Problem | str | PathLike[str],
        device: str | torch.device = "cpu",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self.device = _usable(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        if isinstance(data, Problem):
            if settings:
                raise BeamcliError(f"A problem has its settings, so leave out {min(settings)}.")
            self.problem, self._noise_db, self._floor_dbm = data, data.added_noise_db, None
            factors = None if data.prior_channels is None else data.prior_channels[:, None]
        else:
            # Policies import this module, and must not load what can open the scored cache.
            from beamcli.learn.caches import read_links

            self.problem, factors, given = read_links(data, settings | {"seed": seed})
            self._noise_db, self._floor_dbm = given.noise_db, given.noise_floor_dbm
        problem = self.problem
        if problem.prior_dbm is None:
            raise BeamcliError("This problem has no links to train on: give the policy prior=.")
        rewards_dbm = self.tensor(problem.prior_dbm)
        best_amplitudes = 10 ** (problem.prior_dbm.max(1)[:, None, None] / 20)
        probes_dbm = problem.prior_probes_dbm if problem.measured_probes else None
        self._links = Batch(
            self,
            rewards_dbm,
            torch.arange(len(rewards_dbm), device=self.device),
            None if probes_dbm is None else self.tensor(probes_dbm),
            None if factors is None else self.tensor(factors / best_amplitudes),
        )

    def __len__(self) -> int:
        return len(self._links)

    def tensor(self, values: Any) -> Tensor:
        """A copy on the device, as float32 or complex64."""
        kind = np.complex64 if np.iscomplexobj(values) else np.float32
        return torch.from_numpy(np.array(values, kind)).to(self.device)

    def links(self, rows: Any = slice(None)) -> "Batch":
        """These links as they are, by default all of them."""
        rows = self._links.rows[rows]
        tables = self._links.probes_dbm, self._links.factors
        probes_dbm, factors = (None if table is None else table[rows] for table in tables)
        return self._levelled(Batch(self, self._links.rewards_dbm[rows], rows, probes_dbm, factors))

    def draw(
        self,
        count: int,
        turn_widths: float | Tensor = 0.0,
        level_db: float = 0.0,
        rephase: bool = False,
        rows: Tensor | None = None,
    ) -> "Batch":
        """`count` links at random, from all or from `rows`, each varied as asked.

        turn_widths: the deviation of a Gaussian turn in beam widths, for all links or (count,) for
        each; `inf` turns a link anywhere. A channel is multiplied by a phase ramp across the array,
        which leaves the elements' errors in place. A sweep is rolled. Its measured probing
        beams change as their patterns suggest, and are lost if those are unknown.
        level_db: the deviation of a Gaussian change of level, unless `snr_db` sets the level.
        rephase: give each of the three strongest paths that the array resolves a random phase.
        """
        choices = len(self if rows is None else rows)
        drawn = torch.randint(choices, (count,), generator=self.generator, device=self.device)
        batch = self.links(drawn if rows is None else rows[drawn])
        if rephase:
            batch = self._with_factors(batch, self._rephased(batch.channel_factors()))
        return self._levelled(self._turned(batch, turn_widths), level_db)

    def routes(
        self,
        count: int,
        periods: int,
        turn_widths: float | Tensor = 0.0,
        level_db: float = 0.0,
        pace: float | Tensor = 1.0,
    ) -> "Batch":
        """`count` stretches of routes or measured passes, with rewards (count, periods, arms).

        A period is a step of the task. `turn_widths` and `level_db` vary a whole stretch alike.
        `pace`, for all or (count,) for each, multiplies the speed as far as the route's length
        allows, and runs backwards if negative. Rewards between periods are interpolated in dB.
        """
        table_dbm, firsts, lengths = self._routes
        if periods > (longest := self.longest_route):
            raise BeamcliError(f"No route has {periods} periods; the longest has {longest}.")
        starts = (lengths - periods + 1).clamp(min=0).float()
        routes = torch.multinomial(starts, count, replacement=True, generator=self.generator)
        paces, last = torch.as_tensor(pace, device=self.device), lengths[routes] - 1
        spans = (paces.abs() * (periods - 1)).minimum(last)
        starts = (self._uniform(count) * ((last - spans).floor() + 1)).floor()
        steps = torch.arange(periods, device=self.device)
        steps = torch.where(paces[..., None] < 0, steps.flip(0), steps)
        places = starts[:, None] + spans[:, None] * steps / max(periods - 1, 1)
        passed, following = (
            table_dbm[firsts[routes, None] + whole.long().minimum(last[:, None])]
            for whole in (places, places + 1)
        )
        rewards_dbm = passed.lerp(following, places.frac()[..., None])
        batch = self._turned(Batch(self, rewards_dbm, routes), turn_widths)
        return batch if self.problem.snr_db is not None else self._levelled(batch, level_db)

    @property
    def longest_route(self) -> int:
        """In periods."""
        return int(self._routes[2].max())

    def receive(self, power_dbm: Tensor) -> tuple[Tensor, Tensor]:
        """Readings in dBm of these powers, with fresh noise, and which of them were detected.

        With S in mW, a reading is 10 log10((sqrt(S) + x)^2 + y^2 + floor) + z, rounded, and at
        least the threshold. Gradients pass through the rounding as if it were not there.
        """
        problem, readings_dbm = self.problem, power_dbm
        if problem.thermal_dbm is not None:
            # In units of the noise, which keeps float32 in range.
            amplitude = torch.exp((power_dbm - problem.thermal_dbm) / (2 * _DB_PER_LOG))
            real, imaginary = self._normal(2, *power_dbm.shape) / math.sqrt(2)
            power = (amplitude + real).square() + imaginary.square() + _FLOOR
            readings_dbm = problem.thermal_dbm + _DB_PER_LOG * power.log()
        if self._floor_dbm is not None:
            above = (readings_dbm - self._floor_dbm) / _DB_PER_LOG
            readings_dbm = self._floor_dbm + _DB_PER_LOG * torch.nn.functional.softplus(above)
        if self._noise_db:
            readings_dbm = readings_dbm + self._noise_db * self._normal(*power_dbm.shape)
        if step_db := problem.report_step_db:
            rounded_dbm = step_db * (readings_dbm.detach() / step_db).round()
            readings_dbm = rounded_dbm + (readings_dbm - readings_dbm.detach())
        if problem.detect_dbm is None:
            return readings_dbm, torch.ones_like(readings_dbm, dtype=torch.bool)
        return readings_dbm.clamp(min=problem.detect_dbm), readings_dbm >= problem.detect_dbm

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def _levelled(self, batch: "Batch", level_db: float = 0.0) -> "Batch":
        problem = self.problem
        if problem.snr_db is not None and problem.thermal_dbm is not None:
            shifts_db = problem.thermal_dbm + problem.snr_db - batch.best_dbm[:, None]
        elif level_db:
            shifts_db = level_db * self._normal(len(batch), *[1] * (batch.rewards_dbm.ndim - 1))
        else:
            return batch
        probes_dbm = None if batch.probes_dbm is None else batch.probes_dbm + shifts_db
        return replace(batch, rewards_dbm=batch.rewards_dbm + shifts_db, probes_dbm=probes_dbm)

    def _turned(self, batch: "Batch", turn_widths: float | Tensor) -> "Batch":
        deviations = torch.as_tensor(turn_widths, device=self.device)
        if not deviations.any():
            return batch
        widths = self._normal(len(batch)) * deviations.clamp(max=_ANYWHERE_WIDTHS)
        if batch.factors is None:
            arms, shape = self.problem.arms, batch.rewards_dbm.shape
            # Both ends of a pair are numbered together, and only the station turns.
            beams = (widths / self._beam_spacing_widths).round().long() * self.problem.user_beams
            places = (torch.arange(arms, device=self.device) + beams[:, None]) % arms
            places = places.view(len(batch), *[1] * (len(shape) - 2), arms).expand(shape)
            rolled_dbm, probes_dbm = batch.rewards_dbm.gather(-1, places), None
            if batch.probes_dbm is not None and self.problem.probing_codebook:
                change_db = self._modelled_db(rolled_dbm) - self._modelled_db(batch.rewards_dbm)
                probes_dbm = batch.probes_dbm + change_db
            return replace(batch, rewards_dbm=rolled_dbm, probes_dbm=probes_dbm)
        assert self.problem.codebook is not None
        array = self.problem.codebook.array
        across = torch.arange(array.elements, device=self.device) % array.shape[0] / array.shape[0]
        ramps = _phasors(2 * math.pi * (widths % array.shape[0])[:, None, None] * across)
        return self._with_factors(batch, batch.factors * ramps)

    def _modelled_db(self, rewards_dbm: Tensor) -> Tensor:
        """The probing beams' gains, if paths came from where the strongest data beams point."""
        shares = (rewards_dbm * (_SWEEP_SHARPNESS / _DB_PER_LOG)).softmax(1)
        return _DB_PER_LOG * (shares @ self._probing_gains).log()

    def _rephased(self, factors: Tensor) -> Tensor:
        """Matching pursuit finds the paths, so this serves channel matrices too."""
        rest, paths = factors, torch.zeros_like(factors)
        for _ in range(_REPHASED_PATHS):
            strongest = _squared(rest @ self._directions.mH).sum(1).argmax(1)
            direction = self._directions[strongest, None]
            path = (rest * direction.conj()).sum(2, keepdim=True) * direction
            phases = self._uniform(len(path), 1, 1)
            rest, paths = rest - path, paths + path * _phasors(2 * math.pi * phases)
        return rest + paths

    def _with_factors(self, batch: "Batch", factors: Tensor) -> "Batch":
        """The batch with other factors, which are relative to its present best rewards."""
        gains = _squared(factors @ self._data_beams.mH).sum(1)
        best = gains.amax(1, keepdim=True)
        rewards_dbm = batch.best_dbm[:, None] + _DB_PER_LOG * gains.maximum(best * _FLOOR).log()
        return replace(batch, rewards_dbm=rewards_dbm, factors=factors * best.rsqrt()[..., None])

    @cached_property
    def _data_beams(self) -> Tensor:
        assert self.problem.codebook is not None
        return self.tensor(self.problem.codebook.weights)

    @cached_property
    def _probing_gains(self) -> Tensor:
        """(arms, probing beams). No real null is as deep as a designed one."""
        codebook, probing = self.problem.codebook, self.problem.probing_codebook
        assert codebook is not None
        assert probing is not None
        gains = probing.gains(codebook.directions)
        return self.tensor(gains + _NULL_SHARE * gains.mean(axis=0))

    @cached_property
    def _directions(self) -> Tensor:
        """Steering vectors of norm 1, (directions, antennas)."""
        codebook = self.problem.codebook
        assert codebook is not None
        steering = codebook.array.steering(codebook.direction_grid(0.5))
        return self.tensor(steering / np.linalg.norm(steering, axis=1, keepdims=True))

    @cached_property
    def _beam_spacing_widths(self) -> float:
        neighbours = np.diagonal(self.problem.separation, self.problem.user_beams)
        return max(float(np.median(neighbours)), 0.01) if len(neighbours) else 1.0

    @cached_property
    def _routes(self) -> tuple[Tensor, Tensor, Tensor]:
        """All routes end to end, and the first row and the length of each."""
        routes_dbm = self.problem.prior_routes_dbm
        if not routes_dbm:
            raise BeamcliError(
                "Routes need the task track or predict, and measured passes or a traced grid of "
                "positions to train on."
            )
        lengths = torch.tensor([len(route) for route in routes_dbm], device=self.device)
        return self.tensor(np.concatenate(routes_dbm)), lengths.cumsum(0) - lengths, lengths


@dataclass(frozen=True, eq=False)
class Batch:
    """Links, or stretches of routes.

    rewards_dbm: (count, arms), or for routes (count, periods, arms).
    rows: (count,), where each stands in the problem's `prior_dbm`, or in its `prior_routes_dbm`.
    probes_dbm: (count, measured probes), or None.
    factors: complex (count, rank, antennas), scaled so that the best data beam pays 0 dB; or None.
    """

    simulator: Simulator
    rewards_dbm: Tensor
    rows: Tensor
    probes_dbm: Tensor | None = None
    factors: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rewards_dbm)

    @cached_property
    def best_dbm(self) -> Tensor:
        return self.rewards_dbm.amax(-1)

    @cached_property
    def gaps_db(self) -> Tensor:
        """How far each data beam is under the best, in the shape of `rewards_dbm`."""
        return self.best_dbm[..., None] - self.rewards_dbm

    def at(self, period: int) -> "Batch":
        """One instant of routes, as links."""
        return Batch(self.simulator, self.rewards_dbm[:, period], self.rows)

    def channel_factors(self) -> Tensor:
        if self.factors is None:
            raise BeamcliError(
                "Only the numbered beams can be read here. Other weights need links with channels: "
                "not routes, sweeps, patterns or pairs, nor a prior with a bandwidth."
            )
        return self.factors

    def read(self, probes: Any) -> Tensor:
        """Readings in dBm of `probes`, which are as for `power_dbm`, with fresh noise."""
        return self.simulator.receive(self.power_dbm(probes))[0]

    def power_dbm(self, probes: Any) -> Tensor:
        """What `probes` pay, without noise. Their first axis is the batch's, or 1 to share them.

        Whole numbers (count, ...) are arms, and `arms + i` is measured probing beam i. For routes
        they are (count, periods, ...). Complex weights (count, ..., antennas) are scaled to norm 1
        and rounded to the phase bits. The result is (count, ...).
        """
        probes = torch.as_tensor(probes, device=self.simulator.device)
        leading, weighted = self.best_dbm.shape, probes.is_complex()
        sizes = probes.shape[: probes.ndim - weighted]
        fits = [size in (1, wanted) for size, wanted in zip(sizes, leading, strict=False)]
        if probes.is_floating_point() or sum(fits) < len(leading):
            raise BeamcliError(
                f"Probes are arms or complex weights, in a shape that starts with {(*leading,)}, "
                f"or with 1 for probes that are shared; not {probes.dtype} of {(*probes.shape,)}."
            )
        if weighted:
            power_dbm = self._weights_dbm(probes)
        else:
            power_dbm = self._arms_dbm(probes.reshape(*sizes[: len(leading)], -1))
        return power_dbm.reshape(*leading, *sizes[len(leading) :])

    def _arms_dbm(self, arms: Tensor) -> Tensor:
        table_dbm = self.rewards_dbm
        if self.probes_dbm is not None:
            table_dbm = torch.cat([table_dbm, self.probes_dbm], -1)
        if arms.min() < 0 or arms.max() >= table_dbm.shape[-1]:
            raise BeamcliError(f"The arms of this batch are 0 to {table_dbm.shape[-1] - 1}.")
        return table_dbm.gather(-1, arms.long().expand(*table_dbm.shape[:-1], -1))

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
        gains = _squared(signals).sum(1) / _squared(weights).sum(2)
        return self.best_dbm[:, None] + _DB_PER_LOG * gains.clamp(min=_FLOOR).log()


def quantised(weights: Tensor, phase_bits: int | None) -> Tensor:
    """Weights with their phases rounded. Gradients pass as if the rounding were a fixed error."""
    if phase_bits is None:
        return weights
    step_rad, phases_rad = 2 * math.pi / 2**phase_bits, weights.detach().angle()
    return weights * _phasors(step_rad * (phases_rad / step_rad).round() - phases_rad)


def _phasors(phases_rad: Tensor) -> Tensor:
    return torch.complex(phases_rad.cos(), phases_rad.sin())


def _squared(values: Tensor) -> Tensor:
    """|values|^2. It is faster than `abs`, and has a gradient at 0."""
    return values.real.square() + values.imag.square()


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise BeamcliError(f"PyTorch cannot use the device '{device}': {cause}.") from None
