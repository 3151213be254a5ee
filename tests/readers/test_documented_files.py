"""The examples in the manual's pages on data are read as those pages say."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache
from beamcli.dataset.calibration_file import CalibrationFile
from beamcli.radio.array import AntennaArray
from beamcli.readers.beam_files import read_patterns, read_weights
from beamcli.settings.preparing import PrepareSettings
from tests.readers.reading import prepared
from tests.user_policies import examples


def tables(page):
    for index, text in enumerate(examples(page, "csv")):
        (path := Path(f"{index}.csv")).write_text(text)
        yield path


def test_sweeps_and_logs(cli, uncompiled):
    log, sweeps = tables("guides/measurements.md")
    assert prepared(sweeps, unit="dbm").position_m[:, 0].tolist() == [0, 0.5]
    assert prepared(log.rename("log.csv")).rewards_dbm.argmax(axis=1).tolist() == [1, 2]
    for command in examples("guides/measurements.md", "sh")[0].splitlines():
        printed = cli(*command.split()[1:])
    assert "ucb" in printed.out


def test_a_chambers_calibration():
    (path,) = tables("guides/calibration.md")
    assert np.angle(CalibrationFile(path).gains(["BS1"], 2), deg=True).round().tolist() == [[0, 35]]


@pytest.mark.parametrize("page", ["guides/channels.md", "reference/radio.md"])
def test_the_opening_command(cli, page):
    words = examples(page, "sh")[0].split()[1:]
    assert "Kept" in cli(*words, "--bs", "BS3" if "radio" in page else "BS1").err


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
