"""Simulates a training set's links and routes, and the receiver, in PyTorch.

Each link holds the true RSRP of its data beams. If the source has paths or channels, a link also
holds vectors f_k, called its factors, such that any beam w has the RSRP sum_k |w^H f_k|^2 mW. A
narrowband link has one factor, which is its channel vector.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.training.weights import note_use
from beamcli.radio.channel import REWARD_DEPTH_DB

_DB_PER_LOG = 10 / math.log(10)
_FLOOR = 10 ** (-REWARD_DEPTH_DB / 10)
_REPHASED_PATHS = 3
# To rotate a measured sweep's probing beams, paths are assumed where the data beams' power, raised
# to this exponent, is high. A real null is taken to keep this share of its beam's mean gain.
_SWEEP_SHARPNESS, _NULL_SHARE = 3, 0.1
# A rotation with this deviation, in beam widths, is uniform over all directions.
_ANYWHERE_WIDTHS = 1e4


class Simulator:
    """Draws batches of links from a training set, and adds the noise of the run's receiver.

    `seed` fixes every random draw. `factors` (links, rank, antennas) replaces the narrowband
    channels for wideband links. It holds vectors f_k such that beam w receives sum_k |w^H f_k|^2.
    """

    def __init__(
        self,
        problem: Problem,
        device: str | torch.device = "cpu",
        seed: int = 0,
        factors: np.ndarray | None = None,
    ) -> None:
        if problem.prior_dbm is None:
            raise BeamcliError("This problem has no links to train on: give the policy prior=.")
        self.problem, self.device = problem, _usable(device)
        self.generator = torch.Generator(self.device).manual_seed(seed)
        if factors is None and problem.prior_channels is not None:
            factors = problem.prior_channels[:, None]
        if factors is not None:
            factors = factors / 10 ** (problem.prior_dbm.max(1)[:, None, None] / 20)
        # Probing beams are computed from the channel where there is one, so that they rotate too.
        measured = problem.measured_probes and factors is None
        tables = {
            "rewards_dbm": problem.prior_dbm,
            "probes_dbm": problem.prior_probes_dbm if measured else None,
            "factors": factors,
            "position_m": problem.prior_positions_m,
        }
        self._tables = {
            name: self.tensor(rows) for name, rows in tables.items() if rows is not None
        }
        self._rows = torch.arange(len(problem.prior_dbm), device=self.device)

    def __len__(self) -> int:
        return len(self._rows)

    def tensor(self, values: Any) -> Tensor:
        """A copy of an array on the simulator's device, as float32 or complex64."""
        kind = np.complex64 if np.iscomplexobj(values) else np.float32
        return torch.from_numpy(np.array(values, kind)).to(self.device)

    def links(self, rows: Any = slice(None)) -> "Batch":
        """The links of these rows without augmentation, by default all of them."""
        note_use(self.problem.prior_record)
        rows = self._rows[rows.to(self.device) if isinstance(rows, Tensor) else rows]
        batch = Batch(
            self, rows=rows, **{name: table[rows] for name, table in self._tables.items()}
        )
        if batch.position_m is not None and self.problem.position_error_m:
            batch.position_m += self.problem.position_error_m * self._normal(len(batch), 3)
        return self._levelled(batch)

    def draw(
        self,
        count: int,
        turn_widths: float | Tensor = 0.0,
        level_db: float = 0.0,
        rephase: bool = False,
        rows: Any = None,
    ) -> "Batch":
        """Draw `count` random links, from all links or from `rows`, with data augmentation.

        turn_widths: each link is rotated by a Gaussian angle with this standard deviation, in beam
            widths. It is one number or (count,), and `inf` rotates a link to any direction. A
            channel is multiplied by a phase ramp across the array, and a sweep is rolled. The RSRP
            of a measured probing beam is recomputed from its weights, or is lost without them.
        level_db: each link's power changes by a Gaussian amount with this standard deviation,
            unless `snr_db` fixes the power.
        rephase: give each of the three strongest paths that the array resolves a random phase.

        Example: `simulator.draw(256, turn_widths=2, level_db=3)`.
        """
        _check_draw(count, turn_widths, level_db)
        candidates = self._rows if rows is None else torch.as_tensor(rows, device=self.device)
        if candidates.dtype == torch.bool:
            candidates = self._rows[candidates]
        if not len(candidates):
            raise BeamcliError("There is no link to draw, as `rows` is empty.")
        drawn = torch.randint(
            len(candidates), (count,), generator=self.generator, device=self.device
        )
        batch = self.links(candidates[drawn])
        if rephase:
            batch = self._with_factors(batch, self._rephased(batch.channel_factors()))
        return self._levelled(self._rotated(batch, turn_widths), level_db)

    def routes(
        self,
        count: int,
        periods: int,
        turn_widths: float | Tensor = 0.0,
        level_db: float = 0.0,
        pace: float | Tensor = 1.0,
    ) -> "Batch":
        """Draw `count` stretches of routes or passes, with true RSRP (count, periods, beams).

        A period is a step of the task. `turn_widths` and `level_db` are as in `draw`, with one
        draw for a whole stretch. `pace` is one number or (count,). It multiplies the speed as far
        as the route's length allows, and a negative pace goes backwards. The RSRP between two
        periods is interpolated in dB.
        """
        _check_draw(count, turn_widths, level_db)
        if periods < 1 or not torch.as_tensor(pace).isfinite().all():
            raise BeamcliError("A route needs at least one period, and a finite pace.")
        note_use(self.problem.prior_record)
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
        batch = self._rotated(Batch(self, rewards_dbm, routes), turn_widths)
        return batch if self.problem.snr_db is not None else self._levelled(batch, level_db)

    @property
    def longest_route(self) -> int:
        """The number of periods of the longest route."""
        return int(self._routes[2].max())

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
            amplitude = torch.exp((power_dbm - problem.thermal_dbm) / (2 * _DB_PER_LOG))
            real, imaginary = self._normal(2, *power_dbm.shape) / math.sqrt(2)
            power = (amplitude + real).square() + imaginary.square() + _FLOOR
            readings_dbm = problem.thermal_dbm + _DB_PER_LOG * power.log()
        if (floor_dbm := problem.noise_floor_dbm) is not None:
            above = (readings_dbm - floor_dbm) / _DB_PER_LOG
            readings_dbm = floor_dbm + _DB_PER_LOG * torch.nn.functional.softplus(above)
        if problem.added_noise_db:
            readings_dbm = readings_dbm + problem.added_noise_db * self._normal(*power_dbm.shape)
        if step_db := problem.report_step_db:
            rounded_dbm = step_db * (readings_dbm.detach() / step_db).round()
            readings_dbm = rounded_dbm + (readings_dbm - readings_dbm.detach())
        if problem.detect_dbm is None:
            return readings_dbm, torch.ones_like(readings_dbm, dtype=torch.bool)
        return readings_dbm.clamp(min=problem.detect_dbm), readings_dbm >= problem.detect_dbm

    def _strongest_only(self, readings_dbm: Tensor, detected: Tensor) -> tuple[Tensor, Tensor]:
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

    def _levelled(self, batch: "Batch", level_db: float = 0.0) -> "Batch":
        """Scale each link to `snr_db` if set, or else shift it by Gaussian dB of std `level_db`."""
        problem = self.problem
        if problem.snr_db is not None and problem.thermal_dbm is not None:
            shifts_db = problem.thermal_dbm + problem.snr_db - batch.best_dbm[:, None]
        elif level_db:
            shifts_db = level_db * self._normal(len(batch), *[1] * (batch.rewards_dbm.ndim - 1))
        else:
            return batch
        probes_dbm = None if batch.probes_dbm is None else batch.probes_dbm + shifts_db
        return replace(batch, rewards_dbm=batch.rewards_dbm + shifts_db, probes_dbm=probes_dbm)

    def _rotated(self, batch: "Batch", turn_widths: float | Tensor) -> "Batch":
        deviations = torch.as_tensor(turn_widths, device=self.device)
        if not deviations.any():
            return batch
        widths = self._normal(len(batch)) * deviations.clamp(max=_ANYWHERE_WIDTHS).float()
        if batch.position_m is not None:
            batch.position_m = batch.position_m.where(widths[:, None] == 0, math.nan)
        if batch.factors is None:
            arms, shape = self.problem.arms, batch.rewards_dbm.shape
            # In the number of a pair the user's beam counts fastest, and only the station rotates.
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
        """Estimate the probing beams' gains in dB from the data beams' RSRP (count, beams).

        It assumes that the paths come from the directions of the strongest data beams.
        """
        shares = (rewards_dbm * (_SWEEP_SHARPNESS / _DB_PER_LOG)).softmax(1)
        return _DB_PER_LOG * (shares @ self._probing_gains).log()

    def _rephased(self, factors: Tensor) -> Tensor:
        """Give each channel's three strongest paths, found by matching pursuit, a random phase."""
        rest, paths = factors, torch.zeros_like(factors)
        for _ in range(_REPHASED_PATHS):
            strongest = _squared(rest @ self._directions.mH).sum(1).argmax(1)
            direction = self._directions[strongest, None]
            path = (rest * direction.conj()).sum(2, keepdim=True) * direction
            phases = self._uniform(len(path), 1, 1)
            rest, paths = rest - path, paths + path * _phasors(2 * math.pi * phases)
        return rest + paths

    def _with_factors(self, batch: "Batch", factors: Tensor) -> "Batch":
        """Return the batch with the channels `factors`, and the true RSRP recomputed from them.

        `factors` is scaled so that a beam's gain of 1 stands for the link's old best RSRP.
        """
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
        """Each probing beam's gain towards each data beam's direction: (beams, probing beams)."""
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
        """The usual distance between neighbouring beams of the station, in beam widths."""
        neighbours = np.diagonal(self.problem.separation, self.problem.user_beams)
        return max(float(np.median(neighbours)), 0.01) if len(neighbours) else 1.0

    @cached_property
    def _routes(self) -> tuple[Tensor, Tensor, Tensor]:
        """The RSRP of all routes end to end, each route's first row, and each route's length."""
        routes_dbm = self.problem.prior_routes_dbm
        if not routes_dbm:
            raise BeamcliError(
                "Routes need the task track or predict, and measured passes or a traced grid of "
                "positions to train on."
            )
        lengths = torch.tensor([len(route) for route in routes_dbm], device=self.device)
        return self.tensor(np.concatenate(routes_dbm)), lengths.cumsum(0) - lengths, lengths


