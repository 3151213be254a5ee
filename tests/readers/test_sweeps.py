"""The same sweeps give the same rewards in every layout, however the table was saved."""

import numpy as np
import pytest

from beamcli.readers.measured.sweeps import is_sweeps, read_sweeps
from tests.readers.reading import refusal
from tests.scenario_files import random_scene, write_deepsense, write_v4

POWER = np.random.default_rng(0).uniform(0.01, 0.5, (10, 6))
PASSES = np.repeat([1, 2], 5)
DEGREES = np.column_stack([60 + 1e-4 * np.arange(10), 10 + 1e-4 * np.arange(10)])
TABLE = "pass,x_m,y_m,beam_0,beam_1\n1,0.5,2,-60.5,-70.25\n2,1.5,3,-61.5,-65.25\n"
REWARDS_DBM = [[-60.5, -70.25], [-61.5, -65.25]]


@pytest.fixture
def csv(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "sweeps.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sweeps.csv"

    return write


def test_every_layout_gives_the_same_sweeps(tmp_path):
    for column, values in {
        "unit1_pwr_60ghz": POWER,
        "seq_index": PASSES,
        "unit2_loc": DEGREES,
    }.items():
        np.save(tmp_path / f"site_{column}_1-10.npy", values)
    header = ",".join(["seq_index", "lat", "lon", *(f"beam_{beam}" for beam in range(6))])
    rows = np.column_stack([PASSES, DEGREES, POWER])
    np.savetxt(tmp_path / "site.csv", rows, delimiter=",", header=header)
    download = write_deepsense(tmp_path / "download" / "Scenario", POWER, PASSES, DEGREES, "site")
    sources = [tmp_path / "site_unit1_pwr_60ghz_1-10.npy", tmp_path / "site.csv"]
    sources += [download, download.parent, download / "site.csv"]

    assert all(map(is_sweeps, sources))
    every = [read_sweeps(source, "linear") for source in sources]
    assert len({(sweeps.name, sweeps.digest) for sweeps in every}) == 1
    expected_dbm = np.float32(10 * np.log10(POWER))
    np.testing.assert_array_equal(every[0].rewards_dbm, expected_dbm, strict=True)
    np.testing.assert_array_equal(every[0].pass_index, PASSES, strict=True)
    # At 60 degrees north a degree east is half as long as a degree north, 111.2 km.
    np.testing.assert_allclose(every[0].position_m[:2], [[0, 0, 0], [5.56, 11.12, 0]], atol=0.01)


def test_a_scenario_is_not_sweeps(tmp_path):
    (write_v4(tmp_path, random_scene()) / "notes.csv").write_text("a,b\n")
    assert not is_sweeps(tmp_path)


def test_the_unit_is_required_unless_the_file_fixes_it(tmp_path, csv):
    assert "--unit" in refusal(read_sweeps, csv(TABLE), None)
    stated = csv("Beam 0 (dBm),Beam 1 (dBm)\n-60.5,-70.25\n-61.5,-65.25\n")
    assert read_sweeps(stated, None).rewards_dbm.tolist() == REWARDS_DBM
    assert "as dbm, not linear" in refusal(read_sweeps, stated, "linear")
    download = write_deepsense(tmp_path / "download", POWER)
    assert read_sweeps(download, None).format == "DeepSense 6G"
    assert "as linear, not dbm" in refusal(read_sweeps, download, "dbm")


def test_unusable_sweeps_are_left_out_and_counted(csv):
    rows = [
        "1,0,0,1,2",
        "1,0,0,,2",
        "1,0,0,0,2",
        "2,0,0,-1,2",
        "2,0,0,NaN,2",
        "2,,0,1,2",
        "3,4,0,10,1",
    ]
    sweeps = read_sweeps(csv("\n".join(["pass,x,y,beam_0,beam_1", *rows])), "linear")
    assert (sweeps.user.tolist(), sweeps.left_out) == ([0, 6], 5)
    assert (sweeps.pass_index.tolist(), sweeps.position_m[:, 0].tolist()) == ([1, 3], [0, 4])
    assert sweeps.rewards_dbm[1].tolist() == [10, 0]


SAVED_AS = {
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", "   "),
    "padded": TABLE.replace(",", " , "),
    "decimal comma": "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in TABLE.split()),
    "title": "Roof sweeps,,,,\nExported:,Monday\n\n" + TABLE,
    "comments": "# roof\n" + TABLE + "# done\n",
    "empty cells around": TABLE.replace("\n", ",\n\n") + ",,,,,\n",
    "totals": TABLE + "Total,2,5,-122,-135.5\n",
    "typeset": TABLE.upper().replace("-", "\N{MINUS SIGN}").replace("X_M", "x (m)"),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in TABLE.split()),
    "more columns": "\n".join(map(",".join, zip(["time", "7", "8"], TABLE.split(), strict=True))),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it(csv, text):
    sweeps = read_sweeps(csv(text), "dbm")
    assert sweeps.rewards_dbm.tolist() == REWARDS_DBM
    assert sweeps.position_m.tolist() == [[0.5, 2, 0], [1.5, 3, 0]]
    assert sweeps.pass_index.tolist() == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "-60.5,-70.25\n-61.5,-65.25",
        "mean,beam_0,beam_1\n-65,-60.5,-70.25\n\x1f\n-63,-61.5,-65.25",
        "0,1\n-60.5,-70.25\n-61.5,-65.25",
        ",0,1\n0,-60.5,-70.25\n1,-61.5,-65.25",
        "index,rssi1,rssi2\n0,-60.5,-70.25\n1,-61.5,-65.25",
    ],
)
def test_tables_of_beams_alone(csv, text):
    sweeps = read_sweeps(csv(text), "dbm")
    assert sweeps.rewards_dbm.tolist() == REWARDS_DBM
    assert (sweeps.position_m, sweeps.pass_index) == (None, None)


