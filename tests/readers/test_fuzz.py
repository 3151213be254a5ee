"""Whatever a file holds, a reader gives sound values or a BeamcliError."""

from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from beamcli.dataset.prepare import Selection
from beamcli.dataset.sources import open_source
from beamcli.errors import BeamcliError
from beamcli.radio.array import AntennaArray
from beamcli.readers.beam_files import read_patterns, read_weights
from beamcli.readers.source import Arrays
from beamcli.settings.preparing import PrepareSettings
from tests.readers.reading import read_all
from tests.scenario_files import (
    random_scene,
    write_deepsense,
    write_matrices,
    write_v2,
    write_v3,
    write_v4,
    write_zip,
)

pytestmark = pytest.mark.slow
fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SCENE = random_scene(users=4, stations=1)
POWER = np.random.default_rng(0).uniform(0.01, 0.5, (4, 3))
NAMES = ["beam_0", "beam_1", "beam_0_db", "angle", "x", "y", "z", "lat", "lon", "pass", "0", "1"]
NAMES += ["bs", "sweep", "beam", "rx_beam", "rssi", "time"]
CELLS = st.one_of(
    st.floats().map(str),
    st.integers(-90, 180).map(str),
    st.sampled_from(["", "1,5", "1j", '"', "#", "1e999", "unit1_pwr_60ghz", "Total"]),
    st.text(max_size=3),
)


def check_scenario(path):
    scenario, users = read_all(path)
    for block in users.values():
        assert len(block.user) == scenario.users
        assert np.isfinite(block.position_m).all()
        assert (np.isfinite(block.paths) == ~np.isnan(block.paths.gain_db)).all()


def check_links(path, **settings):
    with open_source(path, PrepareSettings.of(settings)) as source:
        for station in source.wanted_stations:
            for columns in Selection(source).links(station, lambda users: None):
                assert all(np.isfinite(values).all() for values in columns.values())


check_sweeps = partial(check_links, unit="linear")
check_channels = partial(check_links, axes="users,antennas", beams=4)


def check_patterns(path):
    angles_deg, gains_db, _ = read_patterns(path)
    assert (np.diff(angles_deg) > 0).all()
    assert np.isfinite(gains_db).all()


def check_weights(path):
    assert np.isfinite(
        read_weights(path, AntennaArray((3, 1)), PrepareSettings(antennas="3", insist=True))
    ).all()


def write_zipped(folder):
    return write_zip(folder / "city.zip", write_v3(folder.with_name(f"{folder.name}_v3"), SCENE))


def write_npy(folder):
    np.save(folder / "values.npy", POWER)
    return folder / "values.npy"


def write_channels(folder, kind):
    return write_matrices(folder / f"channels.{kind}", H=POWER + 1j * POWER[::-1])


SOURCES = {
    "v4 npz": (partial(write_v4, scene=SCENE), check_scenario),
    "v4 npy": (partial(write_v4, scene=SCENE, extension="npy"), check_scenario),
    "v4 mat": (partial(write_v4, scene=SCENE, extension="mat"), check_scenario),
    "v3": (partial(write_v3, scene=SCENE), check_scenario),
    "v2": (partial(write_v2, scene=SCENE), check_scenario),
    "zip": (write_zipped, check_scenario),
    "deepsense": (partial(write_deepsense, power=POWER, degrees=POWER[:, :2]), check_sweeps),
    "sweeps": (write_npy, check_sweeps),
    "weights": (write_npy, check_weights),
    **{
        f"channels {kind}": (partial(write_channels, kind=kind), check_channels)
        for kind in ("npy", "npz", "mat", "7.3.mat", "h5")
    },
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
@pytest.mark.parametrize(("write", "check"), SOURCES.values(), ids=SOURCES)
def test_damaged_bytes(tmp_path, write, check):
    source = write(tmp_path)
    check(source)
    files = sorted(tmp_path.rglob("*.*"))

    @fuzz
    @given(st.sampled_from(files), st.integers(0, 2**32), st.binary(min_size=1, max_size=4))
    def damage(file, seed, patch):
        content = file.read_bytes()
        place = np.random.default_rng(seed).integers(len(content))
        file.write_bytes(content[:place] + patch + content[place + len(patch) :])
        try:
            with suppress(BeamcliError):
                check(source)
        finally:
            file.write_bytes(content)

    damage()


@st.composite
def tables(draw):
    header = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=5, unique=True))
    row = st.lists(CELLS, min_size=len(header), max_size=len(header))
    rows = [header] * draw(st.booleans()) + draw(st.lists(row, max_size=4))
    return "\n".join(map(draw(st.sampled_from(",;\t ")).join, rows))


def test_arbitrary_tables(tmp_path):
    path = tmp_path / "table.csv"

    @settings(fuzz, max_examples=3 * fuzz.max_examples)
    @given(tables())
    def read(text):
        path.write_text(text, encoding="utf-8")
        for check in (
            check_sweeps,
            partial(check_sweeps, unit="dbm"),
            check_patterns,
            check_weights,
        ):
            with suppress(BeamcliError):
                check(path)

    read()


@st.composite
def logs(draw):
    """Tables near enough to a radio's log that many are read."""
    extra = st.lists(st.sampled_from(["bs", "pass", "time", "rx_beam", "x,y"]), unique=True)
    layout = draw(st.sampled_from(["sweep,beam,rssi", "point,beam_0,beam_1", "beam_0,beam_2"]))
    header = ",".join([layout, *draw(extra)]).split(",")
    cell = st.sampled_from(["0", "1", "2", "0", "1", "2", "3", "-60", "", "-inf", "1e300"])
    rows = st.lists(st.lists(cell, min_size=len(header), max_size=len(header)), max_size=8)
    return "\n".join(map(",".join, [header, *draw(rows)]))


def test_arbitrary_logs(tmp_path):
    outcomes = Counter()

    @settings(fuzz, max_examples=3 * fuzz.max_examples)
    @given(logs())
    def read(text):
        (path := tmp_path / "log.csv").write_text(text)
        with suppress(BeamcliError):
            check_links(path, unit="dbm")
            outcomes["read"] += 1

    read()
    assert outcomes["read"] > 10


def test_arbitrary_arrays():
    outcomes = Counter()
    kinds = st.sampled_from(["f2", "f8", ">f4", "i1", "u8", "c8", "c16", "?", "U1"])
    axes = ["users,antennas", "beams,users", "users,subcarriers,antennas", "stations,users,beams"]
    axes += ["users,antennas,real_imag", "user_antennas,antennas,users", "users,beams,user_beams"]

    @settings(fuzz, max_examples=150)
    @given(arrays(kinds, array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)))
    def read(values):
        for names in [None, *axes]:
            with suppress(BeamcliError):
                unit = None if "antennas" in str(names) else "linear"
                check_links(Arrays(values), axes=names, unit=unit)
                outcomes["read"] += 1

    read()
    assert outcomes["read"] > 10
