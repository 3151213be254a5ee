"""A file with two meanings is refused, and the flag that the refusal names gives the right one."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from beamcli import open_cache, prepare
from tests.readers.reading import prepared, refusal

RANDOM = np.random.default_rng(0)
BEST = np.arange(1, 13) % 8
# 12 sweeps of 8 beams, which fall by 3 dB a beam from the best.
SWEEPS_DBM = (-60 - 3 * abs(np.arange(8) - BEST[:, None]) - RANDOM.random((12, 8))).round(1)
READINGS = [(sweep, beam, dbm) for (sweep, beam), dbm in np.ndenumerate(SWEEPS_DBM)]
BEAMS = ",".join(f"beam_{beam}" for beam in range(8))


def table(header, rows, name="table.csv"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (path := Path(name)).write_text("\n".join(filter(None, lines)), encoding="utf-8")
    return path


def assert_sweeps(source, expected_dbm=SWEEPS_DBM, **settings):
    """NaN in `expected_dbm` is a beam that was not detected."""
    links = prepared(source, **{"unit": "dbm"} | settings)
    stand_in_dbm = (links.summary.detect_dbm or np.nan) - 10
    expected_dbm = np.where(np.isnan(expected_dbm), stand_in_dbm, expected_dbm)
    np.testing.assert_allclose(links.rewards_dbm, expected_dbm, atol=1e-4)
    return links


def refused(source, **settings):
    return refusal(prepared, source, **{"unit": "dbm"} | settings)


def steering(azimuth_cosine, zenith_cosine, y, z):
    """Channels of one path (users, elements), for elements at y and z in half wavelengths."""
    return np.exp(1j * np.pi * (np.outer(azimuth_cosine, y) + np.outer(zenith_cosine, z)))


@pytest.mark.parametrize("marker", [-100, -999, 0, -1, 255, -128.5])
@pytest.mark.parametrize("layout", ["wide", "long", "array"])
def test_a_marker_is_refused_until_it_is_named(marker, layout):
    marked = np.where(SWEEPS_DBM < -72, marker, SWEEPS_DBM)
    source = {
        "wide": table(BEAMS, marked, "wide.csv"),
        "long": table("sweep,beam,rssi", [(*at, dbm) for at, dbm in np.ndenumerate(marked)]),
        "array": np.float32(marked),
    }[layout]
    assert f"--undetected {marker} " in refused(source)
    links = assert_sweeps(source, np.where(SWEEPS_DBM < -72, np.nan, SWEEPS_DBM), undetected=marker)
    assert links.summary.undetected_share == pytest.approx(np.mean(SWEEPS_DBM < -72))
    assert f"--undetected {marker} " in refused(source, undetected=-77777)
    if abs(marker) < 400:
        assert_sweeps(source, marked, undetected="none")


def test_other_spellings_of_a_marker():
    weak, expected_dbm = SWEEPS_DBM < -72, np.where(SWEEPS_DBM < -72, np.nan, SWEEPS_DBM)
    assert_sweeps(table(BEAMS, np.where(weak, "LOST", SWEEPS_DBM)), expected_dbm, undetected="lost")
    linear = np.where(weak, -1, 10 ** (SWEEPS_DBM / 10))
    assert "--undetected -1 " in refused(linear, unit="linear")
    assert_sweeps(linear, expected_dbm, unit="linear", undetected=-1)
    beyond = np.where(weak, -100, SWEEPS_DBM)
    beyond[0, 0] = -140
    assert "--undetected -100 " in refused(beyond)


def test_whole_readings_that_recur_are_no_marker():
    for seed in range(20):
        whole_dbm = np.random.default_rng(seed).normal(-75, 6, (40, 16)).round()
        assert_sweeps(whole_dbm, whole_dbm, axes="users,beams")


def test_one_reading_cannot_move_the_threshold_and_a_flag_sets_it():
    sweeps_dbm = RANDOM.uniform(-110, -60, (200, 16))
    sweeps_dbm[sweeps_dbm < -87.5] = np.nan
    plain = assert_sweeps(sweeps_dbm, sweeps_dbm)
    assert plain.summary.detect_dbm == -89
    sweeps_dbm[0, np.nanargmin(sweeps_dbm[0])] = -140
    stray = prepared(sweeps_dbm, unit="dbm")
    assert stray.summary.detect_dbm == -89
    np.testing.assert_array_equal(stray.rewards_dbm[1:], plain.rewards_dbm[1:])
    stated = assert_sweeps(sweeps_dbm[1:], sweeps_dbm[1:], detect_dbm=-80)
    assert stated.summary.detect_dbm == -80
    assert stated.summary.undetected_share == pytest.approx(np.mean(~(sweeps_dbm[1:] >= -80)))


@pytest.mark.parametrize("extra", ["rsrp_rx0,rsrp_rx1", "pos_1,pos_2", "noise0,noise1"])
def test_named_columns_win_over_numbered_ones(extra):
    rows = [(*reading, reading[2] - 1, reading[2] - 2) for reading in READINGS]
    assert_sweeps(table(f"sweep,beam,rsrp_dbm,{extra}", rows))
    for header, choices in {
        "sweep,beam,level": ["reading=level"],
        "sweep,codeword,rsrp_dbm": ["beam=codeword"],
        "run,codeword,level": ["sweep=run", "beam=codeword", "reading=level"],
    }.items():
        path = table(f"{header},{extra}", rows)
        if header.startswith("sweep"):
            assert "--column beam=NAME --column reading=NAME" in refused(path)
        assert_sweeps(path, column=choices)


def test_columns_without_a_header_are_named_by_their_numbers():
    path = table("", READINGS)
    assert "Add a header" in refused(path)
    assert_sweeps(path, column=["sweep=1", "beam=2", "reading=3"])
    path = table("", [(row, *dbm) for row, dbm in enumerate(SWEEPS_DBM)])
    assert_sweeps(path, column="ignore=1")


def test_the_transmit_power_is_no_reading():
    assert_sweeps(table("sweep,beam,snr_db,tx_power_dbm", [(*each, 30) for each in READINGS]))


@pytest.mark.parametrize(
    "names", ["beam_{0},rsrp_{0}", "SSB ID {0},L1-RSRP {0} (dBm)", "top{0}_beam,top{0}_rsrp"]
)
def test_a_report_of_the_strongest_beams(names):
    strongest = np.argsort(-SWEEPS_DBM, axis=1)[:, :4]
    rows = [
        [0.02 * row, *(cell for beam in beams for cell in (beam, SWEEPS_DBM[row, beam]))]
        for row, beams in enumerate(strongest)
    ]
    rows[5][-2:] = "", ""
    expected_dbm = np.full_like(SWEEPS_DBM, np.nan)
    np.put_along_axis(expected_dbm, strongest, np.take_along_axis(SWEEPS_DBM, strongest, 1), 1)
    expected_dbm[5, strongest[5, -1]] = np.nan
    header = ",".join(["time", *(names.format(place) for place in range(1, 5))])
    assert_sweeps(table(header, rows), expected_dbm)
    path = table(",".join(["time", *(f"beam_{n},level_{n}" for n in range(4))]), rows)
    assert "--column 'reading=NAME*'" in refused(path)
    assert_sweeps(path, expected_dbm, column="reading=level*")


def test_a_report_of_several_cells_or_of_differences_is_refused():
    cells = table("pci_1,beam_1,rsrp_1,pci_2,beam_2,rsrp_2", [(7, 0, -60, 8, 1, -70)])
    assert "a row for each reading" in refused(cells)
    silent_first = table("beam_1,rsrp_1,beam_2,rsrp_2", [["NaN"] * 4, (1, -60, 0, -70)])
    assert_sweeps(silent_first, [[-70, -60]])
    assert "rsrp_1" in refused(table("beam_1,rsrp_1,beam_2,diff_2", [(3, -60, 1, 4)]))


@pytest.mark.parametrize(
    ("first", "label", "name"),
    [
        ("beam", "{}", "spot_{}"),
        ("", "Beam {}", "P{}"),
        ("SSB", "SSB{}", "UE {}"),
        ("", "{}", "point{}"),
        ("angle", "{}0", "loc{}"),
    ],
)
def test_a_row_for_each_beam(first, label, name):
    header = ",".join([first, *(name.format(sweep) for sweep in range(12))])
    path = table(header, [(label.format(beam), *dbm) for beam, dbm in enumerate(SWEEPS_DBM.T)])
    assert "--axes beams,users" in refused(path)
    assert_sweeps(path, axes="beams,users")


def test_a_best_beam_and_its_power_beside_the_beams():
    rows = [(dbm.argmax(), dbm.max(), *dbm) for dbm in SWEEPS_DBM]
    assert_sweeps(table(f"best_beam,max_power,{BEAMS}", rows))
    path = table(f"beam,power,{BEAMS}", rows)
    assert_sweeps(path)
    assert_sweeps(path, axes="users,beams")


def test_a_log_is_divided_where_its_beams_start_again():
    ticking = [(1700000000 + row // 3, beam, dbm) for row, (_, beam, dbm) in enumerate(READINGS)]
    assert_sweeps(table("timestamp,beam,rssi", ticking))
    # The second sweep lacks the beam that the first lacked not, and the other way round.
    expected_dbm = SWEEPS_DBM.copy()
    expected_dbm[[0, 1, 4], [7, 0, 3]] = np.nan
    heard = [row for row, dbm in zip(ticking, expected_dbm.flat, strict=True) if dbm < 0]
    path = table("timestamp,beam,rssi", heard)
    assert "--column ignore=NAME" in refused(path)
    assert_sweeps(path, expected_dbm, column="ignore=timestamp")
    links = assert_sweeps(
        table("tx_beam,rx_beam,rssi", [(0, *row[1:]) for row in heard]), expected_dbm
    )
    assert links.summary.user_beams == 1
    falling = table("beam,rssi", [(7 - beam, dbm) for _, beam, dbm in heard])
    assert_sweeps(falling, expected_dbm[:, ::-1])
    one_user = [(5, 0.01 * row, beam, dbm) for row, (_, beam, dbm) in enumerate(READINGS)]
    assert_sweeps(table("ue,time,beam,rssi", one_user))


def test_a_left_over_column_that_tells_readings_apart_needs_a_role():
    rows = [(sweep // 2, sweep % 2, beam, dbm) for sweep, beam, dbm in READINGS]
    path = table("point,panel,beam,rssi", rows)
    assert "ROLE=panel" in refused(path)
    pairs_dbm = SWEEPS_DBM.reshape(6, 2, 8).transpose(0, 2, 1).reshape(6, 16)
    assert_sweeps(path, pairs_dbm, column="user_beam=panel")
    assert_sweeps(path, column=["sweep=point", "sweep=panel"])


@pytest.mark.parametrize("in_turn", [False, True])
def test_repeated_readings_are_averaged_in_power(in_turn):
    rows = [(sweep, beam, dbm + step) for sweep, beam, dbm in READINGS for step in (-3, 3)]
    rows = rows[::2] + rows[1::2] if in_turn else rows
    mean_db = 10 * np.log10((10**0.3 + 10**-0.3) / 2)
    assert_sweeps(table("point,beam,rssi", rows), SWEEPS_DBM + mean_db)


@pytest.mark.parametrize("name", ["az={}", "{}°", "az{}", "Beam at {:+} deg (dBm)", "angle_{}"])
@pytest.mark.parametrize("first_deg", [-45, -50, -37.5, -120])
def test_angles_in_the_header_keep_their_signs(name, first_deg):
    angles_deg = first_deg + 15 * np.arange(8)
    links = assert_sweeps(table(",".join(map(name.format, angles_deg)), SWEEPS_DBM))
    assert links.beam_ids.tolist() == angles_deg.tolist()


@pytest.mark.parametrize("header", ["-30,-20,0,30", "0,10,20,30", "45,15,-15,-45"])
def test_bare_angles_are_not_a_sweep(header):
    assert "looks like beam angles" in refused(table(header, SWEEPS_DBM[:, :4]))
    assert "looks like beam angles" in refused(table(f",{header}", np.c_[:12, SWEEPS_DBM[:, :4]]))


def test_several_series_may_all_be_beams():
    path = table("dft0,dft1,dft2,dft3,pn0,pn1,pn2,omni", SWEEPS_DBM)
    assert "--column 'reading=NAME*'" in refused(path)
    assert_sweeps(path, column="reading=*")
    path = table(",".join(f"az{az}_el{el}" for el in (0, 9) for az in (-9, 0, 9, 18)), SWEEPS_DBM)
    assert "--axes users,beams" in refused(path)
    assert_sweeps(path, axes="users,beams")


def test_a_frame_number_that_comes_round_again_is_not_averaged():
    path = table("frame,ssb,rsrp", [(sweep % 4, beam, dbm) for sweep, beam, dbm in READINGS])
    assert "--column ignore=NAME" in refused(path)
    assert_sweeps(path, column="ignore=frame")
    assert prepared(path, unit="dbm", column="sweep=frame").summary.links == 4


def test_other_names_of_beams():
    assert_sweeps(table(BEAMS.replace("_", "-"), SWEEPS_DBM))
    assert_sweeps(table("time,-45,-30,-20,-10,0,10,20,45", np.c_[:12, SWEEPS_DBM]))
    path = table("az_m10,az_0,az_10", SWEEPS_DBM[:, :3])
    assert "az_m10 may be one" in refused(path)
    assert_sweeps(path, SWEEPS_DBM[:, 1:3], column="ignore=az_m10")
    path = table("left,ahead,right", SWEEPS_DBM[:, :3])
    assert "--axes users,beams" in refused(path)
    assert_sweeps(path, SWEEPS_DBM[:, :3], axes="users,beams")


@pytest.mark.parametrize("name", ["tx{0}_rx{1}_dbm", "UE beam {1} / gNB beam {0}"])
def test_pairs_in_the_header(name):
    header = ",".join(name.format(*pair) for pair in np.ndindex(4, 2))
    assert assert_sweeps(table(header, SWEEPS_DBM)).summary.user_beams == 2


def test_pairs_with_a_row_for_each_beam_of_the_user():
    rows = [(sweep, rx, *SWEEPS_DBM[sweep, rx::2]) for sweep, rx in np.ndindex(12, 2)]
    assert_sweeps(table("point,rx_beam,beam_0,beam_1,beam_2,beam_3", rows))


def test_a_row_without_a_fix_has_no_position():
    degrees = [(0, 0), *((60.17, 24.94 + 0.0002 * step) for step in range(11))]
    links = assert_sweeps(table(f"lat,lon,{BEAMS}", np.c_[degrees, SWEEPS_DBM]), SWEEPS_DBM[1:])
    assert links.summary.left_out == {"without a position": 1}
    np.testing.assert_allclose(links.position_m[:, 0], 11.06 * np.arange(11), atol=0.05)


@pytest.mark.parametrize(
    ("header", "choices"),
    [
        (",0,1", []),
        ("Unnamed: 0,0,1", []),
        ("ue_id,pos_x,pos_y", []),
        ("id,pos_1,pos_2", []),
        ("id,east,north", ["x=east", "y=north"]),
        ("0,1,2", ["x=1", "y=2"]),
        ("", ["x=2", "y=3"]),
    ],
)
def test_an_index_is_never_a_coordinate(header, choices):
    places_m = RANDOM.uniform(0, 100, (12, 2)).round(2)
    np.save("sweeps.npy", SWEEPS_DBM)
    settings = {"positions": table(header, [(user, *xy) for user, xy in enumerate(places_m)])}
    if choices:
        assert "--column x=NAME" in refused("sweeps.npy", **settings)
    links = assert_sweeps("sweeps.npy", column=choices, **settings)
    np.testing.assert_allclose(links.position_m, np.c_[places_m, np.zeros(12)], atol=1e-5)


def test_amplitudes_are_squared():
    outputs = 10 ** (SWEEPS_DBM / 20) * np.exp(2j * np.pi * RANDOM.random(SWEEPS_DBM.shape))
    assert "--unit amplitude" in refused(outputs, unit="linear", axes="users,beams")
    assert "--unit amplitude" in refused(abs(outputs), unit=None)
    for values in (outputs, abs(outputs), table(BEAMS, outputs)):
        assert_sweeps(values, unit="amplitude", axes="users,beams")
    parts = np.stack([outputs.real, outputs.imag])
    assert_sweeps(parts, unit="amplitude", axes="real_imag,users,beams")


def test_a_refusal_of_the_unit_can_be_overridden():
    flat_db = 5 + SWEEPS_DBM / 100
    assert "--insist" in refused(flat_db)
    assert_sweeps(flat_db, flat_db, insist=True)


def test_a_planar_array_numbered_down_its_columns():
    beam = RANDOM.permutation(32)[:12]
    cosines = (4 - beam % 8) / 4, (2 - beam // 8) / 2  # Those of the DFT's beams.
    element = np.arange(32)
    channels = steering(*cosines, element // 4, -(element % 4))
    design = {"axes": "users,antennas", "antennas": "8x4", "codebook": "dft", "beams": "8x4"}
    assert "--element-order columns" in refusal(prepared, channels, **design)
    rewards_dbm = prepared(channels, element_order="columns", **design).rewards_dbm
    assert rewards_dbm.argmax(axis=1).tolist() == beam.tolist()
    np.testing.assert_allclose(rewards_dbm.max(axis=1), 30 + 10 * np.log10(32), atol=1e-4)
    assert prepared(channels, element_order="rows", **design).rewards_dbm.max(axis=1).mean() < 44
    by_rows = steering(*cosines, element % 8, element // 8)
    assert prepared(by_rows, **design).rewards_dbm.argmax(axis=1).tolist() == beam.tolist()

    np.save("weights.npy", channels)
    own = {"links": 2, "antennas": "8x4", "weights": "weights.npy"}
    assert "--element-order columns" in refusal(prepared, "synthetic", **own)
    with open_cache(prepare("synthetic", element_order="columns", **own).path) as cache:
        np.testing.assert_allclose(abs(np.sum(cache.codebook.weights * by_rows.conj(), 1)), 32**0.5)

    at_user = {"axes": "users,user_antennas,antennas", "user_antennas": "8x4", "user_beams": "8x4"}
    pairs = channels[..., None] * [1, 1], {"codebook": "dft", "beams": 1, **at_user}
    assert "--element-order columns" in refusal(prepared, pairs[0], **pairs[1])
    links = prepared(pairs[0], element_order="columns", **pairs[1])
    assert links.rewards_dbm.argmax(axis=1).tolist() == beam.tolist()


def test_a_square_array_whose_users_spread_up_and_down_is_refused():
    cosines, element = (np.linspace(-0.8, 0.8, 12), RANDOM.uniform(-0.3, 0, 12)), np.arange(16)
    design = {"axes": "users,antennas", "antennas": "4x4"}
    by_rows = prepared(steering(*cosines, element % 4, element // 4), **design)
    channels = steering(*cosines, element // 4, -(element % 4))
    assert "--element-order columns" in refusal(prepared, channels, **design)
    by_columns = prepared(channels, element_order="columns", **design)
    np.testing.assert_allclose(by_columns.rewards_dbm, by_rows.rewards_dbm, atol=1e-3)


def test_paths_are_summed_and_time_is_averaged():
    taps = RANDOM.normal(size=(6, 1, 16, 4, 3, 2)).view(complex)[..., 0]
    summed_dbm = [
        prepared(taps[..., step].sum(axis=-1), axes="users,antennas").rewards_dbm
        for step in range(3)
    ]
    one = prepared(taps[..., :1], axes="users,antennas,paths")
    np.testing.assert_allclose(one.rewards_dbm, summed_dbm[0], atol=1e-4)
    mean_dbm = 10 * np.log10(np.mean(10 ** (np.array(summed_dbm) / 10), axis=0))
    whole = prepared(taps, axes="users,antennas,paths,time")
    np.testing.assert_allclose(whole.rewards_dbm, mean_dbm, atol=1e-4)


def test_matlab_cells_are_stacked():
    channels = RANDOM.normal(size=(2, 4, 1, 8, 2, 2)).view(complex)[..., 0]

    def cells(members):
        (row := np.empty((1, len(members)), object))[0] = members
        return row

    def station(users):
        return {
            "user": cells([{"channel": h, "loc": [[n, 7.0, 1.5]]} for n, h in enumerate(users)])
        }

    savemat("one.mat", {"dataset": cells([station(channels[0])])})
    assert "(4, 1, 8, 2)" in refusal(prepared, "one.mat", axes="users,antennas")
    axes = "users,antennas,subcarriers"
    links = prepared("one.mat", axes=axes, positions="dataset.user.loc")
    np.testing.assert_array_equal(links.rewards_dbm, prepared(channels[0], axes=axes).rewards_dbm)
    assert links.position_m[3].tolist() == [3, 7, 1.5]
    savemat("two.mat", {"dataset": cells([station(users) for users in channels])})
    assert prepared("two.mat", axes=f"stations,{axes}").summary.stations == ["BS1", "BS2"]


def test_a_workbook_is_told_to_become_a_csv():
    Path("book.xlsx").write_bytes(b"PK\x03\x04")
    assert "as CSV" in refused("book.xlsx")
    assert "as CSV" in refusal(prepared, "synthetic", weights="book.xlsx")


def test_a_misspelt_source_is_named_before_its_settings(cli):
    Path("study.toml").write_text('source = "Synthetic"\nlinks = 6\nalgo = "random"')
    assert "'Synthetic'. Did you mean 'synthetic'?" in cli.refusal("run", "--config", "study.toml")


def test_probing_beams_follow_the_data_beams():
    weights = np.exp(2j * np.pi * RANDOM.random((8, 4))) / 2
    np.save("weights.npy", weights)
    made = prepare(SWEEPS_DBM, unit="dbm", data_beams=5, weights="weights.npy", antennas=4)
    with open_cache(made.path) as cache:
        both = [cache.column("rewards_dbm"), cache.column("probes_dbm")]
        np.testing.assert_array_equal(np.hstack(both), np.float32(SWEEPS_DBM))
        np.testing.assert_allclose(cache.codebook.weights, weights[:5])
        np.testing.assert_allclose(cache.probing_codebook.weights, weights[5:])
    assert (made.summary.beams, made.summary.probing_beams) == (5, 3)
    assert "has 8 beams" in refused(SWEEPS_DBM, data_beams=9)


def test_prepare_says_what_it_understood(cli):
    rows = [(sweep, beam, dbm if dbm > -72 else -100, 21) for sweep, beam, dbm in READINGS]
    said = cli(
        "prepare",
        table("run,SSB,rssi_dbm,temp", rows),
        "--column",
        "sweep=run",
        "--undetected",
        "-100",
    ).err
    assert "reading: rssi_dbm; beam: SSB; sweep: run; ignored: temp" in said
    assert f"Not detected: {(SWEEPS_DBM <= -72).sum()} of 96 readings" in said
    np.save("H.npy", np.ones((3, 1, 4, 2), complex))
    said = cli("prepare", "H.npy", "--axes", "users,antennas,paths").err
    assert "3 users, 4 antennas, 2 paths (summed)" in said
