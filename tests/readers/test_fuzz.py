"""Whatever a file holds, a reader gives sound values or a BeamcliError."""

from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamcli.errors import BeamcliError
from beamcli.readers.measured.beam_files import read_patterns, read_weights
from beamcli.readers.measured.sweeps import read_sweeps
from tests.readers.reading import read_all
from tests.scenario_files import (
    random_scene,
    write_deepsense,
    write_v2,
    write_v3,
    write_v4,
    write_zip,
)

fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=100)
SCENE = random_scene(users=4, stations=1)
POWER = np.random.default_rng(0).uniform(0.01, 0.5, (4, 3))
NAMES = ["beam_0", "beam_1", "beam_0_db", "angle", "x", "y", "z", "lat", "lon", "pass", "0", "1"]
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


def check_sweeps(path, unit="linear"):
    sweeps = read_sweeps(path, unit)
    assert sweeps.rewards_dbm.size
    assert np.isfinite(sweeps.rewards_dbm).all()
    assert sweeps.position_m is None or np.isfinite(sweeps.position_m).all()


def check_patterns(path):
    angles_deg, gains_db = read_patterns(path, "db")
    assert (np.diff(angles_deg) > 0).all()
    assert np.isfinite(gains_db).all()


def check_weights(path):
    assert np.isfinite(read_weights(path)).all()


def write_zipped(folder):
    return write_zip(folder / "city.zip", write_v3(folder.with_name(f"{folder.name}_v3"), SCENE))


def write_npy(folder):
    np.save(folder / "values.npy", POWER)
    return folder / "values.npy"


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
