"""Trace the bundled city with Sionna RT, and check it against Sionna's own channels.

    pip install sionna-rt==2.2.0
    python scripts/trace_munich.py trace FOLDER
    python scripts/trace_munich.py check FOLDER
    python scripts/trace_munich.py reference tests/readers

`trace` takes about five minutes, and does not repeat to the bit: another machine missed 146 of the
104,626 paths, found 95 others and moved phases by up to 5 degrees. The bundled delays and arrival
angles come from that trace. `check` compares beamcli's channels with Sionna's on 649 links, where
the worst element's error had a median of 0.4% of the RMS magnitude and was at most 3%, mostly from
Sionna's single precision. `reference` stores the 20 links on which the tests hold rewards to
0.05 dB of Sionna's.

Without a GPU, Sionna needs LLVM: install `libllvm19` and point DRJIT_LIBLLVM_PATH at it.
"""

import argparse
import json
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import mitsuba
import numpy as np
from sionna import rt

from beamcli.radio.array import AntennaArray
from beamcli.radio.channel import channels
from beamcli.readers.deepmimo import read_deepmimo
from beamcli.readers.locate import Location
from beamcli.settings.preparing import PrepareSettings

FREQUENCY_HZ = 28e9
STATIONS_M = {"BS1": (-15.0, 100.0, 6.0), "BS2": (116.0, 108.0, 6.0), "BS3": (-42.0, 19.0, 6.0)}
GRID_X_M = np.arange(-75.0, 151.0, 3.0)
GRID_Y_M = np.arange(-111.0, 202.0, 3.0)
USER_HEIGHT_M = 1.5
REFLECTIONS = 3
RAYS = 100_000
USERS_PER_BATCH = 100
SLOTS = 100
# Values are rounded to this step in dB or degrees, so that they compress well.
RESOLUTION = 2**-10
DELAY_RESOLUTION_S = 2**-40
CHECKED_BATCHES = 3
REFERENCE_BATCH = 24
REFERENCE_LINKS = 20


def load_scene() -> rt.Scene:
    """Munich with the three stations, and one vertical isotropic antenna at each end."""
    scene = rt.load_scene(rt.scene.munich)
    scene.frequency = FREQUENCY_HZ
    scene.tx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
    scene.rx_array = scene.tx_array
    assert is_outdoors(scene, np.array([*STATIONS_M.values()], np.float32)).all()
    for name, position_m in STATIONS_M.items():
        scene.add(rt.Transmitter(name, position=position_m))
    return scene


def is_outdoors(scene: rt.Scene, points_m: np.ndarray) -> np.ndarray:
    """Which of the points (count, 3) have open sky above them."""
    upwards = mitsuba.Ray3f(mitsuba.Point3f(points_m.T.copy()), mitsuba.Vector3f(0, 0, 1))
    return ~scene.mi_scene.ray_test(upwards).numpy()


def outdoor_users_m(scene: rt.Scene) -> np.ndarray:
    """The grid's outdoor points, row by row: (users, 3)."""
    x_m, y_m = (axis.ravel() for axis in np.meshgrid(GRID_X_M, GRID_Y_M))
    points_m = np.column_stack([x_m, y_m, np.full_like(x_m, USER_HEIGHT_M)]).astype(np.float32)
    return points_m[is_outdoors(scene, points_m)]


def solve(scene: rt.Scene, users_m: np.ndarray) -> rt.Paths:
    """Direct and reflected paths from every station to `users_m`. Walls are opaque."""
    for name in list(scene.receivers):
        scene.remove(name)
    for index, position_m in enumerate(users_m):
        scene.add(rt.Receiver(f"user{index}", position=position_m.tolist()))
    solver = rt.PathSolver(deterministic=True)
    return solver(scene, max_depth=REFLECTIONS, samples_per_src=RAYS, refraction=False, seed=0)


