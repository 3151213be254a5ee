"""A network that ranks the data beams from a fixed set of readings, the user's position, or both.

After Heng, Mo and Andrews, "Learning site-specific probing beams for fast mmWave beam alignment".
A multilayer perceptron maps the readings and the position to a score for each data beam. The fixed
probes are Set B if the run has one, and are otherwise learned together with the network. The loss
is the cross-entropy against targets that are proportional to each beam's power to the eighth.

Later rounds read the highest-ranked beams that are still unread, as 3GPP does with the top K. A
second, small perceptron then corrects each beam's score from its own and its neighbours' readings.

To start a policy of your own, copy this file and run `--algo mine.py:Neural:prior=train.h5`.
"""

import math
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.wide_beams import tiling_beams
from beamcli.policies.rivals.probing.subset import even_subset

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Batch, Simulator


_BATCH, _RATE = 256, 0.01
_MOST_PROBES = 1024
_TARGET_EXPONENT = 8
# Phases are stored in units of this many radians, which makes them learn that much faster.
_PHASE_UNIT_RAD = 4.0
# Data augmentation. Links of the scored station are rotated by about this many beam widths, and
# this share of them to any direction. A link's power changes by about this much.
_ROTATION_WIDTHS, _ANYWHERE_SHARE, _LEVEL_DB = 2.0, 0.3, 3.0
# Scored users stand over 10 m from the training users, so training positions are moved this far.
_JITTER_M = 15.0
# The second perceptron sees a beam's neighbours through Gaussian kernels of these beam widths.
_KERNEL_WIDTHS = (0.35, 0.8)
# `most_informative_subset` clips nulls at this depth, and adds this error to a reading's noise.
_DEEPEST_DB, _MISFIT_DB = 15.0, 2.0
_UNREAD_DBM = -1000.0


class Readings(NamedTuple):
    """The readings of a batch of episodes, fixed probes first, each (episodes, readings)."""

    beams: "Tensor"
    readings_dbm: "Tensor"
    detected: "Tensor"


