"""Files of predicted beams: writing one, and reading one for the links that a run scores."""

import logging
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.dataset.links import evenly
from beamcli.errors import BeamcliError
from beamcli.files import check_output, replacing, spreadsheet_text
from beamcli.readers.files import File
from beamcli.readers.tables import read_table
from beamcli.simulator.benchmark import Benchmark

# The ranks written for each episode. More would matter only for a round of more probes than this.
_RANKS_WRITTEN = 16
# How many links are used to judge whether a file numbers its beams from 0 or from 1.
_CHECKED_LINKS = 4096

_logger = logging.getLogger(__name__)


def write_predictions(
    out: PathLike[str] | str, data_set: Mapping[str, Any], predicted: Any
) -> Path:
    """Write a model's output as the file that `predictions:file=` reads, and return its path.

    data_set: the exported arrays of the episodes, as NumPy, SciPy or pandas loaded them.
    predicted: a beam for each episode, of shape (episodes,); or the highest-ranked beams, of shape
        (episodes, ranks); or a score for every beam, of shape (episodes, beams), of which the 16
        highest are kept.

    Example:

        test = numpy.load(beamcli.export("test.h5", "test.npz", set_b="even", horizon=8))
        beamcli.write_predictions("mine.csv", test, model.predict(test["readings_dbm"]))
    """
    import pandas as pd

    path = Path(out).expanduser()
    check_output(path, "a file of predictions", _our_header)
    if isinstance(data_set, str | PathLike):
        raise BeamcliError(f"Give write_predictions the arrays, as in numpy.load('{data_set}').")
    table = pd.DataFrame({name: np.ravel(data_set[name]) for name in ("bs", "user", "repeat")})
    table["bs"] = table["bs"].astype("category").map(spreadsheet_text)
    # A data set from a CSV file has a column rewards_dbm_K for each beam K.
    labels = [name for name in data_set if name.startswith("rewards_dbm_")]
    ranking = _ranking(predicted, len(table), len(labels) or np.shape(data_set["rewards_dbm"])[1])
    names = [f"beam_{rank + 1}" for rank in range(ranking.shape[1])]
    table[["beam"] if len(names) == 1 else names] = ranking
    with replacing(path) as temporary:
        table.to_csv(temporary, index=False)
    return path


def _ranking(predicted: Any, episodes: int, beams: int) -> np.ndarray:
    """Convert a model's output to beam numbers of shape (episodes, ranks), best first.

    An array with `beams` columns is taken as a score for each beam, and any other as beam numbers.
    """
    values = np.asarray(predicted)
    if values.ndim not in (1, 2) or len(values) != episodes or values.dtype.kind not in "iuf":
        raise BeamcliError(
            f"The data set has {episodes:,} episodes, so the predictions must be numbers with that "
            f"many rows. These are {values.dtype} of shape {values.shape}."
        )
    values = values.reshape(episodes, -1)
    if values.shape[1] != beams:
        if not np.isin(values, np.arange(beams)).all():
            raise BeamcliError(
                f"Predictions are beams from 0 to {beams - 1}, or else a score for each of the "
                f"{beams} beams, and these have {values.shape[1]} columns. A classifier has no "
                "score for a beam that was never the best in its training set: give such beams 0."
            )
        return values.astype(int)
    if np.isnan(values).any():
        raise BeamcliError("The scores hold NaN.")
    if (np.diff(np.sort(values)) == 1).all():
        raise BeamcliError(
            f"Each row is an order of the {beams} beams, which could be a ranking or scores. Give "
            "only the first columns of a ranking, or divide scores by 2."
        )
    return np.argsort(-values.astype(float), axis=1, kind="stable")[:, :_RANKS_WRITTEN]


def _our_header(path: Path) -> list[str]:
    """Return the file's column names if they are as `write_predictions` writes them, or else []."""
    with path.open(encoding="utf-8") as stream:
        line = stream.readline(10_000).strip()
    return line.split(",") if re.fullmatch(r"bs,user(,repeat)?(,beam(_\d+)?)+", line) else []


