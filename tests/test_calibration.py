"""`calibrate` finds errors that the test itself put into the sweeps, and its file reads back."""

from pathlib import Path

import numpy as np
import pytest

import beamcli
from beamcli.dataset.calibration import calibration_of_cache, calibration_of_radio
from beamcli.dataset.calibration_file import CalibrationFile, write_calibration
from tests.readers.reading import refusal

IMPERFECT = {"links": 60, "antennas": 8, "beams": 16, "codebook": "dft"}
IMPERFECT |= {"phase_error_deg": 40, "gain_error_db": 1}
pytestmark = pytest.mark.usefixtures("uncompiled")


def read_calibration(path, stations, elements):
    return CalibrationFile(path).gains(stations, elements)


def true_gains(shape, seed):
    """Errors of about 30 degrees and 2 dB, without the plane of phase that powers cannot show."""
    random = np.random.default_rng(seed)
    plane = np.column_stack([np.ones(np.prod(shape)), *np.indices(shape[::-1]).reshape(2, -1)])
    phases = random.normal(0, 0.5, len(plane))
    magnitudes = 10 ** (random.normal(0, 2, len(plane)) / 20)
    return magnitudes * np.exp(1j * (phases - plane @ np.linalg.lstsq(plane, phases)[0]))


def steering(shape, u, v):
    up, across = np.indices(shape[::-1]).reshape(2, -1)
    return np.exp(1j * np.pi * (np.multiply.outer(u, across) + np.multiply.outer(v, up)))


def measured(gains, shape=(8, 1), random_beams=12, depth_db=np.inf):
    """A cache of 150 sweeps a station: two paths 20 dB apart, and 0.5 dB of noise."""
    random = np.random.default_rng(0)
    u, v = np.meshgrid(*(np.arange(2 * size) / size - 1 if size > 1 else [0] for size in shape))
    steered = steering(shape, u.ravel(), v.ravel())
    weights = np.vstack([steered, 1j ** random.integers(4, size=(random_beams, np.prod(shape)))])
    np.save("weights.npy", weights)
    sweeps_dbm = {}
    for name, own in gains.items():
        first, second = steering(shape, *random.uniform(-0.7, 0.7, (2, 2, 150)))
        channels = own * (first + 0.1 * np.exp(7j * random.random((150, 1))) * second)
        read_dbm = 20 * np.log10(abs(channels @ weights.conj().T) / len(own)) - 60
        read_dbm += random.normal(0, 0.5, read_dbm.shape)
        sweeps_dbm[name] = np.where(read_dbm < -60 - depth_db, np.nan, read_dbm)
    return beamcli.prepare(
        sweeps_dbm,
        unit="dbm",
        weights="weights.npy",
        antennas=f"{shape[0]}x{shape[1]}",
        data_beams=len(steered),
    )


def likeness(found, true, shape):
    """The cosine between two arrays' gains, at the best common phase and small ramp."""
    ramps = steering(shape, *np.reshape(np.meshgrid(*[np.linspace(-0.1, 0.1, 41)] * 2), (2, -1)))
    return abs(ramps @ (found * true.conj())).max() / np.linalg.norm(found) / np.linalg.norm(true)


@pytest.mark.parametrize(
    ("shape", "depth_db"), [((8, 1), np.inf), ((8, 1), 13), ((4, 3), np.inf)], ids=str
)
def test_each_stations_errors_are_found(shape, depth_db):
    gains = {"roof": true_gains(shape, 1), "=gate": true_gains(shape, 2)}
    cache = measured(gains, shape, depth_db=depth_db)
    assert (cache.summary.undetected_share > 0.4) == (depth_db == 13)
    calibration = beamcli.calibrate(cache)
    stored = read_calibration(calibration, list(gains), np.prod(shape))
    for (name, true), found in zip(gains.items(), stored, strict=True):
        station = calibration.stations[name]
        assert (
            likeness(np.ones_like(true), true, shape) < 0.97 < 0.998 < likeness(found, true, shape)
        )
        assert station.settled
        assert station.misfit < station.ideal_misfit / 3
        assert (station.fitted_sweeps, station.held_out_sweeps) == (120, 30)


def test_the_command_names_a_dead_element(cli):
    gains = true_gains((8, 1), 1)
    gains[5] = 0
    measured({"BS1": gains})
    printed = cli("calibrate", "--out", "array.csv").err
    assert "look dead: 5." in printed
    assert "cannot settle" not in printed
    assert Path("array.csv").read_text().startswith("station,element,gain_db,phase_deg,settled,")