def baseband(paths: rt.Paths) -> np.ndarray:
    """Sionna's coefficients times exp(-j 2 pi f delay): (users, stations, antennas, paths)."""
    real, imaginary = (part.numpy()[:, 0].astype(float) for part in paths.a)
    delay_s = paths.tau.numpy().astype(float)[:, :, None]
    return (real + 1j * imaginary) * np.exp(-2j * np.pi * FREQUENCY_HZ * delay_s)


def deepmimo_arrays(paths: rt.Paths) -> dict[str, np.ndarray]:
    """DeepMIMO's per-path arrays, strongest path first: each (users, stations, SLOTS)."""
    amplitude = baseband(paths)[:, :, 0]
    used = paths.valid.numpy() & (amplitude != 0)
    bounces = np.count_nonzero(paths.interactions.numpy(), axis=0)
    fields = {
        "power": 20 * np.log10(abs(np.where(used, amplitude, 1))),
        "phase": np.angle(amplitude, deg=True),
        "aod_az": np.degrees(paths.phi_t.numpy()),
        "aod_el": np.degrees(paths.theta_t.numpy()),
        "aoa_az": np.degrees(paths.phi_r.numpy()),
        "aoa_el": np.degrees(paths.theta_r.numpy()),
        "inter": (10**bounces - 1) // 9,  # DeepMIMO writes a digit 1 for each reflection.
    }
    order = np.argsort(-abs(amplitude) * used, axis=-1, kind="stable")
    padding = [(0, 0), (0, 0), (0, SLOTS - order.shape[-1])]
    fields = {key: RESOLUTION * np.round(field / RESOLUTION) for key, field in fields.items()}
    fields["delay"] = DELAY_RESOLUTION_S * np.round(paths.tau.numpy() / DELAY_RESOLUTION_S)
    return {
        key: np.pad(
            np.take_along_axis(np.where(used, field, np.nan), order, axis=-1),
            padding,
            constant_values=np.nan,
        ).astype(np.float32)
        for key, field in fields.items()
    }


def trace(folder: Path) -> None:
    """Write the scenario in the DeepMIMO v4 layout, with only the arrays that beamcli reads."""
    scene = load_scene()
    users_m = outdoor_users_m(scene)
    batches = []
    for start in range(0, len(users_m), USERS_PER_BATCH):
        print(f"{start:,} of {len(users_m):,} users", flush=True)
        batches.append(deepmimo_arrays(solve(scene, users_m[start : start + USERS_PER_BATCH])))
    per_path = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    folder.mkdir(parents=True, exist_ok=True)
    sets = [{"id": 0, "name": "users", "is_tx": False, "is_rx": True, "num_points": len(users_m)}]
    for index, (name, position_m) in enumerate(STATIONS_M.items()):
        sets.append({"id": index + 1, "name": name, "is_tx": True, "is_rx": False, "num_points": 1})
        slots = np.isfinite(per_path["power"][:, index]).any(axis=0)
        arrays = {key: values[:, index][:, slots] for key, values in per_path.items()}
        arrays |= {"rx_pos": users_m, "tx_pos": np.array([position_m], np.float32)}
        for key, values in arrays.items():
            file = folder / f"{key}_t{index + 1:03}_tx000_r000.npz"
            np.savez_compressed(file, allow_pickle=False, **{key: values})
    parameters = {
        "rt_params": {
            "raytracer_name": "Sionna RT",
            "raytracer_version": rt.__version__,
            "frequency": FREQUENCY_HZ,
            "max_path_depth": REFLECTIONS,
            "num_rays": RAYS,
        },
        "scene": {"num_scenes": 1},
        "txrx_sets": {f"txrx_set_{points['id']}": points for points in sets},
    }
    (folder / "params.json").write_text(json.dumps(parameters, indent=2) + "\n")


def line_of(elements: int, scene: rt.Scene) -> rt.AntennaArray:
    """A line with element 0 at the traced point. Sionna's own arrays are centred there."""
    along_y = 0.5 * np.arange(elements)
    return rt.AntennaArray(scene.rx_array.antenna_pattern, mitsuba.Point3f(0, along_y, 0))