def read_predictions(
    benchmark: Benchmark, file: str, count_from: str
) -> tuple[np.ndarray, np.ndarray]:
    """Read a file of predictions, and return (links, rankings) for the benchmark's links.

    `links` is sorted, and numbers each link as user * stations + station. `rankings` has the shape
    (links, repeats or 1, ranks), and holds beams counted from 0, best first. Rows for other links
    of the cache, or for further repeats, are ignored.
    """
    if not file:
        raise BeamcliError("predictions needs a file, as in --algo predictions:file=mine.csv.")
    cache, path = benchmark.cache, Path(file).expanduser()
    stations = cache.summary.stations
    cached = cache.column("user").astype(np.int64) * len(stations) + cache.column("station")
    rows = _Rows(path, stations)
    if (row := _first(~np.isin(rows.links, cached))) is not None:
        raise _refusal(path, row, f"{cache.path} has no link of {rows.named(rows.links[row])}")
    beams = rows.beams(benchmark.task.arms, first_beam=int(count_from or 0))
    scored = cached[benchmark.rows]
    found = rows.of_episodes(scored, benchmark.settings.repeats)
    if not count_from and beams.min() > 0:
        _check_counting(file, benchmark, beams[found[:, 0], 0])
    order = np.argsort(scored)
    return scored[order], beams[found[order]].astype(np.int16)


class _Rows:
    """The rows of a file of predictions. `links` has user * stations + station for each row."""

    def __init__(self, path: Path, stations: Sequence[str]) -> None:
        self._path, self._stations = path, stations
        self._columns = _plain_columns(path, stations) or _table_columns(path, stations)
        self.links = self._columns["user"] * len(stations) + self._columns["bs"]

    def beams(self, count: int, first_beam: int) -> np.ndarray:
        """Return the predicted beams (rows, ranks), best first and counted from 0."""
        ranks = [self._columns[name] for name in _rank_names(list(self._columns))]
        beams = np.column_stack(ranks) - first_beam
        is_invalid = (beams < 0) | (beams >= count)
        if (row := _first(is_invalid.any(axis=1))) is not None:
            cause = (
                f"beam {beams[row][is_invalid[row]][0] + first_beam} does not exist, as the beams "
                f"are {first_beam} to {count - 1 + first_beam}"
            )
            if not first_beam and beams.max() == count and beams.min() > 0:
                cause += ". If the file counts from 1, add count_from=1"
            raise _refusal(self._path, row, cause)
        if len(ranks) > 1 and (row := _first((np.diff(np.sort(beams)) == 0).any(1))) is not None:
            raise _refusal(self._path, row, "the ranking holds a beam twice")
        return beams

    def of_episodes(self, links: np.ndarray, repeats: int) -> np.ndarray:
        """Return each episode's row as (links, repeats), or (links, 1) if no repeats are given."""
        has_repeats = "repeat" in self._columns
        repeats = repeats if has_repeats else 1
        row_repeats = self._columns.get("repeat", np.zeros_like(self.links))
        stride = max(repeats, int(row_repeats.max()) + 1)
        episodes = self.links * stride + row_repeats
        order = np.argsort(episodes, kind="stable")
        episodes = episodes[order]
        if (place := _first(np.diff(episodes) == 0)) is not None:
            row = order[place + 1]
            cause = f"{self.named(self.links[row])} is predicted again"
            hint = "" if has_repeats else ". To predict each repeat, add the column repeat"
            raise _refusal(self._path, row, cause + hint)
        wanted = links[:, None] * stride + np.arange(repeats)
        places = np.searchsorted(episodes, wanted).clip(max=len(episodes) - 1)
        if len(missing := np.argwhere(episodes[places] != wanted)):
            link, repeat = missing[0]
            which = f", repeat {repeat}" if has_repeats else ""
            raise BeamcliError(
                f"{self._path} has no prediction for {self.named(links[link])}{which} "
                f"({len(missing):,} of {wanted.size:,} are missing). Give `run` the same --data, "
                "--limit, --seed and --repeats as `export`."
            )
        return order[places]

    def named(self, link: int) -> str:
        user, station = divmod(int(link), len(self._stations))
        return f"{self._stations[station]}, user {user}"


