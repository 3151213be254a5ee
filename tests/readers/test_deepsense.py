"""DeepSense 6G's downloads and exports."""

from pathlib import Path

import numpy as np
import pytest

from tests.readers.reading import prepared, refusal
from tests.scenario_files import write_deepsense

POWER = np.random.default_rng(0).uniform(0.01, 0.5, (6, 4))
RAW_DEGREES = np.column_stack([np.full(6, 60.0), 10 + 1e-3 * np.arange(6)])
CALIBRATED_DEGREES = np.column_stack([60 + 1e-4 * np.arange(6), np.full(6, 10.0)])


def add_listed_column(index, name, table):
    """Add a column of paths to `index`, and a file for each row of `table`."""
    header, *rows = index.read_text().splitlines()
    for row, values in enumerate(table):
        np.savetxt(index.with_name(f"{name}_{row}.txt"), values)
        rows[row] += f",./{name}_{row}.txt"
    index.write_text("\n".join([f"{header},{name}", *rows]))


def test_calibrated_positions_are_preferred_in_a_file_or_a_column():
    arrays = {
        "unit1_pwr_60ghz": POWER,
        "unit2_loc": RAW_DEGREES,
        "unit2_loc_cal": CALIBRATED_DEGREES,
    }
    for column, values in arrays.items():
        np.save(f"scenario3_{column}_1-6.npy", values)
    download = write_deepsense(Path("download"), POWER, degrees=RAW_DEGREES)
    add_listed_column(download / "scenario1.csv", "unit2_loc_cal", CALIBRATED_DEGREES)
    for source in ("scenario3_unit1_pwr_60ghz_1-6.npy", download):
        position_m = prepared(source, unit="linear").position_m
        np.testing.assert_allclose(position_m[1], [0, 11.12, 0], atol=0.01)


@pytest.mark.parametrize("arrays", [(1, 2, 3, 4), (1, 2, 3)])
def test_the_arrays_present_are_one_codebook(arrays):
    Path("scenario36.csv").write_text("seq_index" + "\n1" * 6)
    for array in arrays:
        add_listed_column(Path("scenario36.csv"), f"unit1_pwr{array}", array * POWER)
    expected = np.hstack([array * POWER for array in arrays])
    np.testing.assert_allclose(prepared(".").rewards_dbm, 10 * np.log10(expected), atol=1e-5)


def test_an_index_of_time_series_is_named():
    Path("scenario1.csv").write_text("index" + "\n1" * 6)
    for step in (1, 2):
        add_listed_column(Path("scenario1.csv"), f"unit1_pwr_60ghz_{step}", POWER)
    assert "each row is a time series" in refusal(prepared, ".")


@pytest.mark.parametrize("content", [None, "", "0.1\n0.2\n", "0.1\nwords\n"])
def test_a_half_downloaded_deepsense_file_is_named(tmp_path, content):
    file = write_deepsense(tmp_path, POWER) / "unit1/mmWave_data/mmWave_power_4.txt"
    file.unlink()
    if content is not None:
        file.write_text(content)
    assert file.name in refusal(prepared, tmp_path)


def test_a_deepsense_index_stays_in_its_folder():
    Path("index.csv").write_text("index,unit1_pwr_60ghz\n1,../power.txt\n")
    assert "outside its own folder" in refusal(prepared, "index.csv")


def test_several_deepsense_indexes_are_listed(tmp_path):
    for name in ("scenario1", "scenario2"):
        write_deepsense(tmp_path, POWER, name=name)
    assert "scenario1.csv, scenario2.csv" in refusal(prepared, tmp_path)


@pytest.mark.parametrize("name", ["power_{}", "unit1_pwr_60ghz_{}"])
def test_a_flattened_index_holds_its_powers(name):
    header = ["index", "unit1_pwr_60ghz", *map(name.format, range(1, 5)), "beam_label"]
    rows = [[n, f"./absent_{n}.txt", *power, power.argmax() + 1] for n, power in enumerate(POWER)]
    Path("flat.csv").write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))
    rewards_dbm = prepared("flat.csv", unit="linear").rewards_dbm
    np.testing.assert_allclose(rewards_dbm, 10 * np.log10(POWER), atol=1e-5)