def reference(folder: Path) -> None:
    """Store Sionna's own channels of some links of the bundled city, for the tests.

    paths: the fields of `Paths` (fields, links, slots), since a trace does not repeat to the bit.
    lines: (links, 4 user antennas, 16 antennas). panel: (links, 32), of a `PlanarArray` of 4 rows
    and 8 columns, with each element's position in wavelengths.
    """
    scene = load_scene()
    users_m = outdoor_users_m(scene)
    # Which paths Sionna finds depends on the other users, so this is one of the city's batches.
    users = REFERENCE_BATCH * USERS_PER_BATCH + np.arange(USERS_PER_BATCH)

    def channels_at_carrier() -> np.ndarray:
        paths = solve(scene, users_m[users])
        response = paths.cfr(mitsuba.Float(0), normalize_delays=False, out_type="numpy")
        return response[..., 0, 0].swapaxes(1, 2)  # (users, stations, user antennas, antennas)

    traced = solve(scene, users_m[users])
    taps, delay_s = traced.cir(normalize_delays=False, out_type="numpy")
    amplitude = np.where(taps == 0, np.nan, taps)[:, 0, :, 0, :, 0]
    angles = traced.phi_t, traced.theta_t, traced.phi_r, traced.theta_r
    azimuth, zenith, *arrival = (np.degrees(angle.numpy()) for angle in angles)
    gain_db, phase_deg = 20 * np.log10(abs(amplitude)), np.angle(amplitude, deg=True)
    fields = np.array([gain_db, phase_deg, azimuth, zenith, delay_s, *arrival], np.float32)
    scene.tx_array = rt.PlanarArray(num_rows=4, num_cols=8, pattern="iso", polarization="V")
    panel, positions = channels_at_carrier(), scene.tx_array.normalized_positions.numpy().T
    scene.tx_array, scene.rx_array = line_of(16, scene), line_of(4, scene)
    lines = channels_at_carrier()
    linked = np.argwhere(lines.any(axis=(2, 3)))
    rows, stations = linked[np.linspace(0, len(linked) - 1, REFERENCE_LINKS).astype(int)].T
    np.savez_compressed(
        folder / "sionna_munich.npz",
        user=users[rows],
        station=stations,
        paths=fields[:, rows, stations],
        lines=lines[rows, stations],
        panel=panel[rows, stations, 0],
        panel_positions=positions,
    )


def check(folder: Path) -> None:
    """Trace some batches again with 16 antennas, and compare Sionna's channels with beamcli's."""
    array = AntennaArray()
    scene = load_scene()
    scene.tx_array = line_of(array.elements, scene)
    users_m = outdoor_users_m(scene)
    with ExitStack() as stack:
        scenario = read_deepmimo(Location(folder, stack), PrepareSettings())
        assert scenario is not None
        stored = [next(scenario.blocks(station)).paths for station in scenario.stations]

    errors: dict[str, list[float]] = defaultdict(list)
    starts = np.arange(0, len(users_m), USERS_PER_BATCH)
    for start in np.random.default_rng(0).choice(starts, CHECKED_BATCHES, replace=False):
        rows = slice(start, start + USERS_PER_BATCH)
        paths = solve(scene, users_m[rows])
        ours = np.stack([channels(each.at(rows), array) for each in stored], 1)
        taps, _ = paths.cir(normalize_delays=False, out_type="numpy")
        references = {
            "Sionna's impulse response": taps[:, 0, ..., 0].sum(axis=-1),
            "The same with the delay phase in float64": baseband(paths).sum(axis=-1),
        }
        for name, theirs in references.items():
            magnitude = np.sqrt(np.mean(abs(theirs) ** 2, axis=-1))
            linked = magnitude > 0
            errors[name] += list(abs(ours - theirs).max(axis=-1)[linked] / magnitude[linked])
    print("A link's worst element error over its RMS magnitude")
    for name, found in errors.items():
        print(f"{name}: {len(found)} links, median {np.median(found):.1e}, most {max(found):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    steps = {"trace": trace, "check": check, "reference": reference}
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    steps[arguments.step](arguments.folder)
