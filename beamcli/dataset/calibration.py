"""Gives a run or a live radio the element gains of a calibration, after checking them."""

from os import PathLike
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.dataset.calibration_file import CalibrationFile
from beamcli.dataset.links import evenly
from beamcli.dataset.rewards import probe_refusal, probe_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.provenance.training_record import BeamSetup, check_record
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import pseudo_random_weights
from beamcli.readers.element_order import element_numbers

_CHECKED_SWEEPS, _FEWEST_CHECKED_SWEEPS = 200, 10
# Gains that differ from 1 by less than this, in root mean square, hardly change any beam.
_NEGLIGIBLE_ERROR = 0.1

FilePath = PathLike[str] | str


class ArraySweeps(NamedTuple):
    """Some links of one station: their rows in the cache, and their RSRP (links, beams).

    An undetected beam has the threshold of detection as its RSRP, and is marked in `undetected`.
    """

    rows: np.ndarray
    codebook: Codebook
    rsrp_dbm: np.ndarray
    undetected: np.ndarray


def array_sweeps(cache: Cache, station: int, count: int, random_beams: int) -> ArraySweeps:
    """Return the RSRP of up to `count` evenly spaced links of a station, for calibration.

    The beams are all those with known weights. With beam pairs, each link uses the user's best
    beam. If the cache can compute the RSRP of other beams, `random_beams` pseudo-random beams are
    added.
    """
    summary, rows = cache.summary, np.flatnonzero(cache.column("station") == station)
    assert cache.codebook is not None
    rows, array = rows[evenly(len(rows), count)], cache.codebook.array
    pairs_dbm = cache.read("rewards_dbm", rows).reshape(
        -1, cache.codebook.beams, summary.user_beams
    )
    data_dbm = pairs_dbm[np.arange(len(rows)), :, pairs_dbm.max(axis=1).argmax(axis=1)]
    parts = [(cache.codebook.weights, data_dbm)]
    if cache.probing_codebook:
        parts.append((cache.probing_codebook.weights, cache.read("probes_dbm", rows)))
    if random_beams and not probe_refusal(cache):
        weights = pseudo_random_weights(array, random_beams, summary.settings.get("phase_bits"))
        parts.append((weights, probe_rewards_dbm(cache, rows, weights)))
    all_weights, all_dbm = zip(*parts, strict=True)
    rsrp_dbm = np.hstack(all_dbm).astype(float)
    detect_dbm = -np.inf if summary.detect_dbm is None else summary.detect_dbm
    codebook = Codebook(array, np.vstack(all_weights))
    return ArraySweeps(rows, codebook, np.maximum(rsrp_dbm, detect_dbm), rsrp_dbm < detect_dbm)


def calibration_of_cache(path: FilePath, cache: Cache, own_beams: bool) -> np.ndarray:
    """Read a calibration's gains (stations, elements). Refuse them if they do not fit the cache.

    `own_beams` says whether policies may form probing beams of their own in this run.
    """
    if not (cache.codebook and cache.codebook.coherent):
        raise BeamcliError(f"--calibration needs the beams' weights, and {cache.path} has none.")
    file, array = _file_for(path, cache.codebook), cache.codebook.array
    gains = file.gains(cache.summary.stations, array.elements, settled_only=own_beams)
    # Pseudo-random beams expose wrong gains best, if the gains are meant to hold for them.
    fit = _FitToSweeps(cache, array.elements if own_beams or file.for_any_beam else 0)
    if not file.is_ours:
        by_columns = gains[:, element_numbers(array.shape, "columns")]
        if cache.summary.settings.get("element_order") == "columns":
            # The file may follow the source's numbering or beamcli's, so the sweeps decide.
            gains = gains if fit.clearly_better(gains, by_columns) else by_columns
        from_radians = abs(gains) * np.exp(1j * np.angle(gains, deg=True))
        for other_gains, advice in [
            (gains.conj(), "its phases negated. Give each element's error, and not its correction"),
            (from_radians, "its phases taken as radians. If they are, name the column phase_rad"),
            (by_columns, "its elements numbered down the columns. Number them along the rows"),
        ]:
            if all(fit.clearly_better(other_gains, than) for than in (gains, np.ones_like(gains))):
                raise BeamcliError(f"{path} fits the sweeps of {cache.path} better with {advice}.")
    # A gain that all elements share changes no beam's pattern.
    uneven = gains.std(axis=1) > _NEGLIGIBLE_ERROR * abs(gains).mean(axis=1)
    if uneven.any() and (failing := fit.no_better_than_ideal(gains)):
        raise BeamcliError(
            f"{path} fits the sweeps of {', '.join(failing)} in {cache.path} no better than an "
            "ideal array does, so it does not describe this array's errors. Calibrate this array "
            "with `beamcli calibrate`, or run without a calibration."
        )
    return gains


def calibration_of_radio(
    path: FilePath, codebook: Codebook | None, element_order: str | None, own_beams: bool
) -> np.ndarray:
    """Read a live radio's element gains (elements,). There are no sweeps to check them against."""
    if not (codebook and codebook.coherent):
        raise BeamcliError("A calibration needs beams whose weights are known.")
    file = _file_for(path, codebook)
    (gains,) = file.gains(None, codebook.array.elements, settled_only=own_beams)
    return gains[element_numbers(codebook.array.shape, None if file.is_ours else element_order)]


def _file_for(path: FilePath, codebook: Codebook) -> CalibrationFile:
    """Read a calibration, and refuse it if it was fitted on another array or codebook."""
    file = CalibrationFile(path)
    for record in file.records():
        check_record(record, BeamSetup.of(None, codebook, None, None), f"The calibration {path}")
    return file


class _FitToSweeps:
    """Judges element gains (stations, elements) by how well one path then explains each sweep.

    A sweep's misfit is log(1.01 - c), where c is its highest correlation with the sweep of a single
    path (`Codebook.fit`). Stations with fewer than 10 links are not judged.
    """

    def __init__(self, cache: Cache, random_beams: int) -> None:
        self._names = cache.summary.stations
        self._sweeps = {
            station: array_sweeps(cache, station, _CHECKED_SWEEPS, random_beams)
            for station, links in enumerate(np.bincount(cache.column("station")))
            if links >= _FEWEST_CHECKED_SWEEPS
        }

    def _advantages(self, first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by station, each sweep's misfit with `second` minus its misfit with `first`."""
        advantages = {}
        for station, sweeps in self._sweeps.items():
            models = (sweeps.codebook.with_element_gains(own[station]) for own in (first, second))
            first_fit, second_fit = (model.fit(sweeps.rsrp_dbm) for model in models)
            advantages[self._names[station]] = np.log((1.01 - second_fit) / (1.01 - first_fit))
        return advantages

    def clearly_better(self, first: np.ndarray, second: np.ndarray) -> bool:
        advantages = list(self._advantages(first, second).values())
        return bool(advantages) and _is_clearly_positive(np.hstack(advantages))

    def no_better_than_ideal(self, gains: np.ndarray) -> list[str]:
        """Return the stations whose sweeps fit `gains` clearly worse than an ideal array.

        All the judged stations are returned if `gains` do not lower the total misfit.
        """
        losses = self._advantages(np.ones_like(gains), gains)
        if sum(loss.sum() for loss in losses.values()) >= 0:
            return list(losses)
        return [name for name, loss in losses.items() if _is_clearly_positive(loss)]


def _is_clearly_positive(values: np.ndarray) -> bool:
    """Whether the mean of some values is over 0.05, and over three standard errors."""
    return bool(values.mean() > max(0.05, 3 * values.std() / np.sqrt(len(values))))
