"""Writers of small synthetic inputs in every layout that beamcli reads.

scene = random_scene(users=12, stations=2)
folder = write_v4(tmp_path / "city", scene)
"""

import json
import zipfile
from itertools import pairwise
from typing import NamedTuple

import h5py
import numpy as np
from scipy.io import savemat

from beamcli.radio.paths import Paths

V4_KEYS = ["power", "phase", "aod_az", "aod_el", "delay", "aoa_az", "aoa_el"]


class Scene(NamedTuple):
    """`paths` and `stations_m` are by station name. Unused slots come last and hold NaN.

    An even user's first path is direct, and no other is.
    """

    users_m: np.ndarray
    stations_m: dict[str, np.ndarray]
    paths: dict[str, Paths]
    frequency_hz: float = 28e9

    def line_of_sight(self, station):
        return _direct(self.paths[station]).any(axis=1)


def scene_of(step_m=2, **paths):
    """A scene with the given paths, such as `BS1=Paths(...)`, and users on a square grid.

    Paths without delays or arrival angles get made-up ones.
    """
    paths = {name: _completed(fields) for name, fields in paths.items()}
    users = len(next(iter(paths.values())).gain_db)
    row, column = np.divmod(np.arange(users), max(1, int(np.ceil(users**0.5))))
    users_m = np.column_stack([step_m * column, step_m * row, np.full(users, 1.5)]).astype(
        np.float32
    )
    stations_m = {name: np.float32([-10, 5 * index, 6]) for index, name in enumerate(paths)}
    return Scene(users_m, stations_m, paths)


def random_scene(users=12, stations=2, slots=4, seed=0, unreached=(2,), step_m=2):
    """Stations BS1, BS2, ... Each user has 1 to `slots` paths, but those in `unreached` none."""
    random = np.random.default_rng(seed)
    paths = {}
    for number in range(1, stations + 1):
        counts = random.integers(1, slots + 1, users)
        counts[[user for user in unreached if user < users]] = 0
        ranges = [(-130, -90), (-180, 180), (-180, 180), (70, 110)]
        fields = np.float32([random.uniform(*span, (users, slots)) for span in ranges])
        fields[0] = -np.sort(-fields[0], axis=1)
        fields[:, np.arange(slots) >= counts[:, None]] = np.nan
        paths[f"BS{number}"] = fields
    return scene_of(step_m, **paths)


def write_v4(folder, scene, extension="npz", station_ids=None, splits=(), delay_s=None):
    """A set per station, and a set of users between each of `splits`. `delay_s` overrides."""
    folder.mkdir(parents=True, exist_ok=True)
    spans = _spans(scene, splits)
    station_ids = station_ids or range(len(spans), len(spans) + len(scene.paths))
    sets = [_point_set(index, f"RX_{index}", False, b - a) for index, (a, b) in enumerate(spans)]
    for set_id, (name, paths) in zip(station_ids, scene.paths.items(), strict=True):
        sets.append(_point_set(set_id, name, True, 1))
        unused = 0 * paths.gain_db
        arrays = dict(zip(V4_KEYS, paths, strict=True))
        arrays |= {"inter": unused + ~_direct(paths), "rx_pos": scene.users_m}
        if delay_s is not None:
            arrays["delay"] = unused + np.float32(delay_s)
        for users_id, (start, end) in enumerate(spans):
            pair = {key: values[start:end] for key, values in arrays.items()}
            for key, values in (pair | {"tx_pos": scene.stations_m[name]}).items():
                stem = f"{key}_t{set_id:03}_tx000_r{users_id:03}"
                write_matrices(folder / f"{stem}.{extension}", **{key: values})
    parameters = {
        "version": "4.0.5",
        "rt_params": {"frequency": scene.frequency_hz},
        "scene": {"num_scenes": 1},
        "txrx_sets": {f"txrx_set_{points['id']}": points for points in sets},
    }
    (folder / "params.json").write_text(json.dumps(parameters, sort_keys=True))
    return folder


def write_v3(folder, scene, splits=(), transmit_dbm=0.0, channels="channels", tx_loc=True):
    """A chunk of users between each of `splits`."""
    folder.mkdir(parents=True, exist_ok=True)
    savemat(folder / "params.mat", _parameters(scene, transmit_dbm))
    for name, paths in scene.paths.items():
        matrices = _path_matrices(paths, transmit_dbm)
        for start, end in _spans(scene, splits):
            cells = np.empty((1, end - start), object)
            cells[0] = [{"p": matrix} for matrix in matrices[start:end]]
            locations = np.pad(scene.users_m[start:end], [(0, 0), (0, 2)])
            variables = {channels: cells, "rx_locs": locations}
            variables |= {"tx_loc": scene.stations_m[name]} if tx_loc else {}
            savemat(folder / f"{name}_UE_{start}-{end}.mat", variables)
    return folder


