"""Radio logs with a row for each reading, and sweeps of several stations."""

from pathlib import Path

import numpy as np
import pytest

from tests.readers.reading import prepared, refusal
from tests.scenario_files import write_zip

SWEEPS_DBM = np.random.default_rng(0).uniform(-90, -60, (4, 3)).round(1).astype(np.float32)


def table(header, rows, name="log.csv"):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def wide(header, *leading, name="log.csv"):
    """A row for each of `leading`, whose beam 0 reads -60 less the row's number."""
    rows = [(*cells, -60 - row, -70 - row) for row, cells in enumerate(leading)]
    return table(f"{header},beam_0_dbm,beam_1_dbm", rows, name)


@pytest.mark.parametrize(
    "header", ["sweep,beam,rssi_dbm", "UE,SSB index,L1-RSRP (dBm)", "time,sector_id,snr_db"]
)
def test_a_row_per_reading_is_pivoted(header):
    by_beam = [
        (f"s{9 - sweep}", beam, SWEEPS_DBM[sweep, beam]) for beam in (2, 0, 1) for sweep in range(4)
    ]
    np.testing.assert_array_equal(prepared(table(header, by_beam)).rewards_dbm, SWEEPS_DBM)


def test_a_beam_that_a_sweep_does_not_list_was_not_detected():
    log = prepared(
        table("sweep,beam,rsrp_dbm", [(0, 5, -60), (0, 61, -70), (1, 7, -65), (1, 5, -80)])
    )
    assert log.rewards_dbm.tolist() == [[-60, -91, -70], [-80, -65, -91]]
    assert (log.beam_ids.tolist(), log.summary.detect_dbm) == ([5, 7, 61], -81)


def test_the_time_splits_sweeps_only_where_it_must():
    readings = list(np.ndenumerate(SWEEPS_DBM))
    own_times = [(sweep, 3 * sweep + beam, beam, dbm) for (sweep, beam), dbm in readings]
    one_user = [(7, sweep, beam, dbm) for (sweep, beam), dbm in readings]
    for rows in (own_times, one_user):
        log = prepared(table("ue,time,beam,rsrp_dbm", rows))
        np.testing.assert_array_equal(log.rewards_dbm, SWEEPS_DBM)


def test_a_log_of_pairs_and_stations():
    rows = [(bs, 0, tx, rx, -60 - 10 * tx - rx - bs) for bs, tx, rx in np.ndindex(2, 3, 2)]
    log = prepared(table("bs,sweep,tx_beam,rx_beam,power_dbm", rows))
    assert (log.summary.stations, log.summary.user_beams) == (["BS0", "BS1"], 2)
    assert (log.user.tolist(), log.rewards_dbm[0].tolist()) == (
        [0, 0],
        [-60, -61, -70, -71, -80, -81],
    )


def test_a_power_is_preferred_to_a_ratio_and_two_powers_need_a_choice():
    rows = [(0, 0, -60, 5), (0, 1, -70, 9)]
    assert prepared(table("sweep,beam,rsrp_dbm,sinr_db", rows)).rewards_dbm.tolist() == [[-60, -70]]
    path = table("sweep,beam,rsrp_dbm,rssi_dbm", rows)
    assert "--column reading=NAME" in refusal(prepared, path)
    assert prepared(path, variable="RSSI (dBm)").rewards_dbm.tolist() == [[5, 9]]


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("beam,rssi_dbm", [(beam, -60) for beam in (3, 1, 7, 2, 1, 6, 0, 5, 3)], "sweep=NAME"),
        ("sweep,beam,rssi_dbm", [(0, 0, -60), (0, "", -61)], "line 3: a reading has no beam"),
        ("sweep,beam,ssb,rssi_dbm", [(0, 0, 0, -60), (0, 1, 1, -61)], "--column beam=NAME"),
        ("sweep,beam,rssi_dbm", [(0, 0, -60), (0, "left", -61)], "line 3, column 2: 'left'"),
        ("bs,beam_0_dbm,beam_1_dbm", [("Roof", -1, -2), ("ROOF", -1, -2)], "Spell each one way"),
        ("bs,beam_0_dbm,beam_1_dbm", [("A", -1, -2), ("", -1, -2)], "sweep 2 names no station"),
        ("bs,beam_0_dbm,beam_1_dbm", [(bs, -1, -2) for bs in "AAB"], "Add a column `point`"),
    ],
)
def test_an_ambiguous_log_is_refused(header, rows, cause):
    assert cause in refusal(prepared, table(header, rows))


def test_a_station_column_gives_stations_that_share_their_places():
    route = prepared(wide("bs,pass", *[(bs, 1) for bs in ("BS10", "BS2") * 2]))
    assert route.summary.stations == ["BS2", "BS10"]
    assert route.user.tolist() == [0, 1, 0, 1]
    assert route.rewards_dbm[:, 0].tolist() == [-61, -63, -60, -62]


@pytest.mark.parametrize("header", ["bs,x_m,y_m", "bs,point,note"])
def test_places_follow_the_route_though_the_first_station_joins_late(header):
    route = prepared(
        wide(header, *[("A", x, 0) for x in (7, 5)], *[("B", x, 0) for x in (9, 8, 7)])
    )
    assert route.user.tolist() == [2, 3, 0, 1, 2]


def test_points_match_though_each_station_has_its_own_times():
    route = prepared(wide("bs,point,time", ("A", 1, 0.1), ("A", 2, 0.3), ("B", 2, 0.4)))
    assert route.user.tolist() == [0, 1, 1]


def test_stations_that_were_measured_apart_share_no_place():
    route = prepared(wide("bs,x_m,y_m", ("A", 0, 0), ("A", 1, 0), ("B", 50, 0), ("B", 51, 0)))
    assert route.user.tolist() == [0, 1, 2, 3]


def test_a_file_for_each_station():
    for number in (1, 2):
        wide(
            "lat,lon",
            *[(60 + step / 1e4, 10) for step in range(number - 1, 3)],
            name=f"route/BS{number}_rsrp.csv",
        )
    Path("route/notes.txt").write_text("Tuesday")
    for source in ("route", write_zip(Path("route.zip"), Path("route"), "route/")):
        route = prepared(source)
        assert (route.summary.scenario, route.summary.stations) == ("route", ["BS1", "BS2"])
        assert route.user.tolist() == [0, 1, 2, 1, 2]
        np.testing.assert_allclose(route.position_m[:, 1], 11.12 * route.user, atol=0.01)
    assert prepared("route", bs="BS2").user.tolist() == [1, 2]


def test_files_that_are_not_one_route_are_refused():
    wide("point", (1,), name="days/monday.csv")
    wide("point", (1,), name="days/tuesday.csv")
    assert "named like BS1_rsrp.csv" in refusal(prepared, "days")
    wide("point", (1,), name="route/BS1.csv")
    table("point,beam_0_dbm,beam_1_dbm,beam_2_dbm", [(1, -1, -2, -3)], "route/BS2.csv")
    assert "differ in their beams" in refusal(prepared, "route")