COUNTERS = {
    "index": np.arange(10),
    "shuffled index": np.random.default_rng(0).permutation(10) + 1,
    "pass": PASSES,
    "seconds": np.cumsum(POWER[:, 0]),
    "epoch": 1.7e9 + np.cumsum(POWER[:, 0]),
}


@pytest.mark.parametrize("counter", COUNTERS.values(), ids=COUNTERS)
@pytest.mark.parametrize("place", [0, 6])
def test_an_index_or_a_time_is_never_taken_for_a_beam(tmp_path, counter, place):
    table = np.insert(POWER, place, counter, axis=1)
    np.save(tmp_path / "a.npy", table)
    np.savetxt(tmp_path / "b.csv", table, delimiter=",")
    np.savetxt(tmp_path / "c.csv", table, delimiter=",", header="0,1,2,3,4,5,6", comments="")
    for path in tmp_path.iterdir():
        assert f"column {place + 1} looks like an index" in refusal(read_sweeps, path, "linear")


def test_whole_dbm_are_no_index_but_an_index_beside_them_is(tmp_path):
    whole_dbm = np.round(10 * np.log10(POWER)) - 50
    np.save(path := tmp_path / "a.npy", whole_dbm)
    assert read_sweeps(path, "dbm").rewards_dbm.tolist() == whole_dbm.tolist()
    np.save(path, np.insert(whole_dbm, 0, np.arange(10), axis=1)[:3])
    assert "looks like an index" in refusal(read_sweeps, path, "dbm")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("beam_0,beam_1\n", "no rows"),
        (TABLE + "3,2.5,4,-6", "line 4: 4 values"),
        (TABLE.replace("-61.5", "#DIV/0!"), "line 3, column 4: '#DIV/0!'"),
        (TABLE.replace("-61.5", "-9999"), "data row 2 has a reading"),
        (TABLE.replace("y_m", "depth"), "only one of x_m and y_m"),
        (TABLE.replace("beam_1", "beam_0"), "skips or repeats"),
        (TABLE.replace("\n2,", "\n2.5,"), "not whole"),
        ("about -60,-70.5\n-61,-71\n", "line 1, column 1"),
        ("beam_0,beam_1,baem_2,beam_3\n-1,-2,-3,-4\n", "skips or repeats"),
        ("time,left,right\n1,-2,-3\n", "no series"),
        ("a0,a1,b0,b1\n-1,-2,-3,-4\n", "several series"),
        ("beam_0;beam_1\n-60,5;-1.234\n", "'-1.234'"),
        ("lat,lon,beam_0\n4500,12,-60\n", "not a latitude"),
        ("-30,-15,0,15,30\n-61,-70,-64,-66,-80\n", "beam angles"),
    ],
)
def test_an_ambiguous_or_faulty_table_is_refused(csv, text, cause):
    message = refusal(read_sweeps, csv(text), "dbm")
    assert cause in message
    assert "sweeps.csv" in message


def test_dbm_given_as_linear_is_refused(csv):
    assert "in dBm?" in refusal(read_sweeps, csv(TABLE), "linear")


def test_utf_16_is_refused_with_the_remedy(csv):
    assert "CSV UTF-8" in refusal(read_sweeps, csv(TABLE, "utf-16"), "dbm")


def test_arrays_of_the_wrong_shape_are_named(tmp_path):
    np.save(path := tmp_path / "a_unit1_pwr_60ghz_1.npy", POWER[0])
    assert "not sweeps by beams" in refusal(read_sweeps, path, "linear")
    np.save(path, POWER)
    np.save(tmp_path / "a_seq_index_1.npy", PASSES[1:])
    assert "a_seq_index_1.npy has shape" in refusal(read_sweeps, path, "linear")


@pytest.mark.parametrize("content", [None, "", "0.1\n0.2\n", "0.1\nwords\n"])
def test_a_half_downloaded_deepsense_file_is_named(tmp_path, content):
    file = write_deepsense(tmp_path, POWER) / "unit1/mmWave_data/mmWave_power_4.txt"
    file.unlink()
    if content is not None:
        file.write_text(content)
    assert file.name in refusal(read_sweeps, tmp_path, None)


def test_a_deepsense_index_stays_in_its_folder(tmp_path, csv):
    index = csv("index,unit1_pwr_60ghz\n1,../power.txt\n")
    assert "outside its own folder" in refusal(read_sweeps, index, None)


def test_several_deepsense_indexes_are_listed(tmp_path):
    for name in ("scenario1", "scenario2"):
        write_deepsense(tmp_path, POWER, name=name)
    assert "scenario1.csv, scenario2.csv" in refusal(read_sweeps, tmp_path, None)
