"""Files of predicted beams: writing one, and reading one for the links that a run scores."""

import logging
import math
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.dataset.links import evenly
from beamcli.errors import BeamcliError
from beamcli.files import check_output, replacing, spreadsheet_text
from beamcli.readers.files import File
from beamcli.readers.tables import Table, read_table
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
    check_output(path, "a file of predictions", _holds_predictions)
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


def _holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8") as stream:
        return bool(re.fullmatch(r"bs,user(,repeat)?(,beam(_\d+)?)+\s*", stream.readline(10_000)))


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
    rows = _Rows(read_table(File.on_disk(Path(file).expanduser())), benchmark)
    beams = rows.beams(first_beam=int(count_from or 0))
    scored = rows.cached_links[benchmark.rows]
    found = rows.of_links(scored)
    if not count_from and beams.min() > 0:
        _check_counting(file, benchmark, beams[found[:, 0], 0])
    order = np.argsort(scored)
    return scored[order], beams[found[order]].astype(np.int16)


class _Rows:
    """The rows of a file of predictions. A link is numbered user * stations + station."""

    def __init__(self, table: Table, benchmark: Benchmark) -> None:
        self._table, self._benchmark, cache = table, benchmark, benchmark.cache
        self._names = cache.summary.stations
        bs, user, repeat = (table.column(name) for name in ("bs", "user", "repeat"))
        if bs is None or user is None:
            raise table.lacks("the columns bs and user, as `beamcli export` writes them.")
        users, stations = cache.column("user").astype(np.int64), cache.column("station")
        self.cached_links = users * len(self._names) + stations
        self._links = self._whole_numbers([user])[:, 0] * len(self._names) + self._stations(bs)
        self._repeats = None if repeat is None else self._whole_numbers([repeat])[:, 0]
        for row in np.flatnonzero(~np.isin(self._links, self.cached_links))[:1]:
            raise self._refusal(row, f"{cache.path} has no link of {self._named(self._links[row])}")

    def beams(self, first_beam: int) -> np.ndarray:
        """The predicted beams (rows, ranks), best first and counted from 0."""
        table, count = self._table, self._benchmark.task.arms
        ranks = [name for name in table.names if re.fullmatch(r"beam(_?\d+)?", name)]
        numbers = [name.removeprefix("beam").lstrip("_") for name in ranks]
        wanted = [""] if numbers == [""] else [str(rank + 1) for rank in range(len(ranks))]
        if not ranks or sorted(numbers) != sorted(wanted):
            raise table.lacks("one column beam, or else a ranking beam_1, beam_2 and so on.")
        columns = [table.names.index(ranks[numbers.index(number)]) for number in wanted]
        beams = self._whole_numbers(columns) - first_beam
        for row, rank in np.argwhere((beams < 0) | (beams >= count))[:1]:
            one_past = not first_beam and beams.max() == count and beams.min() > 0
            raise self._refusal(
                row,
                f"beam {beams[row, rank] + first_beam} does not exist, as the beams are "
                f"{first_beam} to {count - 1 + first_beam}"
                + (". If the file counts from 1, add count_from=1" if one_past else ""),
            )
        for row in np.flatnonzero((np.diff(np.sort(beams, axis=1)) == 0).any(axis=1))[:1]:
            raise self._refusal(row, "the ranking holds a beam twice")
        return beams

    def of_links(self, links: np.ndarray) -> np.ndarray:
        """Return each episode's row as (links, repeats), or (links, 1) if no repeats are given."""
        repeats = 1 if self._repeats is None else self._benchmark.settings.repeats
        of_rows = np.zeros_like(self._links) if self._repeats is None else self._repeats
        most = max(repeats, int(of_rows.max()) + 1)
        order = np.lexsort((of_rows, self._links))
        episodes = (self._links * most + of_rows)[order]
        for row in order[1:][np.diff(episodes) == 0][:1]:
            hint = ". To predict each repeat, add the column repeat" * (self._repeats is None)
            raise self._refusal(row, f"{self._named(self._links[row])} is predicted again{hint}")
        wanted = links[:, None] * most + np.arange(repeats)
        places = np.searchsorted(episodes, wanted).clip(max=len(episodes) - 1)
        missing = np.argwhere(episodes[places] != wanted)
        for link, repeat in missing[:1]:
            which = "" if self._repeats is None else f", repeat {repeat}"
            raise BeamcliError(
                f"{self._table.file} has no prediction for {self._named(links[link])}{which} "
                f"({len(missing):,} of {wanted.size:,} are missing). Give `run` the same --data, "
                "--limit, --seed and --repeats as `export`."
            )
        return order[places]

    def _stations(self, column: int) -> np.ndarray:
        """Each row's index into the cache's stations."""
        known = {spreadsheet_text(name): index for index, name in enumerate(self._names)}
        known |= {name: index for index, name in enumerate(self._names)}
        labels = self._table.text([column])[:, 0]
        stations = np.array([known.get(label, -1) for label in labels])
        for row in np.flatnonzero(stations < 0)[:1]:
            cause = f"there is no station '{labels[row]}'. They are {', '.join(self._names[:20])}"
            raise self._refusal(row, cause)
        return stations

    def _whole_numbers(self, columns: list[int]) -> np.ndarray:
        values = self._table.numbers(columns)
        valid = (values == np.floor(values)) & (values >= 0) & (values < 2**32)
        for row, place in np.argwhere(~valid)[:1]:
            name, value = self._table.names[columns[place]], values[row, place]
            raise self._refusal(row, f"{name} must be a whole number of 0 or more, not {value:g}")
        return values.astype(np.int64)

    def _named(self, link: int) -> str:
        user, station = divmod(int(link), len(self._names))
        return f"{self._names[station]}, user {user}"

    def _refusal(self, row: int, cause: str) -> BeamcliError:
        return BeamcliError(f"{self._table.place(row)}: {cause}.")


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
