"""The complex gains of a station's elements: drawn as errors, or read from a calibration.

A calibration is a CSV with a row for each element. It states the element's error, so the channel
that the element receives is multiplied by 10^(gain_db / 20) exp(j phase_deg).
"""

import base64
import csv
import hashlib
import io
import logging
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.dataset.links import evenly
from beamcli.dataset.rewards import probe_refusal, probe_rewards_dbm
from beamcli.errors import BeamcliError
from beamcli.files import spreadsheet_text, write_text
from beamcli.limits import MAX_TEXT_BYTES
from beamcli.provenance.training_record import BeamSetup, TrainingRecord, check_record
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import pseudo_random_weights
from beamcli.readers.arrays import ARRAY_SUFFIXES
from beamcli.readers.element_order import element_numbers
from beamcli.readers.files import File, reading
from beamcli.readers.tables import Table, read_table, read_text
from beamcli.settings.preparing import ArrayErrorSettings

_HEADER = "station,element,gain_db,phase_deg"
# `calibrate` writes this header, and gives its numbers these decimals.
_WRITTEN_BY_CALIBRATE = re.compile(
    rf"{_HEADER}(,settled|\n.*,0,-?(\d+\.\d{{3}}|inf),-?\d+\.\d\d\n)"
)
_MOST_GAIN_DB = 60.0
_CHECKED_SWEEPS, _FEWEST_CHECKED_SWEEPS = 200, 10
# Gains that differ from 1 by less than this, in root mean square, hardly change any beam.
_NEGLIGIBLE_ERROR = 0.1

_logger = logging.getLogger("beamcli")

FilePath = PathLike[str] | str


def draw_element_gains(
    settings: ArrayErrorSettings, station: str, elements: int
) -> np.ndarray | None:
    """Draw a station's true complex element gains (elements,), or return None for an ideal array.

    The random draws depend only on the seed and the station's name. A larger deviation therefore
    scales the same errors, and a larger number of dead elements includes the same ones.
    """
    if not settings.imperfect:
        return None
    if settings.dead_elements > max(elements - 2, 0):
        raise BeamcliError(
            f"--dead-elements {settings.dead_elements} leaves under two of the array's "
            f"{elements} elements, and those form no beam."
        )
    seed = hashlib.sha256(f"{settings.error_seed} {station}".encode()).digest()
    gain, phase, failure = np.random.default_rng(list(seed)).standard_normal((elements, 3)).T
    gains = _complex_gains(settings.gain_error_db * gain, settings.phase_error_deg * phase)
    gains[np.argsort(failure)[: settings.dead_elements]] = 0
    return gains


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
        len(rows), cache.codebook.beams, summary.user_beams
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
    _check_array(path, cache.codebook)
    array, stations = cache.codebook.array, cache.summary.stations
    gains = read_calibration(path, stations, array.elements, settled_only=own_beams)
    is_ours, settled = _is_written_by_calibrate(path), _text_of(_calibration_table(path), "settled")
    # Pseudo-random beams expose wrong gains best. They are left out if `calibrate` marked the gains
    # as valid only for the beams that it fitted (settled = no).
    for_any_beam = own_beams or not is_ours or (settled == "yes").all()
    fit = _FitToSweeps(cache, random_beams=array.elements if for_any_beam else 0)
    if not is_ours:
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
    _check_array(path, codebook)
    (gains,) = read_calibration(path, None, codebook.array.elements, settled_only=own_beams)
    order = None if _is_written_by_calibrate(path) else element_order
    return gains[element_numbers(codebook.array.shape, order)]


def _check_array(path: FilePath, codebook: Codebook) -> None:
    setup = BeamSetup.of(codebook.beams, codebook, 1, None)
    for record in calibration_records(path):
        check_record(record, setup, f"The calibration {path}")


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
        """Whether the first gains fit all stations together clearly better than the second."""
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


def read_calibration(
    path: FilePath, stations: Sequence[str] | None, elements: int, settled_only: bool = False
) -> np.ndarray:
    """The complex gains (stations, elements) in a file, in the order of its elements' numbers.

    A table without the column `station` applies to every station. With `stations` None, as for a
    live radio, the table must describe one array. `calibrate` writes "no" in the column `settled`
    if the gains hold only for the beams that it fitted. `settled_only` sets such gains to 1.
    """
    table = _calibration_table(path)
    values = np.zeros((table.rows, 3))
    for name, place in {"element": 0, "gain_db": 1, "phase_rad": 2, "phase_deg": 2}.items():
        if (column := table.column(name)) is not None:
            scale = 180 / np.pi if name == "phase_rad" else 1
            values[:, place] = scale * table.numbers([column])[:, 0]
    names, wanted = _text_of(table, "station"), [""] * len(stations or [""])
    if "station" in table.names:
        wanted = _names_in_table(table, list(dict.fromkeys(names)), stations)
    labels = {name: f"{name} in {path}" if name else str(path) for name in wanted}
    gains = np.array(
        [_array_gains(values[names == name], elements, labels[name]) for name in wanted]
    )
    unsettled = np.isin(wanted, names[_text_of(table, "settled") == "no"])
    if settled_only and unsettled.any():
        gains[unsettled] = 1
        _logger.warning(
            "%s holds only for the beams that it was fitted on, and here policies form others, so "
            "%d of its arrays are taken as ideal. Calibrate with pseudo-random beams too.",
            *(path, unsettled.sum()),
        )
    return gains


