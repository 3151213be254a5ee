from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from beamcli import open_cache, prepare
from beamcli.dataset.cache import CacheWriter
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from tests.scenario_files import (
    random_scene,
    scene_of,
    write_deepsense,
    write_v2,
    write_v3,
    write_v4,
)

NAN = np.nan


def column(prepared, name="rewards_dbm"):
    with open_cache(prepared.path) as cache:
        return cache.column(name)


@pytest.fixture
def city():
    return write_v4(Path("city"), random_scene())


def test_the_cache_holds_what_users_script_against(city, cli):
    assert "Kept 22 links of 180 beams; left out 2 without a path" in cli("prepare", city).err
    with h5py.File("cache/city.h5") as file:
        assert file["rewards_dbm"].shape == (22, 180)
        assert file["bs"].asstr()[:].tolist() == ["BS1"] * 11 + ["BS2"] * 11
        assert file["user"][:4].tolist() == [0, 1, 3, 4]
        assert file["line_of_sight"][:4].tolist() == [True, False, False, True]
        assert file["position_m"][1].tolist() == [2, 0, 1.5]
        assert file["stations/position_m"][1].tolist() == [-10, 5, 6]
        assert file["codebook/weights"].shape == (180, 16)
        assert file["paths/gain_db"].shape == (22, 4)
        assert file.attrs["format_version"] == 4


def test_every_format_gives_the_same_rewards_and_delay_changes_none():
    scene = random_scene()
    sources = [
        write_v4(Path("near"), scene, delay_s=1e-8),
        write_v4(Path("far"), scene, "mat", splits=[5], delay_s=[1e-8, 1e-4, 1e-4, 1e-4]),
        write_v3(Path("three"), scene, splits=[7], transmit_dbm=17),
        write_v2(Path("two"), scene),
    ]
    first, *others = (column(prepare(source)) for source in sources)
    for other in others:
        np.testing.assert_allclose(other, first, atol=0.01)


def test_every_format_gives_the_same_pairs_over_a_band():
    scene, settings = random_scene(), {"user_antennas": 4, "beams": 20, "bandwidth_mhz": 100}
    first, *others = (
        column(prepare(write(Path(write.__name__), scene), **settings))
        for write in (write_v4, write_v3, write_v2)
    )
    assert first.shape == (22, 20 * 8)
    for other in others:
        np.testing.assert_allclose(other, first, atol=0.01)


def test_a_user_keeps_one_bearing_for_all_stations_and_caches():
    city = write_v4(Path("city"), random_scene(users=400, unreached=()))
    settings = {"user_antennas": 2, "beams": 4}
    first, second = column(prepare(city, **settings), "user_bearing_deg").reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    assert np.histogram(first, 4, (0, 360))[0].min() > 75
    corner = prepare(city, bs="BS2", region=(9, 9, 20, 20), **settings)
    np.testing.assert_array_equal(column(corner, "user_bearing_deg"), first[column(corner, "user")])


def test_pairs_without_a_usable_signal_are_left_out_and_counted():
    gains = [[-100, -100], [NAN, NAN], [-100, NAN]]
    unused = 0 * np.array(gains)
    paths = gains, unused + np.array([0, 180]), unused + 30, unused + 90
    scene = scene_of(BS1=paths, BS2=np.zeros((4, 3, 0)))
    prepared = prepare(write_v4(Path("city"), scene))
    assert prepared.summary.left_out == {"without a path": 4, "whose paths cancel": 1}
    assert column(prepared, "user").tolist() == [2]
    assert np.isfinite(column(prepared)).all()


def test_links_whose_beams_are_all_equal_are_left_out(city, cli):
    assert "22 with all beams equal" in cli.refusal("prepare", city, "--antennas", 1)
    assert not list(Path("cache").iterdir())


def test_stations_are_shown_and_selected_by_name(cli):
    paths = list(random_scene(stations=3).paths.values())
    scene = scene_of(TX_5=paths[0], TX_3=paths[1], TX_8=paths[2])
    whole = prepare(city := write_v4(Path("city"), scene, station_ids=[3, 4, 10]), "whole.h5")
    assert whole.summary.stations == ["TX_3", "TX_5", "TX_8"]
    np.testing.assert_array_equal(column(prepare(city, bs="TX_5")), column(whole)[11:22])
    assert "Valid: TX_3, TX_5, TX_8" in cli.refusal("prepare", city, "--bs", "BS1")


def test_an_up_to_date_cache_is_reused_and_any_change_is_noticed(city):
    assert [prepare(city).reused, prepare(city).reused] == [False, True]
    assert not prepare(city, beams=90).reused
    write_v4(city, random_scene(seed=1))
    assert not prepare(city, beams=90).reused


def test_a_cache_with_a_flipped_byte_is_refused_by_run_and_mended_by_prepare(city, cli):
    path = prepare(city).path
    content, marker = bytearray(path.read_bytes()), column(prepare(city))[0].tobytes()
    content[content.index(marker) + 1] ^= 0xFF
    path.write_bytes(content)
    assert "is damaged" in cli.refusal("run", "--algo", "random")
    assert not prepare(city).reused


