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
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.wide_beams import tiling_beams
from beamcli.policies.rivals.probing.subset import even_subset

if TYPE_CHECKING:
    from torch import Tensor

    from beamcli.policies.training import Batch, Simulator

_BATCH, _RATE = 256, 0.01
_MOST_PROBES = 1024
_TARGET_EXPONENT = 8
_LOG_AMPLITUDE_PER_DB = math.log(10) / 20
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


@declare(
    "Heng, Mo and Andrews 2022; our interpretation",
    Needs.PRIOR | Needs.PROBING | Needs.HORIZON,
    abilities=Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class Neural:
    """Rank the beams from fixed probes or the position, with a network trained on `prior=`."""

    def __init__(
        self,
        problem: Problem,
        probes: Annotated[
            Literal["learned", "subset", "even"],
            "The fixed probes, if there is no --set-b. `learned` trains phase-only beams, `even` "
            "takes evenly spaced data beams, and `subset` also chooses among measured probing "
            "beams.",
        ] = "learned",
        steps: Annotated[int, Ge(1), Search(300, 8000), "Training steps per station."] = 500,
        hidden: Annotated[
            int, Interval(ge=1, le=4096), Search(32, 512), "Units in each hidden layer."
        ] = 96,
        augment: Annotated[
            bool, "Rotate the training links and vary their power at random."
        ] = True,
        training_seed: Annotated[int, Interval(ge=0, lt=2**63), "Seed of the training."] = 0,
        device: Annotated[str, "Where PyTorch trains, such as cuda."] = "cpu",
    ) -> None:
        from beamcli.policies.training import Simulator, repeatable

        if sum(problem.rounds) > _MOST_PROBES:
            raise BeamcliError(f"neural takes at most {_MOST_PROBES:,} probes in rounds.")
        fixed_rounds, later_rounds = _divided_rounds(problem)
        self.fixed, self.later = sum(fixed_rounds), sum(later_rounds)
        simulator = Simulator(problem, device, training_seed)
        subset = _fixed_beams(simulator, probes, self.fixed)
        # Without their codebook, nothing says how a rotation would renumber beam pairs.
        can_rotate = problem.codebook is not None or problem.user_beams == 1
        augment = augment and can_rotate and self.fixed > 0

        # Stations that have no links in the training set share a network trained on all of it.
        stations = np.arange(len(problem.stations))
        stations[~np.isin(stations, np.asarray(problem.prior_stations))] = -1
        trained, self.network_of = np.unique(stations, return_inverse=True)
        with repeatable(training_seed):
            self.networks = [
                Trainer(simulator, station, subset, augment, hidden).train(steps)
                for station in trained
            ]
        own_beams = problem.first_own_beam + np.arange(len(trained) * self.fixed)
        beams = own_beams if subset is None else np.tile(subset, len(trained))
        self.fixed_beams = beams.reshape(len(trained), self.fixed).tolist()
        self.data_beams, shape = np.arange(problem.arms), (1, self.fixed + self.later)
        self.read = Readings(
            np.zeros(shape, int), np.zeros(shape, np.float32), np.zeros(shape, bool)
        )

    def probing_beams(self) -> np.ndarray | None:
        learned = [network.probes for network in self.networks if network.probes is not None]
        return np.concatenate(learned) if learned else None

    def reset(self, random: Stream) -> None:
        # A fixed probe that has not been read yet counts as undetected.
        self.read.readings_dbm.fill(_UNREAD_DBM)
        self.read.detected.fill(False)
        self.steps = 0
        self.scores: np.ndarray | None = None

    def see_position(self, turn: Turn) -> None:
        self.network_number = self.network_of[turn.station]
        self.position_m = turn.position_m[None].copy()

    def choose(self, turn: Turn) -> int:
        if turn.step < self.fixed or not self.later:
            return self.fixed_beams[self.network_number][turn.step % self.fixed]
        if turn.slot == 0:
            scores = self.beam_scores()
            read = np.isin(np.arange(len(scores)), self.read.beams[0, : self.steps])
            self.unread_first = np.lexsort((-scores, read))
        return self.unread_first[turn.slot % len(self.unread_first)]

    def update(self, turn: Turn, beam: int, reading_dbm: float) -> None:
        read, place = self.read, (0, turn.step % (self.fixed + self.later))
        read.beams[place], read.readings_dbm[place] = beam, reading_dbm
        read.detected[place] = turn.detected
        self.steps, self.scores = turn.step + 1, None

    def beam_scores(self) -> np.ndarray:
        network = self.networks[self.network_number]
        if 3 * self.steps < self.fixed and network.centre_m is None:
            # With so few readings and no position, the network ranks no better than the strongest
            # reading does. A run asks after every probe, so this saves a quarter of its time.
            strongest = self.read.readings_dbm.argmax()
            if network.patterns is not None:
                return network.patterns[strongest]
            return self.data_beams == self.read.beams[0, strongest]
        if self.scores is None:
            scores = network.first_scores(np, self.read, self.position_m)
            if self.later and self.steps > self.fixed:
                read = Readings(*(table[:, : self.steps] for table in self.read))
                scores += network.correction(np, read, scores)
            self.scores = scores[0]
        return self.scores

    def recommend(self) -> int:
        return int(self.beam_scores().argmax())


class Readings(NamedTuple):
    """The readings of a batch of episodes, fixed probes first, each (episodes, readings)."""

    beams: Any
    readings_dbm: Any
    detected: Any


class Network(NamedTuple):
    """One station's perceptrons and tables, and the formulas that turn readings into scores.

    It holds PyTorch's tensors in training. In a run it holds NumPy's arrays, which answer a single
    episode several times as fast. Each method's argument `xp` is the module `torch` or `numpy`.

    perceptron, corrector: the two perceptrons, of `first_scores` and of `correction`.
    fixed: the number of fixed probes.
    unit_dbm, span_db: a typical best RSRP, and how far that is above a link's mean RSRP.
    centre_m (3,), whitening (3, 3): these standardise a position. None if positions are not used.
    kernels: (beams, 2 beams), the two Gaussian kernels over neighbouring beams.
    probes: the learned probes as complex weights (fixed, antennas), or None.
    patterns: (fixed, beams), the learned probes' amplitudes for a path along each data beam. They
        are scaled so that their product with the scaled amplitudes is a correlation.
    """

    perceptron: Any
    fixed: int
    unit_dbm: float
    span_db: float
    centre_m: Any = None
    whitening: Any = None
    corrector: Any = None
    kernels: Any = None
    probes: Any = None
    patterns: Any = None

    def first_scores(self, xp: Any, read: Readings, position_m: Any) -> Any:
        """A score for each data beam, (episodes, beams), from the fixed probes and the position.

        The inputs are the amplitudes over their root mean square, the readings in dB under the
        strongest, the strongest reading, and the standardised position. With learned probes, the
        scores also get a weighted matched filter, -log(1 - c^2). Here c is the correlation of the
        amplitudes with those that a path along the data beam would give.
        """
        inputs = []
        if self.fixed:
            readings_dbm = read.readings_dbm[:, : self.fixed]
            strongest_dbm = xp.amax(readings_dbm, 1, keepdims=True)
            relative_db = xp.where(
                read.detected[:, : self.fixed], readings_dbm - strongest_dbm, -100
            )
            amplitudes = xp.exp(relative_db * _LOG_AMPLITUDE_PER_DB)
            amplitudes = amplitudes / xp.sqrt((amplitudes**2).sum(1, keepdims=True) / self.fixed)
            inputs += [amplitudes - 1, (relative_db / self.span_db + 0.5).clip(-1.5, 0.5)]
            inputs += [(strongest_dbm - self.unit_dbm) / self.span_db]
        if self.whitening is not None:
            # The last input says that the position is missing, as it is for a link rotated far.
            place = (position_m - self.centre_m) @ self.whitening
            inputs += [xp.nan_to_num(place), xp.isnan(place[:, :1])]
        outputs = self.perceptron(xp.concatenate(inputs, 1))
        if self.patterns is None:
            return outputs
        correlations = amplitudes @ self.patterns
        return outputs[:, 1:] - (1 + outputs[:, :1]) * xp.log(1.003 - correlations * correlations)

    def correction(self, xp: Any, read: Readings, scores: Any) -> Any:
        """What to add to the `scores` of `first_scores`, given the readings of data beams.

        One perceptron serves every beam. It sees the beam's log probability and relative amplitude,
        whether it was read, the kernel-weighted means of those three over its neighbours, and the
        level of the strongest data beam.
        """
        beams = scores.shape[1]
        odds = xp.exp((scores - xp.amax(scores, 1, keepdims=True)).clip(min=-30))
        chances = odds / odds.sum(1, keepdims=True)
        heard = read.detected & (read.beams < beams)
        weakest_dbm = xp.amin(read.readings_dbm, 1, keepdims=True)
        strongest_dbm = xp.amax(xp.where(heard, read.readings_dbm, weakest_dbm), 1, keepdims=True)
        relative_db = xp.where(heard, read.readings_dbm - strongest_dbm, -100)

        # Readings of probing beams go into one more column, which is then dropped.
        by_beam = xp.zeros((len(scores), beams + 1), dtype=scores.dtype, device=scores.device)
        episodes = xp.arange(len(scores), device=scores.device)[:, None]
        by_beam[episodes, read.beams.clip(max=beams)] = xp.exp(relative_db * _LOG_AMPLITUDE_PER_DB)
        amplitude = by_beam[:, :beams]
        was_read = xp.sign(amplitude)
        near_amplitude, near_read, near_chance = (
            (own @ self.kernels).reshape(-1, 2, beams) for own in (amplitude, was_read, chances)
        )
        lead_db = strongest_dbm - xp.amax(read.readings_dbm[:, : self.fixed], 1, keepdims=True)
        levels = xp.stack([lead_db / 10, (strongest_dbm - self.unit_dbm) / self.span_db], 1)
        log_chance = xp.log(chances).clip(min=-15)
        features = [
            xp.stack([2 * amplitude, 3 * amplitude**8, was_read, log_chance / 4 + 1], 1),
            2 * near_amplitude / (near_read + 0.1),
            near_read / 2,
            2 * xp.sqrt(near_chance),
            xp.broadcast_to(levels, near_read.shape),
        ]
        return 3 * self.corrector(xp.concatenate(features, 1).swapaxes(1, 2))[..., 0]


class NumpyPerceptron:
    """A NumPy copy of a PyTorch perceptron, whose linear layers have SiLU between them.

    SiLU(x) = h + h tanh(h) for h = x / 2, so the hidden layers' weights are stored halved.
    """

    def __init__(self, perceptron: Any) -> None:
        *hidden, self.last = (
            (_in_numpy(layer.weight).T.copy(), _in_numpy(layer.bias)[None])
            for layer in perceptron[::2]
        )
        self.hidden = [(weights / 2, biases / 2) for weights, biases in hidden]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        for weights, biases in self.hidden:
            halves = inputs @ weights + biases
            inputs = halves + halves * np.tanh(halves)
        return inputs @ self.last[0] + self.last[1]


def _in_numpy(part: Any) -> Any:
    """Copy a tensor or a perceptron to NumPy. Any other part of a `Network` stays as it is."""
    import torch

    if isinstance(part, torch.nn.Sequential):
        return NumpyPerceptron(part)
    return part.numpy(force=True) if isinstance(part, torch.Tensor) else part


class Trainer:
    """Trains the network of one station, or for station -1 the network of all the training links.

    `subset` holds the numbers of the fixed probes, or is None if they are to be learned.
    """

    def __init__(
        self,
        simulator: "Simulator",
        station: int,
        subset: np.ndarray | None,
        augment: bool,
        hidden: int,
    ) -> None:
        import torch
        from torch import nn

        problem = simulator.problem
        self.simulator, self.subset, self.own_site = simulator, subset, station >= 0
        self.rows = np.flatnonzero((problem.prior_stations == station) | (station < 0))
        self.fixed_rounds, self.later_rounds = _divided_rounds(problem)
        fixed, tables = sum(self.fixed_rounds), {}
        inputs, outputs = (2 * fixed + 1) if fixed else 0, problem.arms

        # Another site's positions say nothing of this one, so they serve only as a last resort.
        placed = problem.position_error_m is not None and problem.prior_positions_m is not None
        self.uses_position = placed and (self.own_site or not fixed)
        if self.uses_position:
            positions_m = np.asarray(problem.prior_positions_m, float)[self.rows]
            variances, axes = np.linalg.eigh(np.cov(positions_m.T, bias=True))
            tables["centre_m"] = positions_m.mean(axis=0)
            tables["whitening"] = axes / np.sqrt(variances + 0.01 * (variances.max() + 1))
            inputs += 4
        if not inputs:
            raise BeamcliError(
                "At --horizon 0, neural needs --position-error-m and a prior with positions."
            )
        # Measured passes cover the scored street, so their positions are used as they are.
        self.augment = augment and not (self.uses_position and problem.prior_passes is not None)

        self.learned: Any = nn.Module()
        if subset is None:
            assert problem.codebook is not None
            self.data_beams = simulator.tensor(problem.codebook.weights)
            sectors = tiling_beams(problem.codebook, min(fixed, problem.arms))
            phases = np.resize(np.angle(sectors), fixed * sectors.shape[1]) / _PHASE_UNIT_RAD
            self.learned.phases = nn.Parameter(torch.tensor(phases).float())
            outputs += 1  # It weights the matched filter.
        self.learned.perceptron = nn.Sequential(
            nn.Linear(inputs, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, outputs),
        )
        self.learned.corrector = nn.Sequential(nn.Linear(12, 16), nn.SiLU(), nn.Linear(16, 1))
        self.learned.to(simulator.device)
        if self.later_rounds:
            kernels = [np.exp(-0.5 * (problem.separation / width) ** 2) for width in _KERNEL_WIDTHS]
            tables["kernels"] = np.hstack(kernels)

        assert problem.prior_dbm is not None
        best_dbm = problem.prior_dbm.max(axis=1)
        # The beams of a measured sweep span a few dB, and those of a traced link tens of dB.
        span_db = max(float(np.median(best_dbm - problem.prior_dbm.mean(axis=1))), 1.0)
        self.network = Network(
            self.learned.perceptron,
            fixed,
            float(np.median(best_dbm)),
            span_db,
            corrector=self.learned.corrector,
            **{name: simulator.tensor(table) for name, table in tables.items()},
        )

    def train(self, steps: int) -> Network:
        """Train for `steps` steps, and return the network in NumPy."""
        from beamcli.policies.training import minimise

        minimise(self.learned, self.loss, steps, _RATE)
        return Network(*map(_in_numpy, self.with_probes()))

    def with_probes(self) -> Network:
        """The network with the learned probes as they now are, and with their matched filter."""
        import torch

        if self.subset is not None:
            return self.network
        antennas = self.data_beams.shape[1]
        phases_rad = _PHASE_UNIT_RAD * self.learned.phases.view(-1, antennas)
        probes = torch.complex(phases_rad.cos(), phases_rad.sin()) / math.sqrt(antennas)
        gains = torch.view_as_real(probes @ self.data_beams.mH).square().sum(2) * antennas + 0.02
        patterns = (gains / gains.sum(0) / len(gains)).sqrt()
        return self.network._replace(probes=probes, patterns=patterns)

    def draw(self) -> "Batch":
        """A batch of the station's training links, augmented unless that would spoil them."""
        import torch

        simulator = self.simulator
        if not self.augment:
            return simulator.draw(_BATCH, rows=self.rows)
        anywhere_share = _ANYWHERE_SHARE if self.own_site else 1.0
        batch = augmented(simulator, _BATCH, self.subset, self.rows, anywhere_share)
        if self.uses_position:
            jitter_m = torch.randn(len(batch), 3) * torch.tensor([_JITTER_M, _JITTER_M, 0])
            jitter_m[: math.ceil(anywhere_share * len(batch))] = math.nan
            position_m = simulator.links(batch.rows).position_m
            assert position_m is not None
            batch.position_m = jitter_m.to(simulator.device) + position_m
        return batch

    def loss(self) -> "Tensor":
        """The cross-entropy after the fixed probes, plus that after each later round."""
        import torch

        problem, network, batch = self.simulator.problem, self.with_probes(), self.draw()
        # All learned probes get one number past the data beams, as nothing has to tell them apart.
        numbers = np.full(network.fixed, problem.arms) if self.subset is None else self.subset
        beams = torch.tensor(numbers, device=self.simulator.device)
        probes = network.probes if self.subset is None else beams
        reports = [
            batch.report(None if problem.set_b else part[None])
            for part in probes.split(self.fixed_rounds)
        ]
        readings_dbm, detected = map(torch.hstack, zip(*reports, strict=True))
        read = Readings(beams.expand(len(batch), -1), readings_dbm, detected)
        first_scores = scores = network.first_scores(torch, read, batch.position_m)
        log_chances = scores.log_softmax(1)
        read = read._replace(readings_dbm=readings_dbm.detach())
        for size in self.later_rounds:
            top = _top_unread(scores.detach(), read.beams, size)
            read = Readings(*map(torch.hstack, zip(read, (top, *batch.report(top)), strict=True)))
            scores = first_scores + network.correction(torch, read, first_scores.detach())
            log_chances = log_chances + scores.log_softmax(1)
        # The floor of 20 dB keeps the smallest targets out of the slow subnormal range of float32.
        targets = (batch.gaps_db.clamp(max=20) * (-_TARGET_EXPONENT * math.log(10) / 10)).softmax(1)
        return -log_chances.flatten().dot(targets.flatten()) / len(batch)


def _top_unread(scores: "Tensor", read_beams: "Tensor", count: int) -> "Tensor":
    """The `count` data beams with the highest scores, unread ones first: (episodes, count)."""
    import torch

    beams = scores.shape[1]
    penalties = scores.new_zeros(len(scores), beams + 1)  # Probing beams go into the last column.
    penalties.scatter_(1, read_beams.clamp(max=beams), 1e4)
    ranked = (scores - penalties[:, :beams]).topk(min(count, beams)).indices
    return ranked[:, torch.arange(count) % beams]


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
                "caches do not hold: add probes=subset or probes=even, or give --set-b."
            )
        return None
    if probes == "subset" and problem.measured_probes and problem.prior_probes_dbm is not None:
        return np.resize(most_informative_subset(simulator, count), count)
    return np.resize(even_subset(problem, count), count)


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
