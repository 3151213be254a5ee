"""Every DeepMIMO format gives the same paths, and a damaged download gives none."""

import io
import json
import re
import struct
import tracemalloc
import zipfile
import zlib
from functools import partial

import numpy as np
import pytest
from scipy.io import savemat

from beamcli.radio.paths import BASIC_FIELDS
from beamcli.readers.contents import BLOCK_USERS
from tests.readers.reading import assert_holds, open_scenario, prepared, read_all, refusal
from tests.scenario_files import random_scene, write_matrices, write_v2, write_v3, write_v4

SCENE = random_scene()
POWER = "power_t001_tx000_r000"
LAYOUTS = {
    "v4 npz": write_v4,
    "v4 mat": partial(write_v4, extension="mat"),
    "v4 npy": partial(write_v4, extension="npy"),
    "v3": partial(write_v3, transmit_dbm=17.0, splits=(2, 10)),
    "v2": partial(write_v2, transmit_dbm=17.0),
}
each_layout = pytest.mark.parametrize("write", LAYOUTS.values(), ids=LAYOUTS)


def edit_sets(folder, edit):
    parameters = json.loads((folder / "params.json").read_text())
    edit(parameters["txrx_sets"])
    (folder / "params.json").write_text(json.dumps(parameters))


def files_read(folder):
    return sorted(folder.iterdir())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_scene(tmp_path, layout):
    scenario = assert_holds(LAYOUTS[layout](tmp_path / "city", SCENE), SCENE)
    assert (scenario.name, scenario.format) == ("city", f"DeepMIMO {layout[:2]}")


@each_layout
def test_a_station_that_reaches_nobody_is_read(tmp_path, write):
    scene = random_scene(unreached=range(12))
    assert_holds(write(tmp_path, scene), scene)


def test_arrays_without_path_columns_give_users_without_paths(tmp_path):
    scene = SCENE._replace(
        paths={name: type(paths)(*np.array(paths)[..., :0]) for name, paths in SCENE.paths.items()}
    )
    for extension in ("npz", "mat"):
        assert_holds(write_v4(tmp_path / extension, scene, extension), scene)


@each_layout
def test_blocks_are_bounded_and_run_on(tmp_path, write, monkeypatch):
    monkeypatch.setattr("beamcli.readers.contents.BLOCK_USERS", 5)
    assert_holds(write(tmp_path, SCENE), SCENE)
    with open_scenario(tmp_path) as scenario:
        assert max(len(block.user) for block in scenario.blocks("BS1")) == 5