def calibration_records(path: FilePath) -> list[TrainingRecord]:
    """For each station that `calibrate` fitted, the record of the array and the links it used."""
    table = _calibration_table(path)
    names, pieces, records = _text_of(table, "station"), _text_of(table, "learned_from"), []
    in_order = np.argsort(table.numbers([table.names.index("element")])[:, 0], kind="stable")
    for name in dict.fromkeys(names[pieces != ""]):
        with reading(f"The column learned_from of {path}"):
            packed = base64.b32decode("".join(pieces[in_order][names[in_order] == name]))
            text = zlib.decompressobj().decompress(packed, MAX_TEXT_BYTES).decode()
        records.append(TrainingRecord.from_json(text, path))
    return records


def write_calibration(
    path: Path,
    gains: Mapping[str, np.ndarray],
    records: Mapping[str, TrainingRecord] | None = None,
    unsettled: Collection[str] = (),
) -> None:
    """Write each station's complex gains (elements,) as a CSV, with any training `records`.

    A station's record is compressed and spread over its rows of the column `learned_from`, so that
    the file stays a plain table whose cells fit a spreadsheet.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_HEADER.split(",") + (["settled", "learned_from"] if records else []))
    for station, own in gains.items():
        with np.errstate(divide="ignore"):
            gains_db, phases_deg = 20 * np.log10(abs(own)), np.angle(own, deg=True)
        record = records[station].to_json() if records else ""
        packed = base64.b32encode(zlib.compress(record.encode())).decode()
        cuts = np.linspace(0, len(packed), len(own) + 1).astype(int)
        for element in range(len(own)):
            row = [
                spreadsheet_text(station),
                element,
                f"{gains_db[element]:.3f}",
                f"{phases_deg[element]:.2f}",
            ]
            origin = [
                "no" if station in unsettled else "yes",
                packed[cuts[element] : cuts[element + 1]],
            ]
            writer.writerow(row + origin if records else row)
    write_text(path, text.getvalue())


def is_calibration(path: Path) -> bool:
    """Return True if a file is a calibration, and otherwise raise an error that says why not."""
    return bool(_calibration_table(path))


def _calibration_table(path: FilePath) -> Table:
    file = File.on_disk(Path(path).expanduser())
    wanted = (
        f"a CSV with the columns {_HEADER}. The station, and the gain or the phase, may be absent"
    )
    if file.suffix in ARRAY_SUFFIXES:
        raise BeamcliError(f"{file} is an array file, and a calibration is {wanted}.")
    table = read_table(file)
    has_gains, has_phases = (
        "gain_db" in table.names,
        bool({"phase_deg", "phase_rad"} & {*table.names}),
    )
    # A missing gain or phase counts as 0, unless an unknown numeric column might be holding it.
    known = {"", "station", "element", "gain_db", "phase_deg", "phase_rad"}
    unknown = any(
        table.is_numeric(column) for column, name in enumerate(table.names) if name not in known
    )
    if "element" not in table.names or has_gains + has_phases < 1 + unknown:
        raise BeamcliError(f"{file} is no calibration, which is {wanted}.")
    return table


def _is_written_by_calibrate(path: FilePath) -> bool:
    """Whether a file looks written by `calibrate`, which always numbers elements along the rows."""
    return bool(_WRITTEN_BY_CALIBRATE.match(read_text(File.on_disk(Path(path).expanduser()))))


def _text_of(table: Table, name: str) -> np.ndarray:
    """The text (rows,) in a column, or empty texts if the table has no such column."""
    column = table.column(name)
    return np.full(table.rows, "") if column is None else table.text([column])[:, 0]


def _names_in_table(table: Table, held: list[str], stations: Sequence[str] | None) -> list[str]:
    """Each wanted station's name as the table spells it. A missing station is refused."""
    if stations is None:
        if len(held) > 1:
            raise BeamcliError(
                f"{table.file} calibrates {', '.join(held)}, and a radio has one array. "
                "Keep only that station's rows."
            )
        return held
    names = [name if name in held else spreadsheet_text(name) for name in stations]
    for station, name in zip(stations, names, strict=True):
        if name not in held:
            raise BeamcliError(
                f"{table.file} calibrates {', '.join(held)}, but not {station}. Add its rows, "
                "or delete the column `station` if one array serves all stations."
            )
    return names


def _array_gains(rows: np.ndarray, elements: int, label: str) -> np.ndarray:
    """One array's gains (elements,), from rows of (element, gain_db, phase_deg) in any order."""
    numbers, gain_db, phase_deg = rows[np.argsort(rows[:, 0])].T
    if len(numbers) != elements:
        raise BeamcliError(f"{label} has {len(numbers)} elements, and the array has {elements}.")
    if not any(np.array_equal(numbers, first + np.arange(elements)) for first in (0, 1)):
        raise BeamcliError(f"{label} must list each element from 0 to {elements - 1} once.")
    dead = np.isneginf(gain_db)
    faulty = ~(dead | ((gain_db <= _MOST_GAIN_DB) & np.isfinite(phase_deg)))
    if faulty.any():
        raise BeamcliError(
            f"{label}: element {numbers[faulty][0]:g} needs a phase, and a gain of at most "
            f"{_MOST_GAIN_DB:g} dB. A dead element has the gain -inf."
        )
    if gain_db.max() < -_MOST_GAIN_DB:
        raise BeamcliError(f"{label} has no live element. Gains are relative to an ideal element.")
    return _complex_gains(gain_db, np.where(dead, 0, phase_deg))


def _complex_gains(gain_db: np.ndarray, phase_deg: np.ndarray) -> np.ndarray:
    return 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
