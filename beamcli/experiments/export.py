"""Exports a cache for supervised learning, with a policy's inputs and the true RSRP as labels."""

import logging
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.cores import progress
from beamcli.dataset.cache import open_cache
from beamcli.dataset.locations import latest_cache
from beamcli.declarations import with_settings
from beamcli.errors import BeamcliError, unknown
from beamcli.experiments.data_set_files import Arrays, file_format
from beamcli.files import check_output, replacing
from beamcli.settings.exporting import EXPORT_SETTINGS
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.first_round import first_round

# The most labels that are in memory at once, unless one link has more.
_LABELS_AT_ONCE = 2**21

_logger = logging.getLogger(__name__)


@with_settings(RunSettings, only=EXPORT_SETTINGS)
def export(data: Any = None, out: PathLike[str] | str = "data_set.npz", **settings: Any) -> Path:
    """Write a data set with a row for each episode of the probe task, and return its path.

    data: a cache, by its path or as `prepare` returned it. By default, the one prepared last.
    out: a file that ends in .npz (NumPy), .mat (MATLAB) or .csv (pandas).

    The readings and positions are exactly those that `run` gives a policy with the same settings.
    Set B is `even` unless another is given. Beams and users are counted from 0. The arrays are:

        bs, user, repeat        (episodes,)
        set_b                   (probes,), the beams that were read
        readings_dbm, detected  (episodes, probes)
        position_m              (episodes, 3) as reported, or (episodes, 0) if none is
        rewards_dbm             (episodes, beams), the true RSRP of Set A
        best_beam               (episodes,)

    Example:

        train = numpy.load(beamcli.export("train.h5", "train.npz", set_b="even", horizon=8))
        model.fit(train["readings_dbm"], train["best_beam"])
    """
    path = Path(out).expanduser()
    written_as = file_format(path)
    check_output(path, "an exported data set", written_as.is_ours)
    if others := settings.keys() - set(EXPORT_SETTINGS):
        raise unknown("setting of export", min(others), EXPORT_SETTINGS)
    if settings.setdefault("task", "probe") != "probe":
        raise BeamcliError("export supports only --task probe.")
    if settings.get("set_b") is None and str(settings.get("horizon")).strip() != "0":
        settings |= {"set_b": "even"}
    if settings.get("impairment") == "none":
        del settings["impairment"]
    with open_cache(data or latest_cache()) as cache:
        benchmark = Benchmark(cache, RunSettings.of(settings))
        episodes = len(benchmark.rows) * benchmark.settings.repeats
        set_b = np.array(benchmark.problem().set_b, np.int64)
        with replacing(path) as temporary:
            written_as.write(temporary, episodes, set_b, _parts(benchmark))
        _logger.info(
            f"Wrote {path}: {episodes:,} episodes of {cache.path}, each with {len(set_b)} readings "
            f"and the true RSRP of {cache.summary.beams} beams."
        )
    return path


def _parts(benchmark: Benchmark) -> Iterator[Arrays]:
    """Yield the data set's arrays, which have a row for each episode, a few links at a time."""
    cache, names = benchmark.cache, np.array(benchmark.cache.summary.stations)
    size = max(1, _LABELS_AT_ONCE // (cache.summary.beams * benchmark.settings.repeats))
    for group in progress(benchmark.groups(), "Exporting"):
        for rows in np.split(group, range(size, len(group), size)):
            seen = first_round(benchmark, rows)
            rewards_dbm = cache.read("rewards_dbm", rows)[seen.links]
            yield {
                "bs": names[cache.read("station", rows)[seen.links]],
                "user": cache.read("user", rows)[seen.links].astype(np.int64),
                "repeat": seen.repeats.astype(np.int64),
                "readings_dbm": seen.readings_dbm,
                "detected": seen.detected,
                "position_m": seen.position_m,
                "rewards_dbm": rewards_dbm + seen.shifts_db[:, None].astype(np.float32),
                "best_beam": rewards_dbm.argmax(axis=1),
            }
