"""The same sweeps give the same rewards in every layout, however the table was saved."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.readers.reading import prepared, refusal
from tests.scenario_files import random_scene, write_deepsense, write_v4, write_zip

POWER = np.random.default_rng(0).uniform(0.01, 0.5, (10, 6))
PASSES = np.repeat([1, 2], 5)
DEGREES = np.column_stack([60 + 1e-4 * np.arange(10), 10 + 1e-4 * np.arange(10)])
TABLE = "pass,x_m,y_m,beam_0,beam_1\n1,0.5,2,-60.5,-70.25\n2,1.5,3,-61.5,-65.25\n"
REWARDS_DBM = [[-60.5, -70.25], [-61.5, -65.25]]


def read_sweeps(source, unit, **settings):
    return prepared(source, unit=unit, **settings)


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
    sources.append(write_zip(tmp_path / "Scenario.zip", download, "Scenario/"))

    every = [read_sweeps(source, "linear") for source in sources]
    assert len({(sweeps.summary.scenario, sweeps.summary.source_digest) for sweeps in every}) == 1
    expected_dbm = np.float32(10 * np.log10(POWER))
    np.testing.assert_array_equal(every[0].rewards_dbm, expected_dbm, strict=True)
    np.testing.assert_array_equal(every[0].pass_index, PASSES, strict=True)
    # At 60 degrees north a degree east is half as long as a degree north, 111.2 km.
    np.testing.assert_allclose(every[0].position_m[:2], [[0, 0, 0], [5.56, 11.12, 0]], atol=0.01)


def test_a_scenario_is_not_sweeps(tmp_path):
    (write_v4(tmp_path, random_scene()) / "notes.csv").write_text("a,b\n")
    assert not prepared(tmp_path).summary.measured


def test_the_unit_is_required_unless_the_file_fixes_it(tmp_path, csv):
    assert "--unit" in refusal(read_sweeps, csv(TABLE), None)
    stated = csv("Beam 0 (dBm),Beam 1 (dBm)\n-60.5,-70.25\n-61.5,-65.25\n")
    assert read_sweeps(stated, None).rewards_dbm.tolist() == REWARDS_DBM
    assert "as dbm, not linear" in refusal(read_sweeps, stated, "linear")
    download = write_deepsense(tmp_path / "download", POWER)
    assert read_sweeps(download, None).summary.source_format == "DeepSense 6G"
    assert "as linear, not dbm" in refusal(read_sweeps, download, "dbm")


def test_unusable_sweeps_are_left_out_and_counted(csv):
    rows = ["1,0,0,1,2", "1,0,0,,0", "2,0,0,-1,2", "2,0,0,inf,2", "2,,0,1,2", ",0,0,1,2"]
    sweeps = read_sweeps(csv("\n".join(["pass,x,y,beam_0,beam_1", *rows, "3,4,0,10,1"])), "linear")
    assert sweeps.summary.left_out == {
        "with bad readings": 2,
        "without a reading": 1,
        "without a position": 1,
        "without a pass": 1,
    }
    assert (sweeps.user.tolist(), sweeps.summary.detect_dbm) == ([0, 6], None)
    assert (sweeps.pass_index.tolist(), sweeps.position_m[:, 0].tolist()) == ([1, 3], [0, 4])
    assert sweeps.rewards_dbm[1].tolist() == [10, 0]


@pytest.mark.parametrize(
    ("unit", "cell"),
    [("dbm", "-Inf"), ("dbm", "NaN"), ("dbm", ""), ("linear", "0"), ("linear", "#N/A")],
)
def test_a_beam_without_a_reading_is_kept_as_not_detected(csv, unit, cell):
    strong, weak = ("-60", "-80") if unit == "dbm" else ("1e-6", "1e-8")
    sweeps = read_sweeps(csv(f"beam_0,beam_1\n{strong},{cell}\n{weak},{strong}\nNaN,{cell}"), unit)
    assert sweeps.rewards_dbm.tolist() == [[-60, -91], [-80, -60]]
    assert (sweeps.summary.detect_dbm, sweeps.summary.left_out) == (-81, {"without a reading": 1})


def test_sectors_with_a_gap_are_read_in_order_and_keep_their_numbers(csv):
    path = csv("sector_61,sector_0,sector_1\n-3,-1,-2\n")
    sweeps = read_sweeps(path, "dbm")
    assert (sweeps.rewards_dbm.tolist(), sweeps.beam_ids.tolist()) == ([[-1, -2, -3]], [0, 1, 61])
    patterns = "angle_deg,beam_0_db,beam_1_db,beam_{}_db\n60,0,-5,-9\n120,-9,-5,0"
    Path("patterns.csv").write_text(patterns.format(61))
    assert read_sweeps(path, "dbm", patterns="patterns.csv").summary.beams == 3
    Path("patterns.csv").write_text(patterns.format(59))
    assert "number their beams differently" in refusal(
        read_sweeps, path, "dbm", patterns="patterns.csv"
    )


def test_far_more_beams_than_sweeps_need_their_axes_named():
    beams_by_sweeps = np.random.default_rng(0).uniform(-90, -60, (8, 300)).astype(np.float32)
    np.save("a.npy", beams_by_sweeps)
    np.savetxt("b.csv", beams_by_sweeps, delimiter=",")
    for path in ("a.npy", "b.csv"):
        assert "--axes beams,users" in refusal(read_sweeps, path, "dbm")
        turned = read_sweeps(path, "dbm", axes="beams,users")
        np.testing.assert_array_equal(turned.rewards_dbm, beams_by_sweeps.T)
        assert read_sweeps(path, "dbm", axes="users,beams").summary.beams == 300


@pytest.mark.parametrize("unit", ["dbm", "linear"])
def test_a_first_beam_that_happens_to_rise_is_a_beam(unit):
    rewards_dbm = np.random.default_rng(0).uniform(-90, -60, (8, 180))
    rewards_dbm[:, 0].sort()
    np.save("a.npy", rewards_dbm if unit == "dbm" else 10 ** (rewards_dbm / 10))
    np.testing.assert_allclose(read_sweeps("a.npy", unit).rewards_dbm, rewards_dbm, atol=1e-4)


def test_beams_in_the_opposite_order_to_the_patterns_are_caught():
    angles_deg, aims_deg = np.arange(0, 181, 3), np.array([51, 57, 63, 75, 87, 99, 117, 135])

    def gains_db(at_deg):
        return np.maximum(-(((at_deg[:, None] - aims_deg) / 5) ** 2), -20)

    header = ",".join(["angle_deg", *(f"beam_{beam}_db" for beam in range(8))])
    np.savetxt(
        "patterns.csv", np.c_[angles_deg, gains_db(angles_deg)], delimiter=",", header=header
    )
    sweeps_dbm = np.float32(gains_db(np.linspace(50, 130, 30)) - 60)
    read = partial(read_sweeps, unit="dbm", patterns="patterns.csv")
    np.testing.assert_array_equal(read(sweeps_dbm).rewards_dbm, sweeps_dbm)
    assert "Give --reverse-beams" in refusal(read, sweeps_dbm[:, ::-1])
    assert "Leave out --reverse-beams" in refusal(read, sweeps_dbm, reverse_beams=True)
    turned = read(sweeps_dbm[:, ::-1], reverse_beams=True)
    np.testing.assert_array_equal(turned.rewards_dbm, sweeps_dbm)


@pytest.mark.parametrize("codebook", ["dft", "paper"])
@pytest.mark.parametrize("angles_deg", [(-90, 90), (20, 20), (-47, -47)])
def test_a_symmetric_codebook_is_never_called_reversed(codebook, angles_deg):
    design = {"codebook": codebook, "beams": 32}
    rewards_dbm = prepared(
        "synthetic", links=50, paths=1, angles_deg=angles_deg, **design
    ).rewards_dbm
    assert read_sweeps(rewards_dbm, "dbm", **design).summary.links == 50


SAVED_AS = {
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "spaces": TABLE.replace(",", "   "),
    "padded": TABLE.replace(",", " , "),
    "decimal comma": "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in TABLE.split()),
    "title": "Roof sweeps,,,,\nExported:,Monday\n\n" + TABLE,
    "long preamble": "Gain (dB); 1 2,12\n" * 99 + TABLE,
    "comments": "# roof\n" + TABLE + "# done\n",
    "empty cells around": TABLE.replace("\n", ",\n\n") + ",,,,,\n",
    "a rule": TABLE.replace("\n", "\n-,-,-,-,-\n", 1),
    "totals": TABLE + "Total,2,5,-122,-135.5\n",
    "typeset": TABLE.upper().replace("-", "\N{MINUS SIGN}").replace("X_M", "x (m)"),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in TABLE.split()),
    "a line break in a cell": "\n".join(
        map(",".join, zip(["note", '"door open\n# 2; ajar"', "a;b"], TABLE.split(), strict=True))
    ),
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
    assert not {"position_m", "pass_index"} & set(vars(sweeps))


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
        (TABLE.replace("-61.5", "-9999"), "--undetected -9999"),
        (TABLE.replace("y_m", "depth"), "both of x and y"),
        (TABLE.replace("beam_1", "beam_0"), "repeats one of"),
        (TABLE.replace("\n2,", "\n2.5,"), "not whole"),
        ("about -60,-70.5\n-61,-71\n", "line 1, column 1"),
        ("beam_0,beam_1,baem_2,beam_3\n-1,-2,-3,-4\n", "baem_2 may be one"),
        ("time,left,right\n1,-2,-3\n", "named beam_0, beam_1"),
        ("a0,a1,b0,b1\n-1,-2,-3,-4\n", "several series"),
        ("beam_0;beam_1\n-60,5;-1.234\n", "'-1.234'"),
        ("lat,lon,beam_0,beam_1\n4500,12,-60,-70\n", "not a latitude"),
        ("-60.5\n-70.25\n-61\n", "one beam is no choice"),
        ('pass,power\n1,"[-60, -70]"\n', "a list in one cell"),
        ("".join(f"-6{row}.5,{row % 4},25.5\n" for row in range(8)), "sweep,beam,rssi_dbm"),
        ("0.01,0.5,0.2\n0.3,0.02,0.1\n", "look like linear powers"),
        ('note,beam_0,beam_1\n"open,-60,-70\nshut,-61,-71\n', "line 3: 1 values"),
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