def write_v2(folder, scene, prefix="city", transmit_dbm=0.0, version=2):
    """Version 1 has no line-of-sight or station-position files."""
    folder.mkdir(parents=True, exist_ok=True)
    users = len(scene.users_m)

    def write(kind, values):
        variables = {f"{kind.split('.')[-1]}_array_full": np.asarray(values, float)}
        savemat(folder / f"{prefix}.{kind}.mat", variables, do_compression=True)

    def numbered(positions_m):
        return [[index + 1, *position_m, 0, 0] for index, position_m in enumerate(positions_m)]

    savemat(folder / f"{prefix}.params.mat", _parameters(scene, transmit_dbm))
    write("Loc", numbered(scene.users_m))
    if version == 2:
        write("TX_Loc", numbered(scene.stations_m.values()))
    for number, (name, paths) in enumerate(scene.paths.items(), 1):
        for kind, rows in {"CIR": [7, 0, 1, 2], "DoD": [7, 5, 6, 2], "DoA": [7, 3, 4, 2]}.items():
            vector = [users]
            for user, matrix in enumerate(_path_matrices(paths, transmit_dbm), 1):
                vector += [user, matrix.shape[1], *matrix[rows].T.ravel()]
            write(f"{number}.{kind}", vector)
        if version == 2:
            reached = np.isfinite(paths.gain_db).any(axis=1)
            write(f"{number}.LoS", [users, *np.where(reached, scene.line_of_sight(name), -1)])
    return folder


def write_deepsense(folder, power, pass_index=None, degrees=None, name="scenario1"):
    """A download of linear `power` (sweeps, beams), with latitude and longitude (sweeps, 2)."""
    columns = {"index": range(1, len(power) + 1)}
    for column, stem, table in [
        ("unit1_pwr_60ghz", "unit1/mmWave_data/mmWave_power", power),
        ("unit2_loc", "unit2/GPS_data/gps_location", degrees),
    ]:
        if table is not None:
            (folder / stem).parent.mkdir(parents=True, exist_ok=True)
            columns[column] = [f"./{stem}_{row}.txt" for row in columns["index"]]
            for relative, values in zip(columns[column], table, strict=True):
                np.savetxt(folder / relative, values)
    if pass_index is not None:
        columns["seq_index"] = pass_index
    rows = [columns, *zip(*columns.values(), strict=True)]
    (folder / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder


def write_matrices(path, **arrays):
    """Arrays in the type of file that the name ends in. `.7.3.mat` is laid out as MATLAB does."""
    if path.name.endswith(".7.3.mat"):
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, values in arrays.items():
                stored = np.ascontiguousarray(values.T)
                record = [("real", float), ("imag", float)]
                file[name] = stored.view(record) if np.iscomplexobj(stored) else stored
                file[name].attrs["MATLAB_class"] = np.bytes_("double")
        with path.open("r+b") as stream:
            stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".mat":
        savemat(path, arrays)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        np.save(path, *arrays.values())
    return path


def write_zip(path, folder, inside=""):
    """The files of `folder`, under the prefix `inside`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, inside + file.relative_to(folder).as_posix())
    return path


def _completed(fields):
    fields = np.float32([values for values in fields if values is not None])
    if len(fields) == len(Paths._fields):
        return Paths(*fields)
    gain_db, phase_deg, azimuth_deg, zenith_deg = fields
    delay_s = 1e-7 + 7e-9 * np.arange(gain_db.shape[1]) + 0 * gain_db
    return Paths(*fields, *np.float32([delay_s, azimuth_deg + phase_deg, 180 - zenith_deg]))


def _direct(paths):
    user, slot = np.indices(paths.gain_db.shape, sparse=True)
    return (user % 2 == 0) & (slot == 0) & np.isfinite(paths.gain_db)


def _spans(scene, splits):
    return list(pairwise([0, *splits, len(scene.users_m)]))


def _point_set(set_id, name, is_tx, points):
    return {"id": set_id, "name": name, "is_tx": is_tx, "is_rx": True, "num_points": points}


def _parameters(scene, transmit_dbm):
    return {
        "carrier_freq": scene.frequency_hz,
        "transmit_power": transmit_dbm,
        "num_BS": len(scene.paths),
        "user_grids": [[1.0, 1.0, len(scene.users_m)]],
    }


def _path_matrices(paths, transmit_dbm):
    """For each user, v3's eight rows with a column per path."""
    gain_db, phase_deg, azimuth_deg, zenith_deg, delay_s, *arrival = paths
    rows = [phase_deg, delay_s, gain_db + transmit_dbm, *arrival]
    table = np.float32([*rows, azimuth_deg, zenith_deg, _direct(paths)])
    return [table[:, user, used] for user, used in enumerate(np.isfinite(gain_db))]
