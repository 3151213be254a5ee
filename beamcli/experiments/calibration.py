"""Self-calibration of an array from power sweeps, by iteratively reweighted Gauss-Newton.

Sweep s is modelled as one path from an unknown direction, over a floor of diffuse power and noise.
Let e be the elements' complex gains, a the ideal steering vector and w_b the weights of beam b. The
model's amplitude for that beam is

    m[s, b] = sqrt(power_s |w_b^H (e * a(direction_s))|^2 + floor_s).

Each sweep is scaled to a mean power of 1. Its misfit is the mean over the beams of (measured
amplitude - m)^2. With n counting the elements, the gains e are chosen to minimise

    mean over s of log(misfit_s + least misfit) + penalty * mean over n of (|e_n| - 1)^2.

The logarithm is the Gaussian likelihood when each sweep has a noise level of its own, so sweeps
with several strong paths count for little. A step on e eliminates each sweep's four parameters (two
for the direction, the power and the floor) by a Schur complement.
The problem is known as array self-calibration, and with magnitudes alone as phase retrieval. The
method is ours.
"""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from beamcli.dataset.cache import open_cache
from beamcli.dataset.calibration import ArraySweeps, array_sweeps
from beamcli.dataset.calibration_file import CalibrationFile, write_calibration
from beamcli.dataset.identity import record_of
from beamcli.dataset.links import evenly
from beamcli.dataset.locations import latest_cache
from beamcli.dataset.rewards import probe_refusal
from beamcli.errors import BeamcliError
from beamcli.files import check_output
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.codebook import Codebook, batches, squared

MAX_ELEMENTS = 256

# The objective.
_LEAST_MISFIT = 1e-3
_GAIN_PENALTY = 0.5
# The search tries random starting points on a few sweeps, and refines the best on all of them.
_STARTS, _START_PHASE_RAD = 8, 0.3
_MOST_STEPS, _TOLERANCE = 40, 1e-4
_FEWEST_SWEEPS, _START_SWEEPS, _MOST_SWEEPS = 10, (20, 100), (100, 2000)
# A Jacobian has sweeps x beams x elements values. To keep to about this many, large antenna arrays
# use fewer sweeps, within the (least, most) ranges above.
_JACOBIAN_VALUES = 2**24
# Neighbouring sweeps are often nearly equal. So the sweeps are cut into this many consecutive
# stretches, and every fifth stretch is held out to test the fit.
_STRETCHES = 20
# The phases count as determined if their posterior variance is under _UNSETTLED_SHARE of that of a
# Gaussian prior with a deviation of _PRIOR_DEVIATION radians. Model errors do not average out over
# sweeps, so the mean Fisher information is capped at _MOST_INFORMATION times the prior's precision.
_UNSETTLED_SHARE, _PRIOR_DEVIATION, _MOST_INFORMATION = 0.1, 0.35, 60.0


class StationCalibration(NamedTuple):
    """The estimated element gains of one station's antenna array, and how well they fit.

    gains: complex (elements,), with a mean power of 1. A common phase and a phase ramp are removed,
        since powers cannot reveal them. The gains are all 1 if they fit no better than an ideal
        array.
    ideal_misfit, misfit: the median share of a held-out sweep's power that the model leaves
        unexplained, with an ideal array and with the estimate.
    settled: whether the measured beams determine the elements' phases. Steered beams alone do not,
        and the gains are then valid only for those beams.
    """

    gains: np.ndarray
    fitted_sweeps: int
    held_out_sweeps: int
    ideal_misfit: float
    misfit: float
    settled: bool

    @property
    def better(self) -> bool:
        return self.misfit < self.ideal_misfit


@dataclass(frozen=True)
class Calibration:
    """The file that `calibrate` wrote, and each station's estimate by name.

    random_beams: how many pseudo-random beams were simulated, beside the cache's own beams.
    """

    path: Path
    stations: dict[str, StationCalibration]
    random_beams: int = 0

    def __fspath__(self) -> str:
        return str(self.path)


