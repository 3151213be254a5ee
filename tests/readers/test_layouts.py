"""Files that look like one layout and have another are read rightly, or are refused."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from tests.readers.reading import prepared, refusal
from tests.readers.test_meanings import BEAMS, READINGS, SWEEPS_DBM, assert_sweeps, refused, table

SERVING = [(dbm.argmax(), dbm.max(), *dbm) for dbm in SWEEPS_DBM]


def names(pattern, count=8):
    return ",".join(pattern.format(number) for number in range(count))


@pytest.mark.parametrize("series", ["rsrp_b{}", "rsrp_{}", "SSB{} RSRP", "p{}"])
@pytest.mark.parametrize("serving", ["beam_idx,rsrp", "serving_beam,serving_rsrp", "ssb,best_rsrp"])
def test_a_serving_beam_beside_a_whole_sweep(series, serving):
    rows = [(row, 45 + row / 1e4, 9, *values) for row, values in enumerate(SERVING)]
    assert_sweeps(table(f"sample,lat,lon,{serving},{names(series)}", rows))
    assert_sweeps(table(f"{serving},{names(series)}", SERVING))


def test_a_serving_beam_beside_its_neighbours_or_beside_lettered_beams():
    strongest = np.argsort(-SWEEPS_DBM)[:, :3]
    rows = [
        np.c_[beams, dbm[beams]].ravel() for beams, dbm in zip(strongest, SWEEPS_DBM, strict=True)
    ]
    links = prepared(
        table("serving_beam,serving_rsrp,n1_beam,n1_rsrp,n2_beam,n2_rsrp", rows), unit="dbm"
    )
    np.testing.assert_allclose(links.rewards_dbm.max(axis=1), SWEEPS_DBM.max(axis=1), atol=1e-4)
    assert "may hold a whole sweep" in refused(table("beam,rsrp,a,b,c,d,e,f,g,h", SERVING))


def test_a_beam_column_that_the_series_does_not_explain_needs_a_flag():
    rows = [(row % 3, dbm[row % 3], *dbm) for row, dbm in enumerate(SWEEPS_DBM)]
    path = table(f"beam,rsrp,{names('rsrp_{}')}", rows)
    assert "--axes users,beams" in refused(path)
    assert_sweeps(path, axes="users,beams")


@pytest.mark.parametrize("first", ["time", "sample", "ue,time"])
def test_a_log_of_the_serving_beam_holds_no_sweeps(first):
    serving = np.repeat([0, 1, 2, 3, 4, 0, 1, 2, 3, 4], [3, 7, 2, 9, 4, 6, 1, 8, 5, 2])
    rows = [(*[1] * first.count(","), row, beam, -60 - row % 7) for row, beam in enumerate(serving)]
    assert "holds no sweeps" in refused(table(f"{first},beam,rsrp", rows))


@pytest.mark.parametrize(
    "angles_deg", [np.arange(-14, 15, 4), [-45, -30, -20, -5, 0, 7.5, 22, 45]], ids=["even", "odd"]
)
@pytest.mark.parametrize("offset_db", [0, 90])
def test_a_log_without_a_header_is_no_table_of_sweeps(angles_deg, offset_db):
    rows = [
        (
            2,
            -8.2 + 1.3 * sweep,
            angles_deg[beam],
            round(dbm + offset_db, 1),
            int(dbm > -66),
            dbm**2 % 1,
        )
        for sweep, beam, dbm in READINGS
    ]
    message = refused(path := table("", rows))
    assert "--column beam=N --column reading=N" in message
    assert "--axes" not in message
    assert_sweeps(path, SWEEPS_DBM + offset_db, column=["beam=3", "reading=4"])
    assert "not like a beam's readings" in refused(np.array(rows))


def test_whole_readings_beside_a_count_of_the_beams_are_a_log():
    assert "column 1 looks" in refused(
        table("", [(beam, round(90 + dbm)) for _, beam, dbm in READINGS])
    )


def test_positions_without_a_header_are_not_beams():
    places_m = np.random.default_rng(0).uniform(5, 90, (12, 2)).round(2)
    path = table("", np.c_[places_m, SWEEPS_DBM])
    assert "x=N" in refused(path)
    assert_sweeps(path, column=["x=1", "y=2"])


@pytest.mark.parametrize("header", ["beam,rssi", "sweep,beam,rssi", "time,beam,rssi"])
@pytest.mark.parametrize("kept", [{2: range(3), 11: range(7)}, {0: range(3, 8), 5: range(2)}])
def test_interrupted_sweeps_are_left_out_and_counted(header, kept):
    rows = [
        row[-header.count(",") - 1 :] for row in READINGS if row[1] in kept.get(row[0], range(8))
    ]
    links = assert_sweeps(table(header, rows), np.delete(SWEEPS_DBM, list(kept), axis=0))
    assert (links.summary.left_out, links.summary.detect_dbm) == ({"cut short": 2}, None)
    assert prepared("table.csv", unit="dbm", insist=True).summary.links == 12


def test_an_interrupted_sweep_is_told_from_undetected_beams():
    heard = [row for row in READINGS if row[2] > -73]
    expected_dbm = np.where(SWEEPS_DBM > -73, SWEEPS_DBM, np.nan)
    assert_sweeps(table("sweep,beam,rssi", heard), expected_dbm)
    rows = [row for row in READINGS if row[:2] != (1, 4) and not (row[0] == 6 and row[1] > 2)]
    assert prepared(table("beam,rssi_dbm", [row[1:] for row in rows])).summary.links == 11


@pytest.mark.parametrize("name", ["ue", "User ID", "rnti", "device"])
@pytest.mark.parametrize("users", [(1, 2), ("car b", "car a")])
def test_users_that_alternate_get_a_pass_each(name, users):
    wide = [(row // 2 / 10, users[row % 2], *dbm) for row, dbm in enumerate(SWEEPS_DBM)]
    long = [(sweep // 2, users[sweep % 2], beam, dbm) for sweep, beam, dbm in READINGS]
    for header, rows in {BEAMS: wide, "beam,rsrp": long}.items():
        assert assert_sweeps(table(f"time,{name},{header}", rows)).pass_index.tolist() == [0, 1] * 6
    assert "ROLE=who" in refused(table(f"who,{BEAMS}", [row[1:] for row in wide]))
    path = table(f"time,who,{BEAMS}", wide)
    assert "ROLE=who" in refused(path)
    assert assert_sweeps(path, column="user=who").pass_index.tolist() == [0, 1] * 6


def test_users_that_are_swept_once_have_no_passes():
    assert "pass_index" not in vars(assert_sweeps(table(f"ue,{BEAMS}", np.c_[:12, SWEEPS_DBM])))


@pytest.mark.parametrize("axes", [None, "users,beams"])
def test_users_or_stations_side_by_side(axes):
    rows = np.c_[:6, SWEEPS_DBM[:6], SWEEPS_DBM[6:]]

    def side_by_side(name):
        blocks = (names(name.replace("#", block)) for block in "12")
        return table(",".join(["step", *blocks]), rows)

    users = assert_sweeps(side_by_side("ue#_beam{}"), axes=axes)
    assert users.pass_index.tolist() == [0] * 6 + [1] * 6
    stations = assert_sweeps(side_by_side("RSRP beam {} (gNB #)"), axes=axes)
    assert (stations.summary.stations, stations.user.tolist()) == (["BS1", "BS2"], [*range(6)] * 2)
    assert "--column 'reading=node1_*'" in refused(side_by_side("node#_beam{}"), axes=axes)
    assert_sweeps("table.csv", SWEEPS_DBM[:6], column="reading=node1_*")
    assert "repeats one of" in refused(table(f"step,{BEAMS},{names('beam_{}.1')}", rows), axes=axes)


@pytest.mark.parametrize(
    ("name", "unit", "scale"),
    [
        ("beam_{}_w", "linear", 1e-3),
        ("Beam {} (W)", None, 1e-3),
        ("beam_{}", "w", 1e-3),
        ("beam_{}", "mw", 1),
        ("w{}", "linear", 1),
        ("Beam {} [\N{MICRO SIGN}W]", "linear", 1e3),
    ],
)
def test_linear_powers_in_any_unit(name, unit, scale):
    assert_sweeps(table(names(name), scale * 10 ** (SWEEPS_DBM / 10)), unit=unit)


def test_microwatts_saved_by_windows_are_not_watts():
    path = table(names("Beam {} [\N{MICRO SIGN}W]"), 1e3 * 10 ** (SWEEPS_DBM / 10))
    path.write_text(path.read_text("utf-8"), "cp1252")
    assert_sweeps(path, unit=None)


def test_the_unit_in_a_name_is_stated_and_is_not_overruled(cli):
    assert_sweeps(table(names("beam_{}_dbw"), SWEEPS_DBM - 30), unit=None)
    path = table(names("beam_{}_w"), 10 ** (SWEEPS_DBM / 10))
    assert "unit as w, not mw" in refused(path, unit="mw")
    assert "linear powers in watts" in cli("prepare", path).err


@pytest.mark.parametrize("direction", [1, -1])
def test_powers_that_are_sorted_by_rank_are_refused(direction):
    ranked_dbm = np.sort(SWEEPS_DBM.round())[:, ::direction]
    for source in (ranked_dbm, table(names("rsrp_{}"), ranked_dbm)):
        assert "sorted by strength" in refused(source, axes="users,beams", undetected="none")
        assert_sweeps(source, ranked_dbm, insist=True, axes="users,beams", undetected="none")


def test_powers_that_are_stored_as_complex_are_powers():
    power_mw = 10 ** (SWEEPS_DBM / 10) * (1 + 1e-17j)
    for source in (power_mw, table(BEAMS, power_mw)):
        assert_sweeps(source, unit="linear", axes="users,beams")


def test_sweeps_are_averaged_in_power_over_subcarriers():
    outputs = 10 ** (SWEEPS_DBM[..., None] / 20) * np.sqrt([0.5, 1.5]) * [1j, -1]
    savemat("csi.mat", {"csi": outputs})
    assert_sweeps("csi.mat", unit="amplitude", axes="users,beams,subcarriers")
    assert_sweeps(20 * np.log10(abs(outputs.T)), axes="time,beams,users")


def test_passes_may_have_names():
    rows = [
        (["north_1", "North_1.", "south_1", "n/a"][(row > 0) + row // 5], *dbm)
        for row, dbm in enumerate(SWEEPS_DBM)
    ]
    links = assert_sweeps(table(f"pass,{BEAMS}", rows), SWEEPS_DBM[:10])
    assert links.pass_index.tolist() == [0] * 5 + [1] * 5


def test_a_table_is_never_read_on_its_side_without_the_flag():
    path = table("beam,ue1,ue2,ue3", np.c_[:8, SWEEPS_DBM[:3].T])
    assert "--axes beams,users" in refused(path)
    assert_sweeps(path, SWEEPS_DBM[:3], axes="beams,users")


def test_a_log_may_end_in_log():
    assert_sweeps(table("beam,rssi_dbm", [row[1:] for row in READINGS], "sweeps.log"))


def test_a_file_for_each_link_is_told_to_be_stacked():
    Path("links").mkdir()
    for user, station in np.ndindex(3, 2):
        savemat(f"links/h_user{user}_bs{station}.mat", {"h": np.full((1, 8), 1j)})
    assert "numpy.stack" in refusal(prepared, "links", axes="users,antennas")


def test_a_radio_map_has_two_axes_of_users():
    radio_map = SWEEPS_DBM.T.reshape(8, 3, 4)
    assert "beams,users,users" in refused(radio_map)
    assert_sweeps(radio_map, axes="beams,users,users")


def test_gps_positions_keep_their_origin_and_never_pass_for_metres():
    degrees = np.c_[60.17 + 1e-4 * np.arange(12), np.full(12, 24.94)]
    assert "columns lat and lon" in refused(SWEEPS_DBM, positions=degrees)
    np.save("sweeps.npy", SWEEPS_DBM)
    links = assert_sweeps("sweeps.npy", positions=table("lat,lon", degrees))
    assert links.summary.origin_deg == [60.17, 24.94]


@pytest.mark.slow
def test_a_late_word_among_many_numbers_is_read_like_an_early_one():
    """pandas converts a long table in chunks, and each chunk could get a type of its own."""
    rows = [(f"0{row // 8 % 2}", row // 16, row % 8, -60 - row % 7) for row in range(140_000)]
    rows[-1] = (*rows[-1][:3], "N/A")
    links = prepared(table("bs,sweep,beam,rssi_dbm", rows))
    assert (links.summary.stations, links.summary.links) == (["BS00", "BS01"], 17_500)
    assert links.rewards_dbm[-1, -1] < links.summary.detect_dbm
