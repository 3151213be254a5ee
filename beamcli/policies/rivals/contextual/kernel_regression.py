"""Fingerprinting from a training set, by Nadaraya-Watson kernel regression.

Each training link i has features x_i and a label p_i(a), proportional to exp(RSRP_i(a) / T) and
summing to 1 over the beams a. A user with the features x ranks the beams by

    sum over i of p_i(a) / (1 + |x - x_i|^2)^8.

The features are the position, in a sheared frame; the readings' shape exp((r - max r) / c), scaled
to length 1; their level max r; and whether the link is of the user's station. Each is divided by
a width. The widths, the shear, T and c maximise the likelihood of the best beams of training links
whose neighbours are held out, so they depend on the training set alone.
"""

import math
from dataclasses import dataclass

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies.contract import Problem, Turn
from beamcli.provenance.training_record import LEAK_DISTANCE_M

# The search for the widths scores about this many pairs of links at each of its steps.
_PAIRS_PER_STEP, _FEWEST_HELD_OUT = 2**23, 200
_STEPS_PER_PARAMETER = 12


@dataclass(frozen=True)
class _Links:
    """What is known of some links before a beam is chosen.

    readings_dbm: (links, probes). positions_m: (links, 2), or (links, 0) if positions are unused.
    elsewhere: (links,), whether each is of another station than the user's.
    """

    readings_dbm: np.ndarray
    positions_m: np.ndarray
    elsewhere: np.ndarray

    def features(self, logs: dict[str, float]) -> np.ndarray:
        """Return the features x, (links, features).

        `logs` holds the shear and the logarithms of the other parameters.
        """
        columns = [self.elsewhere[:, None] / math.exp(logs.get("station", 0))]
        if self.positions_m.shape[1]:
            along_m, across_m = self.positions_m.T
            along_m = along_m + logs["shear"] * across_m
            columns += [along_m / math.exp(logs["along_m"]), across_m / math.exp(logs["across_m"])]
        if self.readings_dbm.shape[1]:
            level_dbm = self.readings_dbm.max(axis=1, keepdims=True)
            shapes = np.exp((self.readings_dbm - level_dbm) / math.exp(logs["contrast_db"]))
            shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
            columns += [shapes / math.exp(logs["shape"]), level_dbm / math.exp(logs["level_db"])]
        return np.column_stack(columns)


class _Regression:
    """The regression on `training` links, whose true RSRP is `rsrp_dbm` (links, beams)."""

    def __init__(self, training: _Links, rsrp_dbm: np.ndarray, logs: dict[str, float]) -> None:
        self._logs, features = logs, training.features(logs)
        self._centre = features.mean(axis=0)
        self._features = (features - self._centre).astype(np.float32)
        self._squares = np.square(self._features).sum(axis=1)
        gaps_db = rsrp_dbm.max(axis=1, keepdims=True) - rsrp_dbm
        labels = np.exp(-np.minimum(gaps_db / math.exp(logs["label_db"]), 10), dtype=np.float32)
        self._labels = labels / labels.sum(axis=1, keepdims=True)
        for values in (self._features, self._squares, self._labels):
            values.flags.writeable = False

    def probabilities(self, users: _Links, ignored: np.ndarray | None = None) -> np.ndarray:
        """Each beam's probability of being the best, (users, beams).

        ignored: (users, training links), true where a training link has no vote for a user.
        """
        features = (users.features(self._logs) - self._centre).astype(np.float32)
        weights = (-2 * features) @ self._features.T
        weights += self._squares
        weights += np.square(features).sum(axis=1, keepdims=True) + 1
        if ignored is not None:
            weights[ignored] = np.inf
        # The bounds keep float32 clear of rounding below 1 and of slow, subnormal numbers.
        np.maximum(weights, 1, out=weights)
        np.divide(weights.min(axis=1, keepdims=True), weights, out=weights)
        np.maximum(weights, 1e-4, out=weights)
        for _ in range(3):
            weights *= weights
        votes = weights @ self._labels
        return votes / votes.sum(axis=1, keepdims=True)


class KernelRegression:
    """The policy `fingerprint` on the probe task: read `beams`, and then rank Set A."""

    def __init__(self, problem: Problem, beams: np.ndarray) -> None:
        assert problem.prior_dbm is not None
        assert problem.prior_stations is not None
        self._beams = beams
        # Stations that have no links of their own in the training set share one regression.
        owners = [
            station if station in problem.prior_stations else -1
            for station in range(len(problem.stations))
        ]
        fitted = {owner: _fit(problem, beams, owner, len(set(owners))) for owner in set(owners)}
        self._models = [fitted[owner] for owner in owners]
        self._unread_dbm = float(np.median(problem.prior_dbm))

    def reset(self, random: Stream) -> None:
        self._station, self._position_m = 0, np.zeros(0)
        self._readings_dbm: list[float] = []
        self._scores: np.ndarray | None = None

    def see_position(self, turn: Turn) -> None:
        self._station, self._position_m = turn.station, turn.position_m[:2].copy()

    def choose(self, turn: Turn) -> int:
        return int(self._beams[turn.step % len(self._beams)])

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self._readings_dbm.append(reading_dbm)
        self._scores = None

    def beam_scores(self) -> np.ndarray:
        """Each beam's probability. A probe that is not read yet counts as the weakest so far."""
        if self._scores is None:
            regression, origin_m, axes = self._models[self._station]
            readings_dbm = np.full(len(self._beams), min(self._readings_dbm or [self._unread_dbm]))
            readings_dbm[: len(self._readings_dbm)] = self._readings_dbm[: len(self._beams)]
            position_m = (self._position_m - origin_m) @ axes if axes.size else np.zeros(0)
            user = _Links(readings_dbm[None], position_m[None], np.zeros(1))
            self._scores = regression.probabilities(user)[0]
        return self._scores

    def recommend(self) -> int:
        return int(self.beam_scores().argmax())