def calibrate(
    data: PathLike[str] | str | None = None,
    out: PathLike[str] | str = "calibration.csv",
    random_beams: int | None = None,
) -> Calibration:
    """Estimate each station's element gains from the RSRP of a cache, and write them to `out`.

    `data` is by default the cache that was prepared last. If it has paths or channels, each sweep
    also gets `random_beams` simulated pseudo-random beams, by default one for each antenna.

    Example: `run(data="test.h5", algo="pr-greedy", calibration=calibrate("train.h5"))`.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        raise BeamcliError(f"A calibration is a CSV, so --out must end in .csv, unlike {path}.")
    check_output(path, "a calibration", lambda old: bool(CalibrationFile(old)))
    with open_cache(Path(data) if data else latest_cache()) as cache:
        if not (cache.codebook and cache.codebook.coherent):
            raise BeamcliError(
                f"Calibration needs the weights of the beams, and {cache.path} has none. Prepare "
                "it with --antennas, and --weights or --codebook."
            )
        if (elements := cache.codebook.array.elements) < 2:
            raise BeamcliError(f"{cache.path} has one antenna, which leaves nothing to calibrate.")
        check_limit("Antennas to calibrate", elements, MAX_ELEMENTS)
        if (refusal := probe_refusal(cache)) and random_beams:
            raise BeamcliError(f"--random-beams cannot be simulated: {refusal}.")
        random_beams = 0 if refusal else elements if random_beams is None else random_beams
        if not 0 <= random_beams <= MAX_BEAMS:
            raise BeamcliError(f"--random-beams must be from 0 to {MAX_BEAMS:,}.")
        beams = cache.codebook.beams + cache.summary.probing_beams + random_beams
        count = np.clip(_JACOBIAN_VALUES // (beams * elements), *_MOST_SWEEPS)
        sweeps, record = {}, record_of(cache)
        for station, name in enumerate(cache.summary.stations):
            sweeps[name] = array_sweeps(cache, station, count, random_beams)
            if len(sweeps[name].rows) < _FEWEST_SWEEPS:
                raise BeamcliError(
                    f"{name} has {len(sweeps[name].rows)} sweeps in {cache.path}, and calibration "
                    f"needs {_FEWEST_SWEEPS}. Give more, or leave it out with `prepare --bs`."
                )
    stations = {name: _calibrate_array(own) for name, own in sweeps.items()}
    write_calibration(
        path,
        {name: estimate.gains for name, estimate in stations.items()},
        {name: record.take(own.rows) for name, own in sweeps.items()},
        unsettled=[name for name, estimate in stations.items() if not estimate.settled],
    )
    return Calibration(path, stations, random_beams)


class _Sweeps(NamedTuple):
    """Two arrays of shape (sweeps, beams). An undetected beam has the threshold's amplitude."""

    amplitudes: np.ndarray
    undetected: np.ndarray

    def at(self, rows: np.ndarray) -> "_Sweeps":
        return _Sweeps(self.amplitudes[rows], self.undetected[rows])


