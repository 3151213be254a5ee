"""The file of a calibration: a CSV with a row for each element of each station's array.

A row states the element's error, so the channel that the element receives is multiplied by
10^(gain_db / 20) exp(j phase_deg). `calibrate` adds two columns. `settled` is "no" if the gains
hold only for the beams that were measured. `learned_from` holds the station's `TrainingRecord`,
compressed and spread over its rows, so that the file stays a table whose cells fit a spreadsheet.
"""

import base64
import csv
import io
import logging
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from beamcli.dataset.codebooks import complex_gains
from beamcli.errors import BeamcliError
from beamcli.files import spreadsheet_text, write_text
from beamcli.limits import MAX_TEXT_BYTES
from beamcli.provenance.training_record import TrainingRecord
from beamcli.readers.arrays import ARRAY_SUFFIXES
from beamcli.readers.files import File, reading
from beamcli.readers.tables import read_table, read_text

_HEADER = "station,element,gain_db,phase_deg"
# `calibrate` adds the column `settled`. Its earlier releases are known by their numbers' decimals.
_WRITTEN_BY_CALIBRATE = rf"{_HEADER}(,settled|\n.*,0,-?(\d+\.\d{{3}}|inf),-?\d+\.\d\d\n)"
_MOST_GAIN_DB = 60.0

_logger = logging.getLogger("beamcli")


class CalibrationFile:
    """A calibration that has been read. A file of any other kind is refused.

    is_ours: whether `calibrate` wrote it, and so numbered a panel's elements along the rows.
    for_any_beam: whether all its gains are meant to hold for beams that were not measured too.
        Earlier releases of `calibrate` did not record that, so their files do not claim it.
    """

    def __init__(self, path: PathLike[str] | str) -> None:
        self.file = file = File(Path(path).expanduser())
        wanted = f"a CSV with the columns {_HEADER}. It may lack the station, and gain or phase"
        if file.suffix in ARRAY_SUFFIXES:
            raise BeamcliError(f"{file} is an array file, and a calibration is {wanted}.")
        self._table = table = read_table(file)
        has_gains = "gain_db" in table.names
        has_phases = "phase_deg" in table.names or "phase_rad" in table.names
        # A missing gain or phase counts as 0, unless an unknown numeric column might be holding it.
        known = {"", "phase_rad", *_HEADER.split(",")}
        unknown = [column for column, name in enumerate(table.names) if name not in known]
        needed = all if any(map(table.is_numeric, unknown)) else any
        if "element" not in table.names or not needed([has_gains, has_phases]):
            raise BeamcliError(f"{file} is no calibration, which is {wanted}.")
        self.is_ours = bool(re.match(_WRITTEN_BY_CALIBRATE, read_text(file)))
        self._stations, self._settled = self._text("station"), self._text("settled")
        self.for_any_beam = not self.is_ours or (self._settled == "yes").all()

    def gains(
        self, stations: Sequence[str] | None, elements: int, settled_only: bool = False
    ) -> np.ndarray:
        """The complex gains (stations, elements), in the order of the elements' numbers.

        A table without the column `station` applies to every station. With `stations` None, as for
        a live radio, the table must describe one array. `settled_only` sets unsettled gains to 1.
        """
        names = self._spelt(stations)
        gains = np.array([self._array_gains(name, elements) for name in names])
        unsettled = np.isin(names, self._stations[self._settled == "no"])
        if settled_only and any(unsettled):
            gains[unsettled] = 1
            _logger.warning(
                f"{self.file} holds only for the beams that it was fitted on, and here policies "
                f"form others, so {sum(unsettled)} of its arrays are taken as ideal. Calibrate "
                "with pseudo-random beams too."
            )
        return gains

    def records(self) -> list[TrainingRecord]:
        """For each station that `calibrate` fitted, the record of its beams and links."""
        pieces, records = self._text("learned_from"), []
        for name in dict.fromkeys(self._stations[pieces != ""]):
            with reading(f"The column learned_from of {self.file}"):
                packed = base64.b32decode("".join(pieces[self._rows_of(name)]))
                text = zlib.decompressobj().decompress(packed, MAX_TEXT_BYTES).decode()
            records.append(TrainingRecord.from_json(text, self.file))
        return records

    def _text(self, name: str) -> np.ndarray:
        """The text (rows,) in a column, or empty texts if the table has no such column."""
        column = self._table.column(name)
        return np.full(self._table.rows, "") if column is None else self._table.text([column])[:, 0]

    def _numbers(self, name: str) -> np.ndarray:
        """The numbers (rows,) in a column, or zeros if the table has no such column."""
        column = self._table.column(name)
        return np.zeros(self._table.rows) if column is None else self._table.numbers([column])[:, 0]

    def _rows_of(self, station: str) -> np.ndarray:
        """A station's rows, in the order of their elements."""
        rows = np.argsort(self._numbers("element"), kind="stable")
        return rows[self._stations[rows] == station]

    def _spelt(self, stations: Sequence[str] | None) -> list[str]:
        """Each wanted station's name as the table spells it. A missing station is refused."""
        held = list(dict.fromkeys(self._stations))
        opening = f"{self.file} calibrates {', '.join(held)}"
        if stations is None and len(held) > 1:
            raise BeamcliError(f"{opening}, and a radio has one array. Keep only its rows.")
        if stations is None:
            return held
        if "station" not in self._table.names:
            return held * len(stations)
        names = [name if name in held else spreadsheet_text(name) for name in stations]
        for station, name in zip(stations, names, strict=True):
            if name not in held:
                raise BeamcliError(
                    f"{opening}, but not {station}. Add its rows, or delete the column `station` "
                    "if one array serves all stations."
                )
        return names

    def _array_gains(self, station: str, elements: int) -> np.ndarray:
        rows, label = self._rows_of(station), f"{station} in {self.file}" if station else self.file
        numbers, gain_db, phase_deg = (self._numbers(name)[rows] for name in _HEADER.split(",")[1:])
        if "phase_deg" not in self._table.names:
            phase_deg = np.degrees(self._numbers("phase_rad")[rows])
        if len(rows) != elements:
            raise BeamcliError(f"{label} has {len(rows)} elements, and the array has {elements}.")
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
            raise BeamcliError(f"{label} has no live element. Gains are relative to an ideal one.")
        return complex_gains(gain_db, np.where(dead, 0, phase_deg))


def write_calibration(
    path: Path,
    gains: Mapping[str, np.ndarray],
    records: Mapping[str, TrainingRecord] | None = None,
    unsettled: Collection[str] = (),
) -> None:
    """Write each station's complex gains (elements,), with any `records` of what they came from."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_HEADER.split(",") + (["settled", "learned_from"] if records else []))
    for station, own in gains.items():
        with np.errstate(divide="ignore"):
            gains_db, phases_deg = 20 * np.log10(abs(own)), np.angle(own, deg=True)
        record = records[station].to_json() if records else ""
        packed = base64.b32encode(zlib.compress(record.encode())).decode()
        name, settled = spreadsheet_text(station), "no" if station in unsettled else "yes"
        for element, piece in enumerate(np.array_split(list(packed), len(own))):
            row = [name, element, f"{gains_db[element]:.3f}", f"{phases_deg[element]:.2f}"]
            writer.writerow([*row, settled, "".join(piece)] if records else row)
    write_text(path, text.getvalue())