@declare(
    "Heng, Mo and Andrews 2022; our interpretation",
    Needs.PRIOR | Needs.PROBING | Needs.HORIZON,
    abilities=Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class Neural:
    """Rank the beams from fixed probes and any position, by a network trained on `prior=`."""

    batched = True

    def __init__(
        self,
        problem: Problem,
        probes: Annotated[
            Literal["learned", "subset", "even"],
            "The fixed probes without --set-b: learned beams, a choice among the data beams and "
            "any measured probing beams, or evenly spaced data beams.",
        ] = "learned",
        steps: Annotated[int, Ge(1), Search(300, 8000), "Training steps per station."] = 600,
        hidden: Annotated[
            int, Interval(ge=1, le=4096), Search(32, 512), "Units in each hidden layer."
        ] = 96,
        augment: Annotated[bool, "Rotate the training links and vary their power."] = True,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
    ) -> None:
        from beamcli.policies.training import Simulator, minimise, repeatable

        if sum(problem.rounds) > _MOST_PROBES:
            raise BeamcliError(f"neural takes at most {_MOST_PROBES:,} probes in rounds.")
        self.fixed_rounds, self.later_rounds = _divided_rounds(problem)
        self.fixed, self.first_own_beam = sum(self.fixed_rounds), problem.first_own_beam
        # Without their codebook, nothing says how a rotation would renumber beam pairs.
        can_rotate = problem.codebook is not None or problem.user_beams == 1
        self.augment = augment and can_rotate and self.fixed > 0
        simulator = Simulator(problem, device, training_seed)
        self.subset = _fixed_beams(simulator, probes, self.fixed)

        # Stations that have no links in the training set share a network trained on all of it.
        stations = np.arange(len(problem.stations))
        stations[~np.isin(stations, np.asarray(problem.prior_stations))] = -1
        trained, self.network_of = np.unique(stations, return_inverse=True)
        self.networks = []
        with repeatable(training_seed):
            for station in trained:
                rows = np.flatnonzero((problem.prior_stations == station) | (station < 0))
                network = self.new_network(problem, rows, station >= 0, hidden).to(simulator.device)
                minimise(network, partial(self.loss, network, simulator, rows), steps, _RATE)
                # In float32, rounding would make an answer depend on the size of its batch.
                self.networks.append(network.cpu().double().requires_grad_(False))

    def new_network(self, problem: Problem, rows: np.ndarray, own_site: bool, hidden: int) -> Any:
        """Build the untrained network of one station, whose training links are `rows`."""
        import torch
        from torch import nn

        assert problem.prior_dbm is not None
        network: Any = nn.Module()
        best_dbm = problem.prior_dbm.max(axis=1)
        network.own_site, network.unit_dbm = own_site, float(np.median(best_dbm))
        # The beams of a measured sweep span a few dB, and those of a traced link tens of dB.
        network.span_db = max(float(np.median(best_dbm - problem.prior_dbm.mean(axis=1))), 1.0)
        tables, inputs = {}, 2 * self.fixed + 1 if self.fixed else 0

        # Another site's positions say nothing of this one, so they serve only as a last resort.
        placed = problem.position_error_m is not None and problem.prior_positions_m is not None
        network.uses_position = placed and (own_site or not self.fixed)
        if network.uses_position:
            positions_m = np.asarray(problem.prior_positions_m, float)[rows]
            variances, axes = np.linalg.eigh(np.cov(positions_m.T, bias=True))
            tables["centre_m"] = positions_m.mean(axis=0)
            tables["whitening"] = axes / np.sqrt(variances + 0.01 * (variances.max() + 1))
            inputs += 4
        if not inputs:
            raise BeamcliError(
                "At --horizon 0, neural needs --position-error-m and a prior with positions."
            )

        network.trunk = nn.Sequential(
            nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
        )
        network.head = nn.Linear(hidden, problem.arms)
        if self.subset is None:
            assert problem.codebook is not None
            tables["data_beams"] = np.array(problem.codebook.weights, complex).view(float)
            sectors = tiling_beams(problem.codebook, min(self.fixed, problem.arms))
            phases = np.resize(np.angle(sectors), self.fixed * sectors.shape[1]) / _PHASE_UNIT_RAD
            network.phases = nn.Parameter(torch.tensor(phases).float())
            network.match_weights = nn.Linear(hidden, 2)
            network.match_weights.weight.data *= 0
            network.match_weights.bias.data = torch.tensor([1.0, 0.0])
        if self.later_rounds:
            kernels = [np.exp(-0.5 * (problem.separation / width) ** 2) for width in _KERNEL_WIDTHS]
            tables["kernels"] = np.hstack(kernels)
            network.corrector = nn.Sequential(nn.Linear(12, 16), nn.SiLU(), nn.Linear(16, 1))
        for name, table in tables.items():
            network.register_buffer(name, torch.tensor(table).float())
        return network

    def draw(self, network: Any, simulator: "Simulator", rows: np.ndarray) -> "Batch":
        """A batch of one station's training links, augmented unless that would spoil them."""
        import torch

        # Measured passes cover the scored street, so their positions are used as they are.
        exact = network.uses_position and simulator.problem.prior_passes is not None
        if exact or not self.augment:
            return simulator.draw(_BATCH, rows=rows)
        anywhere_share = _ANYWHERE_SHARE if network.own_site else 1.0
        batch = augmented(simulator, _BATCH, self.subset, rows, anywhere_share)
        if network.uses_position:
            jitter_m = torch.randn(_BATCH, 3) * torch.tensor([_JITTER_M, _JITTER_M, 0])
            jitter_m[: math.ceil(anywhere_share * _BATCH)] = math.nan
            position_m = simulator.links(batch.rows).position_m
            assert position_m is not None
            batch.position_m = jitter_m.to(simulator.device) + position_m
        return batch

    def loss(self, network: Any, simulator: "Simulator", rows: np.ndarray) -> "Tensor":
        """The cross-entropy after the fixed probes, plus that after each later round."""
        import torch
        from torch.nn.functional import cross_entropy

        problem, batch = simulator.problem, self.draw(network, simulator, rows)
        # All learned probes get one number past the data beams, as nothing has to tell them apart.
        numbers = np.full(self.fixed, problem.arms) if self.subset is None else self.subset
        beams = torch.tensor(numbers, device=simulator.device)
        probes = learned_beams(network) if self.subset is None else beams
        reports = [
            batch.report(None if problem.set_b else part[None])
            for part in probes.split(self.fixed_rounds)
        ]
        readings_dbm, detected = map(torch.hstack, zip(*reports, strict=True))
        read = Readings(beams.expand(len(batch), -1), readings_dbm, detected)
        scores = [first_scores(network, batch.position_m, read)]
        for size in self.later_rounds:
            top = top_unread(scores[-1], read.beams, size)
            read = Readings(*map(torch.hstack, zip(read, (top, *batch.report(top)), strict=True)))
            scores.append(corrected_scores(network, scores[0], read, self.fixed))
        # The floor of 20 dB keeps the smallest targets out of the slow subnormal range of float32.
        targets = (batch.gaps_db.clamp(max=20) * (-_TARGET_EXPONENT * math.log(10) / 10)).softmax(1)
        return torch.stack([cross_entropy(after_round, targets) for after_round in scores]).sum()

    def probing_beams(self) -> np.ndarray | None:
        if self.subset is not None:
            return None
        return np.concatenate([learned_beams(network).numpy() for network in self.networks])

    def reset(self, random: Any, count: int) -> None:
        shape = count, self.fixed + sum(self.later_rounds)
        self.beams, self.detected = np.zeros(shape, int), np.zeros(shape, bool)
        self.readings_dbm, self.steps = np.full(shape, _UNREAD_DBM), 0

    def see_position(self, turn: Turn) -> None:
        self.episode_networks = self.network_of[turn.station]
        self.position_m = np.array(turn.position_m)

    def choose(self, turn: Turn) -> Any:
        if self.later_rounds and turn.step >= self.fixed:
            import torch

            if turn.slot == 0:
                read_beams = torch.tensor(self.beams[:, : turn.step])
                self.planned = top_unread(self.beam_scores(), read_beams, turn.burst)
            return self.planned[:, turn.slot]
        probe = turn.step % self.fixed
        if self.subset is None:
            return self.first_own_beam + self.episode_networks * self.fixed + probe
        return np.full(len(self.beams), self.subset[probe])

    def update(self, turn: Turn, beams: Any, readings_dbm: np.ndarray) -> None:
        column, self.steps = turn.step % self.beams.shape[1], turn.step + 1
        self.beams[:, column], self.readings_dbm[:, column] = beams, readings_dbm
        self.detected[:, column] = turn.detected

    def beam_scores(self) -> "Tensor":
        """The networks' scores. A fixed probe that has not been read yet counts as undetected."""
        import torch

        scores = torch.empty(len(self.beams), self.networks[0].head.out_features).double()
        for number in np.unique(self.episode_networks):
            network, rows = self.networks[number], np.flatnonzero(self.episode_networks == number)
            tables = self.beams, self.readings_dbm, self.detected
            read = Readings(
                *(torch.tensor(table[rows, : max(self.steps, self.fixed)]) for table in tables)
            )
            fixed = Readings(*(table[:, : self.fixed] for table in read))
            scores[rows] = first_scores(network, torch.tensor(self.position_m[rows]), fixed)
            if self.later_rounds and self.steps > self.fixed:
                scores[rows] = corrected_scores(network, scores[rows], read, self.fixed)
        return scores

    def recommend(self) -> "Tensor":
        return self.beam_scores().argmax(1)


def _divided_rounds(problem: Problem) -> tuple[list[int], list[int]]:
    """The sizes of the rounds of fixed probes, and of the later rounds that read the top beams.

    The fixed probes are Set B, or else the first rounds that together hold half of all the probes.
    """
    rounds = list(problem.rounds or [min(problem.horizon, _MOST_PROBES)])
    count = 1 if problem.set_b else 1 + np.searchsorted(np.cumsum(rounds), sum(rounds) / 2)
    count = min(count, max(len(rounds) - 1, 1))
    return rounds[:count], rounds[count:]


def _fixed_beams(simulator: "Simulator", probes: str, count: int) -> np.ndarray | None:
    """The numbers of the `count` fixed probes, or None if they are to be learned."""
    problem = simulator.problem
    if problem.set_b or not count:
        return np.array(problem.set_b, int)
    if probes == "learned":
        if problem.prior_channels is None or not problem.own_beams_allowed:
            raise BeamcliError(
                "neural learns its probes from narrowband channels of one array, which these "
                "caches do not hold: add probes=subset, or give --set-b."
            )
        return None
    if probes == "subset" and problem.measured_probes and problem.prior_probes_dbm is not None:
        return np.resize(most_informative_subset(simulator, count), count)
    return np.resize(even_subset(problem, count), count)


def learned_beams(network: Any) -> "Tensor":
    """The learned probes as complex weights of norm 1, (probes, antennas)."""
    import torch

    antennas = network.data_beams.shape[1] // 2
    phases_rad = _PHASE_UNIT_RAD * network.phases.view(-1, antennas)
    return torch.complex(phases_rad.cos(), phases_rad.sin()) / math.sqrt(antennas)


def first_scores(network: Any, position_m: Any, read: Readings) -> "Tensor":
    """A score for each data beam, (episodes, beams), from the fixed probes and the position.

    The inputs are the amplitudes over their root mean square, the readings in dB under the
    strongest, the strongest reading, and the whitened position. For learned probes the scores also
    get a matched filter: -log(1 - c^2), where c is the correlation of the amplitudes with those
    that a path along the data beam would give.
    """
    import torch

    inputs = []
    if read.beams.shape[1]:
        strongest_dbm = read.readings_dbm.amax(1, keepdim=True)
        relative_db = (read.readings_dbm - strongest_dbm).where(read.detected, -100)
        amplitudes = (relative_db * (math.log(10) / 20)).exp()
        amplitudes = amplitudes / amplitudes.square().mean(1, keepdim=True).sqrt()
        inputs += [amplitudes - 1, (relative_db / network.span_db).clamp(min=-2) + 0.5]
        inputs += [(strongest_dbm - network.unit_dbm) / network.span_db]
    if network.uses_position:
        # The last input says that the position is missing, as it is for a link rotated far.
        place = (position_m - network.centre_m) @ network.whitening
        inputs += [place.nan_to_num(), place[:, :1].isnan()]
    units = network.trunk(torch.cat(inputs, 1))
    if not hasattr(network, "phases"):
        return network.head(units)
    data_beams = torch.view_as_complex(network.data_beams.unflatten(1, (-1, 2)))
    responses = torch.view_as_real(learned_beams(network) @ data_beams.mH)
    gains = responses.square().sum(2) * data_beams.shape[1] + 0.02
    mean_gains = gains.mean(0)
    correlations = amplitudes @ (gains / mean_gains).sqrt() / len(gains)
    match_weight, gain_weight = network.match_weights(units).chunk(2, 1)
    match = -(1.003 - correlations.square()).log()
    return network.head(units) + match_weight * match + gain_weight * mean_gains.log() / 2


def corrected_scores(network: Any, scores: "Tensor", read: Readings, fixed: int) -> "Tensor":
    """Correct `scores`, which come from the first `fixed` probes, with the data beams' readings.

    One perceptron serves every beam. It sees the beam's log probability and relative amplitude,
    whether it was read, the kernel-weighted means of those three over its neighbours, and the level
    of the strongest data beam.
    """
    import torch

    beams, log_chances = scores.shape[1], scores.log_softmax(1)
    readings_dbm, heard = read.readings_dbm.detach(), read.detected & (read.beams < beams)
    weakest_dbm = readings_dbm.amin(1, keepdim=True)
    strongest_dbm = readings_dbm.where(heard, weakest_dbm).amax(1, keepdim=True)
    amplitudes = ((readings_dbm - strongest_dbm) * (math.log(10) / 20)).exp().where(heard, 0)
    visits = _per_beam(torch.ones_like(amplitudes), read.beams, beams)
    amplitude, was_read = (
        _per_beam(amplitudes, read.beams, beams) / visits.clamp(min=1),
        visits.sign(),
    )

    own = torch.stack([amplitude, was_read, log_chances.detach().exp()], 1)
    near_amplitude, near_read, near_chance = (
        (own @ network.kernels).unflatten(2, (2, beams)).unbind(1)
    )
    lead_db = strongest_dbm - readings_dbm[:, :fixed].amax(1, keepdim=True)
    levels = torch.stack([lead_db / 10, (strongest_dbm - network.unit_dbm) / network.span_db], 1)
    features = [
        torch.stack([2 * amplitude, 3 * amplitude**8, was_read], 1),
        log_chances.detach()[:, None].clamp(min=-15) / 4 + 1,
        2 * near_amplitude / (near_read + 0.1),
        near_read / 2,
        2 * near_chance.sqrt(),
        levels.expand(-1, -1, beams),
    ]
    return log_chances + 3 * network.corrector(torch.cat(features, 1).mT)[..., 0]


def top_unread(scores: "Tensor", read_beams: "Tensor", count: int) -> "Tensor":
    """The `count` data beams with the highest scores, the least read first: (episodes, count)."""
    import torch

    beams = scores.shape[1]
    visits = _per_beam(scores.new_ones(read_beams.shape), read_beams, beams)
    ranked = (
        (scores.detach().log_softmax(1).clamp(min=-500) - 1000 * visits)
        .topk(min(count, beams))
        .indices
    )
    return ranked[:, torch.arange(count) % beams]


def _per_beam(values: "Tensor", read_beams: "Tensor", beams: int) -> "Tensor":
    """The sum of `values` (episodes, readings) for each data beam, leaving out probing beams."""
    sums = values.new_zeros(len(values), beams + 1)
    return sums.scatter_add(1, read_beams.clamp(max=beams), values)[:, :beams]


def augmented(
    simulator: "Simulator",
    count: int,
    beams: np.ndarray | None,
    rows: np.ndarray | None = None,
    anywhere_share: float = _ANYWHERE_SHARE,
) -> "Batch":
    """Draw a batch of `count` training links, each rotated and with its power varied.

    The first `anywhere_share` of them are rotated to any direction, and the others a little.
    `beams` holds the numbers of the beams that will be read, or None for learned probes.
    """
    problem = simulator.problem
    widths = np.where(np.arange(count) < anywhere_share * count, np.inf, _ROTATION_WIDTHS)
    if beams is not None and beams.max() >= problem.arms and problem.prior_channels is None:
        # A rotation can only estimate a measured probing beam's RSRP, and only from its weights.
        # So half of the links stay as measured, or all of them if the weights are unknown.
        widths[count // 2 if problem.probing_codebook else 0 :] = 0
    return simulator.draw(count, simulator.tensor(widths), _LEVEL_DB, rows=rows)


def most_informative_subset(simulator: "Simulator", count: int) -> np.ndarray:
    """Choose up to `count` data or probing beams that tell apart links whose best beams differ.

    Each beam is added greedily to lower the sum of exp(-d^2 / (8 sigma^2)) over pairs of such
    links, which bounds the chance of confusing them. Here d is the distance between the two links'
    RSRP in dB on the chosen beams, after most of their difference in level is removed.
    """
    problem = simulator.problem
    candidates = np.arange(problem.arms + problem.measured_probes)
    pairs = [augmented(simulator, 2**21 // len(candidates), candidates) for _ in range(2)]
    first_db, second_db = (
        (links.best_dbm[:, None] - links.power_dbm(candidates[None])).numpy(force=True)
        for links in pairs
    )
    differ = first_db[np.arange(len(first_db)), second_db[:, : problem.arms].argmin(axis=1)] > 1
    # Deep nulls do not repeat from one site to the next, so they are cut off.
    nulls_db = np.quantile(first_db, 0.01, axis=0) + _DEEPEST_DB
    changes_db = (first_db.clip(max=nulls_db) - second_db.clip(max=nulls_db))[differ]
    variance = problem.noise_db**2 + _MISFIT_DB**2
    beams: list[int] = []
    for size in range(1, min(count, len(candidates)) + 1):
        sums = changes_db[:, beams].sum(axis=1, keepdims=True) + changes_db
        squares = np.square(changes_db[:, beams]).sum(axis=1, keepdims=True) + changes_db**2
        confusions = np.exp((sums**2 / (size + 0.5) - squares) / (8 * variance)).sum(axis=0)
        confusions[beams] = np.inf
        beams.append(int(confusions.argmin()))
    return np.array(beams)