def test_the_old_cache_survives_being_open_and_an_interruption(city, monkeypatch):
    first = prepare(city)
    before = column(first)
    with open_cache(first.path) as held:
        second = prepare(city, beams=90)
        np.testing.assert_array_equal(held.column("rewards_dbm"), before)

    def interrupt(*_):
        raise KeyboardInterrupt

    content = second.path.read_bytes()
    monkeypatch.setattr(CacheWriter, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        prepare(city)
    assert second.path.read_bytes() == content
    assert sorted(path.name for path in Path("cache").iterdir()) == ["city.h5", "latest.txt"]


def test_a_file_that_is_no_cache_is_never_overwritten(city, cli):
    with h5py.File("thesis.h5", "w") as file:
        file["years_of_work"] = [1, 2, 3]
    content = Path("thesis.h5").read_bytes()
    assert "is not a cache" in cli.refusal("prepare", city, "--out", "thesis.h5")
    assert Path("thesis.h5").read_bytes() == content


def test_rotation_field_of_view_and_region(cli):
    paths = np.reshape([[-100] * 4, [0] * 4, [70, 70, 170, 70], [90] * 4], (4, 4, 1))
    city = write_v4(Path("city"), scene_of(BS1=paths))
    cli("prepare", city, "--rotation", "0,0,40", "--fov", "120,180", "--region", "-1,-1,1,3")
    with open_cache("cache/city.h5") as cache:
        assert cache.column("rewards_dbm").argmax(axis=1).tolist() == [60]
        assert cache.summary.left_out == {"outside the region": 2, "outside the field of view": 1}


def test_each_station_may_have_its_own_rotation(city, cli):
    cli("prepare", city, "--rotation", "BS2=0,10,90", "--rotation", "0,0,30")
    with open_cache("cache/city.h5") as cache:
        assert cache.summary.station_rotations_deg == [[0, 0, 30], [0, 10, 90]]
        both_dbm = cache.column("rewards_dbm")
    first = column(prepare(city, bs="BS1", rotation=(0, 0, 30)))
    second = column(prepare(city, bs="BS2", rotation={"BS2": [0, 10, 90]}))
    np.testing.assert_array_equal(both_dbm, np.vstack([first, second]))
    assert not np.allclose(second, column(prepare(city, bs="BS2", rotation="0,0,30")))


@pytest.mark.parametrize("write", [write_v4, write_v3, write_v2])
def test_a_direct_path_outside_the_field_of_view_is_no_line_of_sight(write):
    azimuths_deg = np.array([[170, 20], [170, 20], [20, 170]])
    paths = 0 * azimuths_deg - 100, 0 * azimuths_deg, azimuths_deg, 0 * azimuths_deg + 90
    city = write(Path("city"), scene_of(BS1=paths))
    assert column(prepare(city), "line_of_sight").tolist() == [True, False, True]
    assert column(prepare(city, fov=(120, 60)), "line_of_sight").tolist() == [False, False, True]


def test_a_cache_that_cannot_fit_is_refused_and_a_large_one_is_announced(cli, monkeypatch):
    def free(size_bytes):
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=size_bytes))

    free(10**7)
    message = cli.refusal("prepare", "synthetic", "--links", 50_000_000)
    assert "up to 58.0 GB, and its disk has 10.0 MB free" in message
    assert not list(Path("cache").iterdir())

    # Counted by its users this would not fit, but few of them have a link.
    free(30_000)
    monkeypatch.setattr("beamcli.dataset.prepare._LARGE_BYTES", 10_000)
    city = write_v4(Path("city"), random_scene(users=100, unreached=range(90)))
    assert "will take up to 23.2 kB" in cli("prepare", city).err


def test_own_weights_are_normalised(city):
    np.save("weights.npy", 5 * paper_codebook(AntennaArray((8, 1)), 20).weights)
    own = column(prepare(city, "own.h5", weights="weights.npy", antennas=8))
    np.testing.assert_allclose(own, column(prepare(city, antennas=8, beams=20)), atol=1e-3)


def test_sweeps_give_the_same_rewards_in_every_layout(cli):
    power = np.random.default_rng(0).uniform(0.01, 1, (9, 6))
    power[3, 2] = -1
    np.save("sweeps.npy", power)
    np.savetxt("table.csv", power, delimiter=",")
    assert "--unit" in cli.refusal("prepare", "sweeps.npy")
    for source in ["sweeps.npy", "table.csv", write_deepsense(Path("download"), power)]:
        prepared = prepare(source, unit="linear")
        np.testing.assert_allclose(
            column(prepared), 10 * np.log10(np.delete(power, 3, 0)), atol=1e-5
        )
        assert prepared.summary.left_out == {"with bad readings": 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--antennas", "8by4"], "a grid like 8x4"),
        (["--antennas", "0"], "a count like 16"),
        (["--antennas", "1000x1000"], "past the limit"),
        (["--beams", "99999999"], "past the limit"),
        (["--beams", "8x4"], "needs planar"),
        (["--spacing", "nan"], "spacing cannot be"),
        (["--rotation", "90"], "RX,RY,RZ"),
        (["--rotation", "0,0,90", "--rotation", "0,0,45"], "given twice"),
        (["--rotation", "BS1=0,0,9", "--rotation", "BS1=0,0,4"], "given twice for BS1"),
        (["--rotation", "BS7=0,0,90"], "Unknown station 'BS7'"),
        (["--user-beams", "8"], "needs an array at the user"),
        (["--user-antennas", "16"], "--user-beams 32): 5,760 is past the limit"),
        (["--bandwidth-mhz", "-1"], "cannot be"),
        (["--paths", "2"], "is for `prepare synthetic`"),
        (["--unit", "dbm"], "for measured sweeps"),
        (["--region", "500,500,600,600"], "24 outside the region"),
        (["--weights", "w.npy", "--beams", "9"], "cannot go with --weights"),
    ],
)
def test_bad_options_are_refused(city, cli, flags, cause):
    assert cause in cli.refusal("prepare", city, *flags)