def _fit(
    problem: Problem, beams: np.ndarray, station: int, stations: int
) -> tuple[_Regression, np.ndarray, np.ndarray]:
    """Fit one station's regression, and return it with the frame in which it takes positions.

    The frame is an origin (2,) in metres and axes (2, 2), or (2, 0) if positions are not used.
    `station` is -1 for the regression that all stations without training links share.
    """
    from scipy.optimize import minimize

    rsrp_dbm, random = problem.prior_dbm, np.random.default_rng(0)
    assert rsrp_dbm is not None
    own = (problem.prior_stations == station) | (station < 0)
    count = max(_PAIRS_PER_STEP // (len(rsrp_dbm) * stations), _FEWEST_HELD_OUT)
    held_out = random.permutation(np.flatnonzero(own))[:count]
    readable_dbm = rsrp_dbm
    if problem.prior_probes_dbm is not None:
        readable_dbm = np.hstack([rsrp_dbm, problem.prior_probes_dbm])
    origin_m, axes, positions_m = np.zeros(2), np.zeros((2, 0)), np.zeros((len(rsrp_dbm), 0))
    start = {"label_db": 0.0} | ({} if own.all() else {"station": 0.0})
    if uses_positions(problem) and station >= 0:
        assert problem.prior_positions_m is not None
        origin_m = problem.prior_positions_m[own, :2].mean(axis=0)
        positions_m = problem.prior_positions_m[:, :2] - origin_m
        axes = np.linalg.eigh(positions_m[own].T @ positions_m[own])[1][:, ::-1]
        positions_m = positions_m @ axes
        width = math.log(positions_m[own, 0].std() / 10 + (problem.position_error_m or 0) + 0.1)
        start |= {"along_m": width, "across_m": width, "shear": 0.0}
    if len(beams):
        start |= {"shape": -1.0, "contrast_db": 2.5, "level_db": 3.5}

    training = _Links(_reported_dbm(readable_dbm[:, beams], problem), positions_m, 1.0 * ~own)
    errors_m = random.normal(0, problem.position_error_m or 0, positions_m[held_out].shape)
    users = _Links(
        _reported_dbm(readable_dbm[held_out][:, beams], problem, random),
        positions_m[held_out] + errors_m,
        np.zeros(len(held_out)),
    )
    ignored, best_beams = _neighbours(problem, held_out), rsrp_dbm[held_out].argmax(axis=1)

    def regression(values: np.ndarray) -> _Regression:
        return _Regression(training, rsrp_dbm, dict(zip(start, values, strict=True)))

    def loss(values: np.ndarray) -> float:
        probabilities = regression(values).probabilities(users, ignored)
        return -float(np.log(probabilities[np.arange(len(held_out)), best_beams]).mean())

    values = np.array(list(start.values()))
    if not ignored.all(axis=1).any():
        options = {"maxiter": _STEPS_PER_PARAMETER * len(start), "tol": 0.05}
        values = minimize(loss, values, method="COBYLA", options=options).x
    return regression(values), origin_m, axes


def uses_positions(problem: Problem) -> bool:
    """Whether users report positions, and the training set has positions at the same site."""
    positions_m, stations = problem.prior_positions_m, problem.prior_stations
    if problem.position_error_m is None or positions_m is None or stations is None:
        return False
    return bool(np.isfinite(positions_m).all() and (stations >= 0).any())


def _neighbours(problem: Problem, links: np.ndarray) -> np.ndarray:
    """The training links to hold out with each of `links`, as a mask (links, training links).

    They are the links of its measured pass, or else those within `LEAK_DISTANCE_M`, or else the
    link alone. No scored link is that close to the training set either.
    """
    passes, positions_m = problem.prior_passes, problem.prior_positions_m
    assert problem.prior_dbm is not None
    itself = links[:, None] == np.arange(len(problem.prior_dbm))
    if passes is not None and np.ptp(passes) > 0:
        return passes[links, None] == passes
    if positions_m is None:
        return itself
    x_m, y_m = positions_m[:, :2].T
    near = np.hypot(x_m[links, None] - x_m, y_m[links, None] - y_m) < LEAK_DISTANCE_M
    return itself if near.all(axis=1).any() else near | itself


def _reported_dbm(
    rsrp_dbm: np.ndarray, problem: Problem, random: np.random.Generator | None = None
) -> np.ndarray:
    """Simulate the readings in dBm of the true RSRP `rsrp_dbm`, (links, probes).

    Without `random`, no noise is drawn, and the mean power of the noise is added instead.
    """
    power_mw = 10 ** (rsrp_dbm.astype(float) / 10)
    thermal_mw, floor_mw = (
        0 if level_dbm is None else 10 ** (level_dbm / 10)
        for level_dbm in (problem.thermal_dbm, problem.noise_floor_dbm)
    )
    if random is None:
        readings_dbm = 10 * np.log10(power_mw + thermal_mw + floor_mw)
    else:
        real, imaginary, gaussian = random.normal(size=(3, *rsrp_dbm.shape))
        received_mw = abs(power_mw**0.5 + (real + 1j * imaginary) * (thermal_mw / 2) ** 0.5) ** 2
        readings_dbm = 10 * np.log10(received_mw + floor_mw) + problem.added_noise_db * gaussian
    if problem.report_top and problem.report_top < rsrp_dbm.shape[1]:
        readings_dbm = readings_dbm.clip(min=np.sort(readings_dbm)[:, [-problem.report_top]])
    return readings_dbm if problem.detect_dbm is None else readings_dbm.clip(min=problem.detect_dbm)
