"""What each released format version stored still opens, whole."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache, run, write_report
from beamcli.dataset.cache import CACHE_VERSION
from beamcli.radio.channel import rewards_dbm
from beamcli.results.manifest import RUN_VERSION
from tests.playing import read_csv

FOLDERS = sorted(Path(__file__).parent.glob("formats/v*"))


def test_every_format_before_the_present_one_has_its_files():
    earlier = {f"v{version}" for version in range(1, max(CACHE_VERSION, RUN_VERSION))}
    assert earlier <= {folder.name for folder in FOLDERS}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_cache_opens_and_plays(folder):
    with open_cache(folder / "cache.h5") as cache:
        rebuilt_dbm = rewards_dbm(cache.paths(np.arange(10)), cache.codebook)
        np.testing.assert_allclose(cache.column("rewards_dbm"), rebuilt_dbm, atol=1e-3)
    (stored,) = run(data=folder / "cache.h5", algo="random")
    places = [
        [list(row.values())[:4] for row in read_csv(path)]
        for path in (stored.table_path, folder / "run/regret.csv")
    ]
    assert places[0] == places[1]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_run_reports_as_it_did(folder, monkeypatch):
    monkeypatch.setattr("beamcli.report.figures.gallery.figures_of", lambda _: ())
    write_report(folder / "run")
    for now, then in zip(
        read_csv(Path("report/summary.csv")), read_csv(folder / "summary.csv"), strict=True
    ):
        # Intervals may change with NumPy's random numbers.
        filled = [name for name in then if then[name] and name != "run"]
        kept = [name for name in filled if not name.endswith(("_low", "_high"))]
        assert [now[name] for name in kept] == [then[name] for name in kept]