def test_steered_beams_are_said_not_to_settle_the_phases(cli):
    measured({"BS1": true_gains((8, 1), 1)}, random_beams=0)
    assert "cannot settle the phases of BS1" in cli("calibrate").err
    radio = {"antennas": 8, "weights": "weights.npy", "horizon": 4}
    told = beamcli.LivePolicy("two-tier", calibration="calibration.csv", **radio)
    np.testing.assert_allclose(
        told.probing_beams, beamcli.LivePolicy("two-tier", **radio).probing_beams
    )
    assert read_calibration("calibration.csv", None, 8).std() > 0.1


def test_simulated_beams_settle_the_phases_and_wide_beams_undo_them():
    cache = beamcli.prepare("synthetic", **IMPERFECT)
    assert not beamcli.calibrate(cache, random_beams=0).stations["BS1"].settled
    calibration = beamcli.calibrate(cache)
    with beamcli.open_cache(cache) as opened:
        true, found = opened.element_gains[0], calibration.stations["BS1"]
    assert (found.settled, likeness(found.gains, true, (8, 1)) > 0.995) == (True, True)
    radio = {"antennas": 8, "beams": 16, "codebook": "dft", "horizon": 4}
    ideal = beamcli.LivePolicy("two-tier", **radio).probing_beams
    told = beamcli.LivePolicy("two-tier", calibration=calibration.path, **radio).probing_beams
    np.testing.assert_allclose(told, ideal * found.gains / abs(found.gains), atol=1e-3)


def test_a_calibration_is_refused_on_its_own_links_and_on_another_array_or_codebook():
    cache = beamcli.prepare("synthetic", "train.h5", **IMPERFECT)
    path = beamcli.calibrate(cache).path
    run = {"algo": "random", "calibration": path, "horizon": 2, "repeats": 1, "workers": 1}
    assert "very links that are scored" in refusal(beamcli.run, data=cache, **run)
    assert beamcli.run(data=cache, allow_overlap=True, **run)
    panel = beamcli.prepare("synthetic", "panel.h5", **IMPERFECT | {"antennas": "4x2"})
    assert "another array" in refusal(beamcli.run, data=panel, **run)
    assert "another array" in refusal(
        beamcli.LivePolicy, "random", antennas="4x2", calibration=path
    )
    for beams in ({"beams": 32}, {"codebook": "paper"}):
        changed = beamcli.prepare("synthetic", "beams.h5", **IMPERFECT | beams, channel_seed=1)
        assert "another codebook" in refusal(beamcli.run, data=changed, **run)
    assert "another codebook" in refusal(beamcli.LivePolicy, "random", antennas=8, calibration=path)
    other = beamcli.prepare("synthetic", "other.h5", **IMPERFECT, channel_seed=1, error_seed=3)
    assert "no better than an ideal array" in refusal(beamcli.run, data=other, **run)


def test_an_earlier_releases_calibration_is_not_taken_to_hold_for_any_beam():
    write_calibration(Path("old.csv"), {"BS1": true_gains((8, 1), 1)})
    assert not CalibrationFile("old.csv").for_any_beam
    assert CalibrationFile(chamber_file("element,phase_deg", np.zeros(8))).for_any_beam


def test_calibrate_replaces_only_a_calibration():
    cache = beamcli.prepare("synthetic", **IMPERFECT)
    Path("sweeps.csv").write_text(sweeps := "beam_0,beam_1\n-60,-70\n")
    assert "is not a calibration" in refusal(beamcli.calibrate, cache, "sweeps.csv")
    assert Path("sweeps.csv").read_text() == sweeps
    write_calibration(Path("old.csv"), {"BS1": np.ones(8)})
    assert beamcli.calibrate(cache, "old.csv").stations["BS1"].better


def chamber_file(header, values):
    np.savetxt("chamber.csv", np.c_[:8, values], delimiter=",", header=header, comments="")
    return "chamber.csv"


def of_channels(shape, gains, order=slice(None), **settings):
    channels = gains * steering(shape, *np.random.default_rng(0).uniform(-0.6, 0.6, (2, 40)))
    antennas = f"{shape[0]}x{shape[1]}"
    made = beamcli.prepare(channels[:, order], axes="users,antennas", antennas=antennas, **settings)
    return beamcli.open_cache(made)