def test_v4_needs_little_more_memory_than_its_four_path_arrays(tmp_path):
    scene = random_scene(users=12 * BLOCK_USERS, stations=1, slots=10)
    write_v4(tmp_path, scene, "npy")
    tracemalloc.start()
    with open_scenario(tmp_path) as scenario:
        users = sum(len(block.user) for block in scenario.blocks("BS1"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert users == len(scene.users_m)
    assert peak_bytes < 1.6 * np.array(scene.paths["BS1"][:4]).nbytes


def test_v4_users_run_on_across_sets_in_numeric_order(tmp_path):
    assert_holds(write_v4(tmp_path, SCENE, splits=range(1, 12)), SCENE)


def test_v4_stations_go_by_name_not_by_set(tmp_path):
    scene = random_scene(stations=4)
    names = ["TX_5", "TX_3", "TX_10", "TX_8"]
    scene = scene._replace(
        paths=dict(zip(names, scene.paths.values(), strict=True)),
        stations_m=dict(zip(names, scene.stations_m.values(), strict=True)),
    )
    scenario = assert_holds(write_v4(tmp_path, scene, station_ids=[3, 4, 7, 10]), scene)
    assert list(scenario.stations) == ["TX_3", "TX_5", "TX_8", "TX_10"]


def test_v4_points_of_one_set_get_their_own_names(tmp_path):
    write_v4(tmp_path, SCENE)
    for file in tmp_path.glob("*_t002_*"):
        file.rename(tmp_path / file.name.replace("t002_tx000", "t001_tx001"))
    edit_sets(tmp_path, lambda sets: sets["txrx_set_1"].update(num_points=2, name="roof"))
    edit_sets(tmp_path, lambda sets: sets.pop("txrx_set_2"))
    _, users = read_all(tmp_path)
    assert list(users) == ["roof_0", "roof_1"]
    np.testing.assert_array_equal(users["roof_1"].paths, SCENE.paths["BS2"])


def test_v4_sets_of_one_name_are_told_apart(tmp_path):
    edit_sets(write_v4(tmp_path, SCENE), lambda sets: sets["txrx_set_2"].update(name="BS1"))
    assert list(read_all(tmp_path)[1]) == ["BS1_set1", "BS1_set2"]


def test_v4_direct_path_counts_in_any_slot(tmp_path):
    write_v4(tmp_path, SCENE)
    inter = np.tile([1.0, 0, 1, 1], (12, 1))
    write_matrices(tmp_path / "inter_t001_tx000_r000.npz", inter=inter)
    has_second_path = np.isfinite(SCENE.paths["BS1"].gain_db[:, 1])
    np.testing.assert_array_equal(read_all(tmp_path)[1]["BS1"].direct.any(axis=1), has_second_path)


def test_v3_dual_polarisation_reads_vertical_to_vertical(tmp_path):
    assert_holds(write_v3(tmp_path, SCENE, channels="channels_VV"), SCENE)


def test_v3_station_position_falls_back_on_the_station_file(tmp_path):
    write_v3(tmp_path, SCENE, tx_loc=False)
    savemat(tmp_path / "BS2_BS.mat", {"rx_locs": [[0, 0, 0, 0, 0], [7, 8, 9, 0, 0]]})
    first, second = read_all(tmp_path)[0].stations.values()
    assert first is None
    assert second.tolist() == [7, 8, 9]


def test_v1_has_paths_but_no_station_positions_or_line_of_sight(tmp_path):
    scenario, users = read_all(write_v2(tmp_path, SCENE, version=1))
    assert (scenario.format, scenario.stations["BS1"]) == ("DeepMIMO v1", None)
    assert not users["BS1"].direct.any()
    np.testing.assert_array_equal(users["BS1"].paths, SCENE.paths["BS1"])


@each_layout
def test_station_to_station_files_change_nothing(tmp_path, write):
    scene = random_scene(stations=1)
    digest = assert_holds(write(tmp_path, scene), scene).digest
    for name in ["BS1_BS", "power_t001_tx000_r001", "city.1.CIR.BSBS", "city.BSBS.params"]:
        savemat(tmp_path / f"{name}.mat", {"rx_locs": np.ones((1, 5))})
    assert assert_holds(tmp_path, scene).digest == digest


@each_layout
def test_digest_follows_the_paths_and_not_the_folder_name(tmp_path, write):
    digest = read_all(write(tmp_path / "a", SCENE))[0].digest
    assert read_all((tmp_path / "a").rename(tmp_path / "b"))[0].digest == digest
    assert read_all(write(tmp_path / "c", random_scene(seed=1)))[0].digest != digest


@each_layout
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_any_truncated_file_is_named(tmp_path, write, share):
    for file in files_read(write(tmp_path, random_scene(stations=1))):
        content = file.read_bytes()
        file.write_bytes(content[: int(share * len(content))])
        assert file.name in refusal(read_all, tmp_path)
        file.write_bytes(content)


@each_layout
def test_any_missing_file_is_named(tmp_path, write):
    for file in files_read(write(tmp_path, SCENE)):
        if "params" not in file.name and "TX_Loc" not in file.name:
            hidden = file.rename(tmp_path / "hidden")
            optional = re.search("delay|aoa_az|aoa_el|DoA", file.name)
            assert (f"the {optional[0]} file" if optional else file.name) in refusal(
                read_all, tmp_path
            )
            if optional:
                read_all(tmp_path, BASIC_FIELDS)
            hidden.rename(file)


@each_layout
def test_a_file_from_a_smaller_scenario_is_named(tmp_path, write):
    folder = write(tmp_path / "whole", SCENE)
    for other in files_read(write(tmp_path / "short", random_scene(users=11))):
        file = folder / other.name.replace("10-11", "10-12")
        if not any(word in file.name for word in ["params", "tx_pos", "TX_Loc", "0-2", "2-10"]):
            content = file.read_bytes()
            file.write_bytes(other.read_bytes())
            assert file.name in refusal(read_all, folder)
            file.write_bytes(content)


def test_v2_files_that_list_different_paths_are_refused(tmp_path):
    write_v2(tmp_path, SCENE)
    (tmp_path / "city.1.DoD.mat").write_bytes((tmp_path / "city.2.DoD.mat").read_bytes())
    assert "list different paths" in refusal(read_all, tmp_path)


def test_v3_chunks_that_overlap_are_refused(tmp_path):
    write_v3(tmp_path, SCENE)
    write_v3(tmp_path, SCENE, splits=[6])
    assert "runs into the next chunk" in refusal(read_all, tmp_path)


@pytest.mark.parametrize(("key", "value"), [("phase", np.nan), ("power", np.inf), ("power", 1e9)])
def test_a_path_that_is_not_whole_is_refused(tmp_path, key, value):
    write_v4(tmp_path, SCENE)
    write_matrices(tmp_path / f"{key}_t001_tx000_r000.npz", **{key: np.full((12, 4), value)})
    assert "user 0 has a path" in refusal(read_all, tmp_path)


def test_a_pickle_is_refused_and_never_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    write_matrices(write_v4(tmp_path, SCENE) / f"{POWER}.npz", power=np.array([Touches()]))
    assert f"{POWER}.npz holds a pickle" in refusal(read_all, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("rows", "cause"), [(10**12, "past the limit"), (10**7, "ends before")])
def test_a_numpy_header_that_claims_a_huge_shape_is_refused(tmp_path, rows, cause):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (rows, 25)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(write_v4(tmp_path, SCENE) / f"{POWER}.npz", "w") as archive:
        archive.writestr("power.npy", header.getvalue())
    assert cause in refusal(read_all, tmp_path)


def test_a_matlab_cell_array_that_claims_a_huge_shape_is_refused(tmp_path):
    file = write_v3(tmp_path, SCENE) / "BS1_UE_0-12.mat"
    shape, claim = struct.pack("<2i", 1, 12), struct.pack("<2i", 2**15, 2**15)
    file.write_bytes(file.read_bytes().replace(shape, claim, 1))
    assert "(32768, 32768) does not match" in refusal(read_all, tmp_path)


@pytest.mark.parametrize(("size", "cause"), [(2**32 - 8, "past the limit"), (64, "holds no array")])
def test_a_matlab_array_that_inflates_too_far_is_refused(tmp_path, size, cause):
    file = write_v4(tmp_path, SCENE, "mat") / f"{POWER}.mat"
    packed = zlib.compress(struct.pack("<II", 14, size) + bytes(2**20))
    file.write_bytes(file.read_bytes()[:128] + struct.pack("<II", 15, len(packed)) + packed)
    assert cause in refusal(read_all, tmp_path)


def test_a_matlab_7_3_file_is_refused_with_the_remedy(tmp_path):
    (write_v3(tmp_path, SCENE) / "params.mat").write_bytes(bytes(124) + b"\x00\x02IM")
    assert "-v7" in refusal(read_all, tmp_path)


@pytest.mark.parametrize("points", ["txrx_set_0", "txrx_set_1"])
def test_too_many_users_or_stations_are_refused(tmp_path, points):
    edit_sets(write_v4(tmp_path, SCENE), lambda sets: sets[points].update(num_points=10**12))
    assert "past the limit" in refusal(read_all, tmp_path)


def test_parameters_without_arrays_are_refused(tmp_path):
    for file in write_v4(tmp_path, SCENE).glob("*.npz"):
        file.unlink()
    assert f"lacks {POWER}" in refusal(read_all, tmp_path)


@each_layout
def test_one_downloaded_station_is_read_if_it_is_the_one_wanted(tmp_path, write):
    whole = prepared(write(tmp_path, SCENE), bs="BS1")
    for file in tmp_path.iterdir():
        if re.search(r"BS2_|_t002_|city\.2\.", file.name):
            file.unlink()
    np.testing.assert_array_equal(prepared(tmp_path, bs="BS1").rewards_dbm, whole.rewards_dbm)
    assert "To do without BS2, name the others with --bs" in refusal(prepared, tmp_path)
    assert "Is the download complete?" in refusal(prepared, tmp_path, bs="BS2")


def test_an_elevation_from_the_horizon_is_refused(tmp_path):
    elevation_deg = 90 - SCENE.paths["BS1"].zenith_deg
    write_matrices(write_v4(tmp_path, SCENE) / "aod_el_t001_tx000_r000.npz", aod_el=elevation_deg)
    assert "An elevation e from the horizon becomes 90 - e" in refusal(read_all, tmp_path)


def test_v2_stations_that_are_a_copy_of_the_users_are_unknown(tmp_path):
    write_v2(tmp_path, SCENE)
    (tmp_path / "city.TX_Loc.mat").write_bytes((tmp_path / "city.Loc.mat").read_bytes())
    assert prepared(tmp_path).summary.station_positions_m == [None, None]


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2840\n"
    (write_v3(tmp_path, SCENE) / "BS1_UE_0-12.mat").write_text(pointer)
    assert "Git LFS pointer, not the data. Fetch it" in refusal(read_all, tmp_path)


@pytest.mark.parametrize(
    ("key", "setting"), [("delay", {"bandwidth_mhz": 100}), ("aoa_el", {"user_antennas": 4})]
)
def test_a_setting_names_the_array_that_it_lacks(tmp_path, key, setting):
    (write_v4(tmp_path, SCENE) / f"{key}_t001_tx000_r000.npz").unlink()
    assert prepared(tmp_path).summary.links == 22
    message = refusal(prepared, tmp_path, **setting)
    assert message.startswith(f"--{next(iter(setting)).replace('_', '-')} needs")
    assert f"the {key} file" in message


def converted_by(folder, tracer, **first_station):
    parameters = json.loads((folder / "params.json").read_text())
    parameters["rt_params"]["raytracer_name"] = tracer
    parameters["txrx_sets"]["txrx_set_1"] |= first_station
    (folder / "params.json").write_text(json.dumps(parameters))
    return folder


@pytest.mark.parametrize("stored_as", ["ours", "sionna", "sionna with an array", "matlab"])
def test_a_tracers_phases_are_corrected_once(tmp_path, stored_as):
    scene = random_scene(stations=1)
    paths = scene.paths["BS1"]
    delay_s = np.float32(paths.delay_s * np.random.default_rng(0).uniform(1, 2, (12, 4)))
    passband = np.exp(1j * np.radians(paths.phase_deg))
    if stored_as != "sionna with an array":  # There element 0 gives a direct path a phase too.
        passband[::2, 0] = 1
    baseband = passband * np.exp(-2j * np.pi * 28e9 * delay_s.astype(float))
    written = {"ours": baseband, "matlab": baseband.conj()}.get(stored_as, passband)
    stored = paths._replace(phase_deg=np.angle(written, deg=True), delay_s=delay_s)
    folder = write_v4(tmp_path, scene._replace(paths={"BS1": stored}))
    tracers = ["Sionna Ray Tracing", "MATLAB Ray Tracing"]
    for tracer in (name for name in tracers if stored_as[:6] in ("ours", name[:6].lower())):
        scenario, users = read_all(converted_by(folder, tracer))
        found = np.exp(1j * np.radians(users["BS1"].paths.phase_deg))
        np.testing.assert_allclose(found, baseband, atol=1e-4)
        assert (tracer[:6] in str(scenario.understood)) == (stored_as != "ours")


@pytest.mark.parametrize(
    ("tracer", "stations"), [("Sionna Ray Tracing", 1), ("Wireless Insite", 2)]
)
def test_the_antennas_of_a_sionna_station_are_one_station(tmp_path, tracer, stations):
    for file in write_v4(tmp_path, random_scene(stations=1)).glob("*_tx000_*"):
        file.with_name(file.name.replace("tx000", "tx001")).write_bytes(file.read_bytes())
    scenario, _ = read_all(converted_by(tmp_path, tracer, num_points=2, num_ant=2))
    assert len(scenario.stations) == stations


def test_aodt_angles_become_zeniths_that_look_back_along_the_ray(tmp_path):
    scene = random_scene(stations=1)
    paths = scene.paths["BS1"]
    paths = paths._replace(arrival_azimuth_deg=paths.phase_deg)
    azimuth, zenith = np.radians(paths.arrival_azimuth_deg), np.radians(paths.arrival_zenith_deg)
    travel = -np.exp(1j * azimuth) * np.sin(zenith), -np.cos(zenith)
    stored = paths._replace(
        zenith_deg=90 - paths.zenith_deg,
        arrival_azimuth_deg=np.angle(travel[0], deg=True),
        arrival_zenith_deg=np.degrees(np.arctan2(travel[1], abs(travel[0]))),
    )
    for name, written in {"converted": stored, "mended": paths}.items():
        folder = write_v4(tmp_path / name, scene._replace(paths={"BS1": written}))
        _, users = read_all(converted_by(folder, "Aerial Omniverse Digital Twin"))
        np.testing.assert_allclose(users["BS1"].paths, paths, atol=1e-3)
