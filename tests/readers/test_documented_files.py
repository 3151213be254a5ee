"""The examples in the manual's pages on data are read as those pages say."""

from pathlib import Path

import pytest

from beamcli import open_cache
from beamcli.radio.array import AntennaArray
from beamcli.readers.beam_files import read_patterns, read_weights
from beamcli.settings.preparing import PrepareSettings
from tests.readers.reading import prepared
from tests.user_policies import examples


def tables(page):
    for index, text in enumerate(examples(page, "csv")):
        (path := Path(f"{index}.csv")).write_text(text)
        yield path


def test_sweeps_and_logs():
    sweeps, log = (prepared(path, unit="dbm") for path in tables("guides/measurements.md"))
    assert (sweeps.rewards_dbm.shape, sweeps.position_m[1, 0]) == ((2, 3), 0.5)
    assert (log.summary.detect_dbm, log.rewards_dbm[0, 2]) == (-73, -83)


def test_patterns_and_weights():
    patterns, weights = tables("reference/radio.md")
    assert read_patterns(patterns).gains_db.argmax(axis=0).tolist() == [0, 2]
    assert read_weights(weights, AntennaArray((4, 1)), PrepareSettings())[1, 1] == 0.5j


def test_channels_from_python():
    names = {}
    exec(examples("guides/channels.md", "python")[0], names)
    assert (names["prepared"].path.name, names["prepared"].summary.links) == ("rayleigh.h5", 100)


@pytest.mark.slow
@pytest.mark.parametrize(("number", "name"), [(1, "canyon"), (2, "umi")])
def test_channels_from_sionna(number, name):
    pytest.importorskip("sionna")
    exec(examples("guides/channels.md")[number], {})
    with open_cache(f"cache/{name}.h5") as cache:
        assert cache.summary.links > 30
