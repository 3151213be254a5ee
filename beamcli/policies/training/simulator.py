"""Draws batches of links or routes from a training set, with data augmentation."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.training.batch import (
    DB_PER_LOG,
    LEAST_GAIN,
    Batch,
    Receiver,
    phasors,
    squared,
)
from beamcli.policies.training.weights import note_use

_REPHASED_PATHS = 3
# To rotate a measured sweep's probing beams, paths are assumed where the data beams' power, raised
# to this exponent, is high. A real null is taken to keep this share of its beam's mean gain.
_SWEEP_SHARPNESS, _NULL_SHARE = 3, 0.1
# A rotation with this deviation, in beam widths, is uniform over all directions.
_ANYWHERE_WIDTHS = 1e4


class Simulator(Receiver):
    """Draws batches of links from a training set, and adds the noise of the run's receiver.

    `factors` (links, rank, antennas) gives the channels of wideband links, which a `Problem` lacks.
    It holds vectors f_k such that a beam w receives sum_k |w^H f_k|^2 mW.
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
        super().__init__(problem, device, seed)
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
        self._tables = {key: self.tensor(rows) for key, rows in tables.items() if rows is not None}
        self._rows = torch.arange(len(problem.prior_dbm), device=self.device)

    def __len__(self) -> int:
        return len(self._rows)

    def links(self, rows: Any = slice(None)) -> Batch:
        """The links of these rows without augmentation, by default all of them."""
        note_use(self.problem.prior_record)
        rows = self._rows[rows.to(self.device) if isinstance(rows, Tensor) else rows]
        batch = Batch(self, rows=rows, **{key: table[rows] for key, table in self._tables.items()})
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
    ) -> Batch:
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
            len(candidates), [count], generator=self.generator, device=self.device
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
    ) -> Batch:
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
        # A route is drawn in proportion to the number of stretches that it holds.
        stretches = (lengths - periods + 1).clamp(min=0).float()
        routes = torch.multinomial(stretches, count, replacement=True, generator=self.generator)
        paces, last = torch.as_tensor(pace, device=self.device), lengths[routes] - 1
        spans = (paces.abs() * (periods - 1)).minimum(last)
        starts = (self._uniform(count) * ((last - spans).floor() + 1)).floor()
        steps = torch.arange(periods, device=self.device)
        steps = torch.where(paces[..., None] < 0, steps.flip(0), steps)
        # A place is a fractional number of periods from the start of its route.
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
        return int(self._routes[2].max())

    def _levelled(self, batch: Batch, level_db: float = 0.0) -> Batch:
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

    def _rotated(self, batch: Batch, turn_widths: float | Tensor) -> Batch:
        """Rotate each link by a Gaussian angle: roll its sweep, or ramp its channel's phases."""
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
        ramps = phasors(2 * math.pi * (widths % array.shape[0])[:, None, None] * across)
        return self._with_factors(batch, batch.factors * ramps)

    def _modelled_db(self, rewards_dbm: Tensor) -> Tensor:
        """Estimate the probing beams' gains in dB from the data beams' RSRP (count, beams).

        It assumes that the paths come from the directions of the strongest data beams.
        """
        shares = (rewards_dbm * (_SWEEP_SHARPNESS / DB_PER_LOG)).softmax(1)
        return DB_PER_LOG * (shares @ self._probing_gains).log()

    def _rephased(self, factors: Tensor) -> Tensor:
        """Give each channel's three strongest paths, found by matching pursuit, a random phase."""
        rest, paths = factors, torch.zeros_like(factors)
        for _ in range(_REPHASED_PATHS):
            strongest = squared(rest @ self._directions.mH).sum(1).argmax(1)
            direction = self._directions[strongest, None]
            path = (rest * direction.conj()).sum(2, keepdim=True) * direction
            phases = self._uniform(len(path), 1, 1)
            rest, paths = rest - path, paths + path * phasors(2 * math.pi * phases)
        return rest + paths

    def _with_factors(self, batch: Batch, factors: Tensor) -> Batch:
        """Return the batch with the channels `factors`, and the true RSRP recomputed from them.

        `factors` is scaled so that a beam's gain of 1 stands for the link's old best RSRP.
        """
        gains = squared(factors @ self._data_beams.mH).sum(1)
        best = gains.amax(1, keepdim=True)
        rewards_dbm = batch.best_dbm[:, None] + DB_PER_LOG * gains.maximum(best * LEAST_GAIN).log()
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


def _check_draw(count: int, turn_widths: float | Tensor, level_db: float) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise BeamcliError(f"A batch needs a whole count of at least 1, not {count!r}.")
    deviations = torch.as_tensor(turn_widths)
    if deviations.shape not in ((), (1,), (count,)) or not (deviations >= 0).all():
        raise BeamcliError(f"turn_widths must be one number of at least 0, or {count} of them.")
    if not 0 <= level_db < math.inf:
        raise BeamcliError(f"level_db must be finite and at least 0, not {level_db}.")