@dataclass(eq=False)
class Batch:
    """Links, or stretches of routes, as tensors.

    rewards_dbm: the data beams' true RSRP, (count, beams), or for routes (count, periods, beams).
    rows: (count,), each link's row in the problem's `prior_dbm`, or in its `prior_routes_dbm`.
    probes_dbm: the measured probing beams' true RSRP, (count, probing beams), or None.
    factors: complex (count, rank, antennas), or None. These are the channel's vectors f_k, and a
        beam w receives sum_k |w^H f_k|^2 times the power of the best data beam.
    position_m: (count, 3), each user's position as reported, with the error `position_error_m`.
        It is NaN for a link that was rotated, and None for routes or without positions.
    rounds_read: how many of the problem's rounds `read` and `report` have used up.
    """

    simulator: Simulator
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
        """Return `factors`, or raise an error if this batch has no channels."""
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
        return simulator._strongest_only(*simulator.receive(power_dbm))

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
            power_dbm = self._numbered_dbm(
                probes.reshape(*sizes[: len(leading)], sizes[len(leading) :].numel())
            )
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
        gains = _squared(signals).sum(1) / _squared(weights).sum(2)
        return self.best_dbm[:, None] + _DB_PER_LOG * gains.clamp(min=_FLOOR).log()


def quantised(weights: Tensor, phase_bits: int | None) -> Tensor:
    """Round the weights' phases to `phase_bits` bits. Gradients pass through the rounding."""
    if phase_bits is None:
        return weights
    step_rad, phases_rad = 2 * math.pi / 2**phase_bits, weights.detach().angle()
    return weights * _phasors(step_rad * (phases_rad / step_rad).round() - phases_rad)


def _check_draw(count: int, turn_widths: float | Tensor, level_db: float) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise BeamcliError(f"A batch needs a whole count of at least 1, not {count!r}.")
    deviations = torch.as_tensor(turn_widths)
    if deviations.shape not in ((), (1,), (count,)) or not (deviations >= 0).all():
        raise BeamcliError(f"turn_widths must be one number of at least 0, or {count} of them.")
    if not 0 <= level_db < math.inf:
        raise BeamcliError(f"level_db must be finite and at least 0, not {level_db}.")


def _phasors(phases_rad: Tensor) -> Tensor:
    return torch.complex(phases_rad.cos(), phases_rad.sin())


def _squared(values: Tensor) -> Tensor:
    """|values|^2. This is faster than `abs`, and has a gradient at 0."""
    return values.real.square() + values.imag.square()


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise BeamcliError(f"PyTorch cannot use the device '{device}': {cause}.") from None