def _calibrate_array(read: ArraySweeps) -> StationCalibration:
    codebook, amplitudes = read.codebook, 10 ** (read.rsrp_dbm / 20)
    amplitudes /= np.sqrt(np.mean(amplitudes**2, axis=1, keepdims=True))
    sweeps = _Sweeps(amplitudes, read.undetected)
    count, ideal = len(amplitudes), np.ones(codebook.array.elements, complex)
    stretches = min(_STRETCHES, count)
    is_held_out = np.arange(count) * stretches // count % 5 == 2
    fitted, held_out = sweeps.at(~is_held_out), sweeps.at(is_held_out)
    start_sweeps = np.clip(_JACOBIAN_VALUES // (8 * codebook.beams * len(ideal)), *_START_SWEEPS)
    few = fitted.at(evenly(len(fitted.amplitudes), start_sweeps))

    # For steered beams the ideal array is a saddle point, so each start lies a little off it.
    phases_rad = np.random.default_rng(0).normal(0, _START_PHASE_RAD, (_STARTS, len(ideal)))
    progress = tqdm(phases_rad, desc="Calibrating", unit=" starts", leave=False, disable=None)
    starts = [_descend(_locate(few, codebook, np.exp(1j * start))) for start in progress]
    best = min(starts, key=lambda fit: fit.objective)
    # Nearly steered beams leave a second minimum near the first one's conjugate mirror image.
    mirrored = _descend(_locate(few, codebook, best.gains[::-1].conj()))
    best = min(best, mirrored, key=lambda fit: fit.objective)
    gains = _normalised(_descend(_locate(fitted, codebook, best.gains)).gains, codebook)

    ideal_misfit, misfit = (
        float(np.median(_locate(held_out, codebook, tried).misfits)) for tried in (ideal, gains)
    )
    return StationCalibration(
        gains if misfit < ideal_misfit else ideal,
        len(fitted.amplitudes),
        len(held_out.amplitudes),
        ideal_misfit,
        misfit,
        _settles_phases(_locate(few, codebook, ideal), _locate(few, codebook, gains).misfits),
    )


class _Fit:
    """The model's fit to some sweeps, for given element gains and given paths.

    paths: (sweeps, 4), each sweep's direction cosines u and v, log power and log floor.
    residuals: (sweeps, beams), measured minus modelled amplitude. An undetected beam's residual is
        0 unless the model puts that beam above the detection threshold.
    """

    def __init__(
        self, sweeps: _Sweeps, codebook: Codebook, gains: np.ndarray, paths: np.ndarray
    ) -> None:
        assert codebook.weights is not None
        self.sweeps, self.codebook, self.gains, self.paths = sweeps, codebook, gains, paths
        self._combiner = codebook.weights.conj()
        self._steering = np.exp(paths[:, 2:3] / 2) * codebook.array.steering(paths[:, :2])
        self._responses = (self._steering * gains) @ self._combiner.T
        self._model = np.sqrt(squared(self._responses) + np.exp(paths[:, 3:]))
        self._counted = ~sweeps.undetected | (self._model > sweeps.amplitudes)
        self.residuals = self._counted * (sweeps.amplitudes - self._model)
        self.misfits = np.mean(self.residuals**2, axis=1)

    @property
    def objective(self) -> float:
        penalty = _GAIN_PENALTY * np.mean((abs(self.gains) - 1) ** 2)
        return float(np.mean(np.log(self.misfits + _LEAST_MISFIT)) + penalty)

    def moved(self, gains: np.ndarray, paths: np.ndarray) -> "_Fit":
        return _Fit(self.sweeps, self.codebook, gains, paths)

    def with_better_paths(self, steps: int) -> "_Fit":
        """Return the fit after `steps` Gauss-Newton steps on `paths`, with the gains held fixed.

        A step that does not lower a sweep's misfit is undone, and the next is a quarter as long.
        """
        fit, lengths = self, np.ones((len(self.paths), 1))
        for _ in range(steps):
            jacobian, inverse = fit._path_jacobian()
            step = (inverse @ (jacobian @ fit.residuals[..., None]))[..., 0]
            paths = fit.paths + lengths * step.clip(-2, 2)
            gained = (fit.moved(fit.gains, paths).misfits < fit.misfits)[:, None]
            fit = fit.moved(fit.gains, np.where(gained, paths, fit.paths))
            lengths = np.where(gained, 1, lengths / 4)
        return fit

    def normal_equations(self, misfits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return J^T J and J^T r for a step on the gains, with the paths' parameters eliminated.

        r holds the residuals, with each sweep's divided by about the square root of its entry in
        `misfits`. J is the model's Jacobian, weighted alike. Its 2 * elements columns are the
        magnitude and the phase of element 0, then those of element 1, and so on.
        """
        (sweeps, beams), elements = self.residuals.shape, len(self.gains)
        roots = 1 / np.sqrt((misfits + _LEAST_MISFIT) * sweeps * beams)[:, None]
        slopes, residuals = roots * self._slopes(), roots * self.residuals
        phased = self._steering * np.exp(1j * np.angle(self.gains))
        path_jacobian, inverse = self._path_jacobian()
        matrix, vector = np.zeros((2 * elements, 2 * elements)), np.zeros(2 * elements)
        for rows in batches(sweeps, 8 * beams * elements):
            jacobian = (slopes[rows, :, None] * phased[rows, None] * self._combiner).view(float)
            jacobian -= path_jacobian[rows].swapaxes(1, 2) @ (
                inverse[rows] @ (path_jacobian[rows] @ jacobian)
            )
            flat = jacobian.reshape(-1, 2 * elements)
            matrix += flat.T @ flat
            vector += residuals[rows].ravel() @ flat
        # d e = exp(j phase) (d magnitude + j magnitude d phase).
        scales = np.column_stack([np.ones(elements), -abs(self.gains)]).ravel()
        return scales[:, None] * matrix * scales, scales * vector

    def _slopes(self) -> np.ndarray:
        """Return q (sweeps, beams), where d(model amplitude) = Re(q d(complex beam response))."""
        return self._responses.conj() * (self._counted / self._model)

    def _path_jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """Return J = d model / d paths, (sweeps, 4, beams), and inv(J J^T + 1e-4 I) per sweep."""
        slopes, channels = self._slopes(), self._steering * self.gains
        columns = [
            (slopes * ((1j * ramp * channels) @ self._combiner.T)).real
            for ramp in _ramps_rad(self.codebook)
        ]
        columns.append((slopes * self._responses).real / 2)
        columns.append(self._counted * np.exp(self.paths[:, 3:]) / (2 * self._model))
        jacobian = np.stack(columns, axis=1)
        return jacobian, np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2) + 1e-4 * np.eye(4))


def _locate(sweeps: _Sweeps, codebook: Codebook, gains: np.ndarray) -> _Fit:
    """Fit a path to each sweep for these gains: search a grid of directions, and then refine."""
    grid = codebook.direction_grid(0.5)
    patterns = np.sqrt(codebook.with_element_gains(gains).gains(grid))
    norms = np.linalg.norm(patterns, axis=1).clip(min=1e-3)
    detected = (sweeps.amplitudes * ~sweeps.undetected).astype(np.float32)
    nearest = np.concatenate(
        [
            (detected[rows] @ patterns.T / norms).argmax(1)
            for rows in batches(len(detected), len(grid))
        ]
    )
    powers = codebook.beams / norms[nearest] ** 2
    floors = np.quantile(sweeps.amplitudes, 0.25, axis=1) ** 2 / 2 + _LEAST_MISFIT
    paths = np.column_stack([grid[nearest], np.log(powers), np.log(floors)])
    return _Fit(sweeps, codebook, gains, paths).with_better_paths(6)


def _descend(fit: _Fit) -> _Fit:
    """Levenberg-Marquardt on the gains, until the objective stops falling."""
    elements, damping = len(fit.gains), 0.1
    penalty = np.tile([_GAIN_PENALTY, 0], elements) / elements
    matrix, vector = fit.normal_equations(fit.misfits)
    for _ in range(_MOST_STEPS):
        polar = np.column_stack([abs(fit.gains), np.angle(fit.gains)]).ravel()
        damped = matrix + np.diag(penalty + damping / elements)
        polar += np.linalg.solve(damped, vector - penalty * (polar - 1))
        trial = fit.moved(polar[::2] * np.exp(1j * polar[1::2]), fit.paths).with_better_paths(1)
        fall = fit.objective - trial.objective
        if abs(fall) < _TOLERANCE:
            break
        if fall > 0:
            fit, damping = trial, damping / 3
            matrix, vector = fit.normal_equations(fit.misfits)
        else:
            damping *= 10
    return fit


def _settles_phases(ideal: _Fit, misfits: np.ndarray) -> bool:
    """Whether the beams determine the elements' phases, by an ideal array's Fisher information.

    Steered beams do not. The gains e and their conjugate mirror image give such beams the same
    powers, so half of the phases have no effect to first order.
    """
    information = ideal.residuals.size * _PRIOR_DEVIATION**2 * ideal.normal_equations(misfits)[0]
    information /= max(1, np.diag(information).mean() / _MOST_INFORMATION)
    shares = np.diag(np.linalg.inv(np.eye(len(information)) + information))[1::2]
    never_revealed = 1 + sum(size > 1 for size in ideal.codebook.array.shape)
    revealable = max(len(shares) - never_revealed, 1)
    return bool(shares.sum() - never_revealed < _UNSETTLED_SHARE * revealable)


def _normalised(gains: np.ndarray, codebook: Codebook) -> np.ndarray:
    """Scale `gains` to a mean power of 1, and remove their best-fitting common phase and ramp."""
    magnitudes = abs(gains)
    plane = np.column_stack([np.ones(len(gains)), *_ramps_rad(codebook)])
    phases_rad = np.angle(gains * gains.sum().conj())
    slopes = np.linalg.lstsq(magnitudes[:, None] * plane, magnitudes * phases_rad)[0]
    return magnitudes / np.sqrt(np.mean(magnitudes**2)) * np.exp(1j * (phases_rad - plane @ slopes))


def _ramps_rad(codebook: Codebook) -> np.ndarray:
    """Return d(phase)/du and d(phase)/dv for the direction cosines u and v, as (2, elements)."""
    array = codebook.array
    up, across = np.divmod(np.arange(array.elements), array.shape[0])
    return 2 * np.pi * array.spacing_wavelengths * np.array([across, up])