def _plain_columns(path: Path, stations: Sequence[str]) -> dict[str, np.ndarray] | None:
    """Return what `_table_columns` would for a file in exactly our own form, and otherwise None.

    NumPy reads a million such rows in 0.2 s, where the reader of any table takes 1.1 s.
    """
    with suppress(OSError, ValueError, Warning), warnings.catch_warnings(action="error"):
        if _rank_names(names := _our_header(path)):
            # The field is longer than any name, so that no other label is cut down to a name.
            kinds = [("bs", f"U{max(map(len, stations)) + 2}")]
            kinds += [(name, "uint32") for name in names[1:]]
            table = np.loadtxt(
                path, kinds, comments=None, delimiter=",", skiprows=1, ndmin=1, encoding="utf-8"
            )
            columns = {name: table[name].astype(np.int64) for name in names[1:]}
            columns["bs"] = _station_numbers(table["bs"], stations)
            if columns["bs"].min() >= 0:
                return columns
    return None


def _table_columns(path: Path, stations: Sequence[str]) -> dict[str, np.ndarray]:
    """Read the columns bs, user, any repeat and the ranks as whole numbers, by their names."""
    table = read_table(File(path))
    if (bs := table.column("bs")) is None or table.column("user") is None:
        raise table.lacks("the columns bs and user, as `beamcli export` writes them.")
    if not (ranks := _rank_names(table.names)):
        raise table.lacks("one column beam, or else a ranking beam_1, beam_2 and so on.")
    labels = table.text([bs])[:, 0]
    columns = {"bs": _station_numbers(labels, stations)}
    if (row := _first(columns["bs"] < 0)) is not None:
        cause = f"there is no station '{labels[row]}'. They are {', '.join(stations[:20])}"
        raise _refusal(path, row, cause)
    for name in ("user", "repeat", *ranks):
        if (column := table.column(name)) is not None:
            values = table.numbers([column])[:, 0]
            is_valid = (values == np.floor(values)) & (values >= 0) & (values < 2**32)
            if (row := _first(~is_valid)) is not None:
                cause = f"{name} must be a whole number of 0 or more, not {values[row]:g}"
                raise _refusal(path, row, cause)
            columns[name] = values.astype(np.int64)
    return columns


def _rank_names(names: list[str]) -> list[str]:
    """Return ["beam"] or ["beam_1", "beam_2", ...] from `names`, or [] if they hold neither."""
    found = [name for name in names if re.fullmatch(r"beam(_?\d+)?", name)]
    by_number = {name.removeprefix("beam").lstrip("_"): name for name in found}
    numbers = [""] if found == ["beam"] else [str(rank + 1) for rank in range(len(found))]
    return [by_number[number] for number in numbers] if {*by_number} == {*numbers} else []


def _station_numbers(labels: np.ndarray, stations: Sequence[str]) -> np.ndarray:
    """Return each label's index in `stations`, or -1. A stretch of equal labels is sought once."""
    known = {spreadsheet_text(name): index for index, name in enumerate(stations)}
    known |= {name: index for index, name in enumerate(stations)}
    is_new = np.r_[True, labels[1:] != labels[:-1]]
    numbers = np.array([known.get(label, -1) for label in labels[is_new].tolist()])
    return numbers[np.cumsum(is_new) - 1]


def _first(mask: np.ndarray) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def _refusal(path: Path, row: int, cause: str) -> BeamcliError:
    return BeamcliError(f"{read_table(File(path)).place(row)}: {cause}.")


def _check_counting(file: str, benchmark: Benchmark, beams: np.ndarray) -> None:
    """Judge whether a file that never names beam 0 counts from 1, by a sign test.

    `beams` has a prediction for each scored link. Let h0 be the number of links whose best beam is
    the predicted one, and h1 the number whose best beam is the one before it. The file is refused
    if h1 - h0 > sqrt(h1 + h0), which is one standard deviation.
    """
    sample = evenly(len(beams), _CHECKED_LINKS)
    best = benchmark.cache.read("rewards_dbm", benchmark.rows[sample]).argmax(axis=1)
    from_0, from_1 = (int((beams[sample] - first == best).sum()) for first in (0, 1))
    deviation = math.sqrt(from_0 + from_1)
    if from_1 - from_0 > deviation:
        raise BeamcliError(
            f"{file} seems to count beams from 1, as MATLAB does. Counted so, it names the best "
            f"beam on {from_1:,} of {len(sample):,} links, and counted from 0 on {from_0:,}. Add "
            "count_from=1 to the policy, or count_from=0 if the file does count from 0."
        )
    if from_0 - from_1 <= 2 * deviation:
        _logger.warning(
            "%s never names beam 0. Its beams are taken to count from 0; if they count from 1, "
            "add count_from=1.",
            file,
        )