def test_other_conventions_of_a_calibration_are_named():
    phases_deg = np.array([0, 65, -50, 95, -85, 30, -100, 55])
    gains = np.exp(1j * np.radians(phases_deg))
    with of_channels((8, 1), gains, beams=32) as cache:
        for header, values in {"phase_deg": phases_deg, "phase_rad": np.angle(gains)}.items():
            found = calibration_of_cache(chamber_file(f"element,{header}", values), cache, False)
            np.testing.assert_allclose(found, [gains])
        for cause, values in {"negated": -phases_deg, "radians": np.angle(gains)}.items():
            path = chamber_file("element,phase_deg", values)
            assert cause in refusal(calibration_of_cache, path, cache, False)
        path = chamber_file("element,phase_deg,amplitude", np.c_[phases_deg, np.ones(8)])
        assert "gain_db" in refusal(calibration_of_cache, path, cache, False)


def test_a_calibration_may_be_numbered_as_its_source_is():
    phases_deg, down_columns = (
        np.array([80, 105, 35, 60, 0, -75, -90, -125]),
        [4, 0, 5, 1, 6, 2, 7, 3],
    )
    gains = np.exp(1j * np.radians(phases_deg))
    with of_channels((4, 2), gains, down_columns, element_order="columns", beams="16x4") as cache:
        for order in (slice(None), down_columns):
            path = chamber_file("element,phase_deg", phases_deg[order])
            np.testing.assert_allclose(calibration_of_cache(path, cache, False), [gains])
        write_calibration(Path("ours.csv"), {"BS1": gains})
        for file in (path, "ours.csv"):
            live = calibration_of_radio(file, cache.codebook, "columns", False)
            np.testing.assert_allclose(live, gains, atol=1e-4)


def test_an_ideal_array_is_left_ideal():
    cache = beamcli.prepare("synthetic", links=100, antennas=8, beams=16, paths=1)
    np.testing.assert_allclose(beamcli.calibrate(cache).stations["BS1"].gains, 1, atol=0.01)


def test_what_cannot_be_calibrated_is_refused():
    sweeps_dbm = np.random.default_rng(0).uniform(-80, -60, (20, 6))
    assert "needs the weights" in refusal(
        beamcli.calibrate, beamcli.prepare(sweeps_dbm, unit="dbm")
    )
    assert "has 5 sweeps" in refusal(beamcli.calibrate, beamcli.prepare("synthetic", links=5))
    large = beamcli.prepare("synthetic", links=20, antennas=257, beams=4)
    assert "limit of 256" in refusal(beamcli.calibrate, large)
    assert ".csv" in refusal(beamcli.calibrate, large, large.path)


def test_a_written_calibration_reads_back_with_its_dead_elements():
    gains = {"a": np.array([1j, 0, -2]), "b, c": np.array([1, 1, 0.5j])}
    write_calibration(Path("array.csv"), gains)
    read = read_calibration("array.csv", ["b, c", "a"], 3)
    np.testing.assert_allclose(read, [gains["b, c"], gains["a"]], atol=1e-3)
    assert "but not d" in refusal(read_calibration, "array.csv", ["a", "d"], 3)
    assert "one array" in refusal(read_calibration, "array.csv", None, 3)
    assert "has 3 elements, and the array has 4" in refusal(read_calibration, "array.csv", ["a"], 4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffStation;Element;Gain (dB);Phase (deg)\r\nBS1;1;0,0;0\r\nBS1;2;-6,0206;90,0\r\n",
        "phase_deg\tgain_db\telement\n90\t-6.0206\t1\n0\t0\t0\n",
        ",station,element,gain_db,phase_deg,note\n0,BS1,0,0,0,\n1,BS1,1,-6.0206,90,new\n",
    ],
    ids=["spreadsheet", "no station", "pandas"],
)
@pytest.mark.parametrize("stations", [["BS1"], None])
def test_a_calibration_is_read_as_people_save_it(text, stations):
    Path("array.csv").write_text(text, encoding="utf-8", newline="")
    np.testing.assert_allclose(read_calibration("array.csv", stations, 2), [[1, 0.5j]], atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,0,0\n0,0,0", "each element"),
        ("0,0,0\n1,,0", "element 1 needs"),
        ("0,0,0\n1,0,", "element 1 needs"),
        ("0,0,0\n1,900,0", "element 1 needs"),
        ("0,-inf,0\n1,-inf,0", "no live element"),
    ],
)
def test_a_faulty_calibration_is_refused(rows, cause):
    Path("array.csv").write_text(f"element,gain_db,phase_deg\n{rows}\n")
    assert cause in refusal(read_calibration, "array.csv", None, 2)
