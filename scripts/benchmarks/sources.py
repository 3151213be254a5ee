"""Generated sources of each kind and any size. Each function gives the words for `prepare`."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_PATHS, _BEAMS, _SWEEPS_PER_PASS = 10, 64, 100


def scenario(folder: Path, users: int) -> list[Any]:
    """A DeepMIMO v4 folder: one station, and ten random paths to each user of a 0.2 m grid."""
    random, shape = np.random.default_rng(0), (users, _PATHS)
    grid = np.column_stack([*np.divmod(np.arange(users), int(users**0.5)), np.full(users, 8)])
    arrays = {
        "power": -np.sort(random.uniform(90, 140, shape)),
        "phase": random.uniform(-180, 180, shape),
        "aod_az": random.uniform(-180, 180, shape),
        "aod_el": random.uniform(80, 110, shape),
        "inter": random.integers(0, 12, shape),
        "rx_pos": grid / 5,
        "tx_pos": np.array([-5, -5, 6]),
    }
    for name, values in arrays.items():
        named: dict[str, Any] = {name: values.astype(np.float32)}
        np.savez(folder / f"{name}_t001_tx000_r000.npz", **named)
    receivers = {"id": 0, "name": "users", "is_tx": False, "is_rx": True, "num_points": users}
    station = {"id": 1, "name": "BS1", "is_tx": True, "is_rx": True, "num_points": 1}
    sets = {"txrx_set_0": receivers, "txrx_set_1": station}
    parameters = {"rt_params": {"frequency": 28e9}, "scene": {"num_scenes": 1}, "txrx_sets": sets}
    (folder / "params.json").write_text(json.dumps(parameters))
    return [folder]


def channels(folder: Path, users: int) -> list[Any]:
    parts = np.random.default_rng(0).standard_normal((users, 128), np.float32)
    np.save(folder / "channels.npy", parts.view(np.complex64))
    return [folder / "channels.npy", "--axes", "users,antennas", "--antennas", 64]


def synthetic(_folder: Path, users: int) -> list[Any]:
    return ["synthetic", "--links", users]


def wide_table(folder: Path, sweeps: int) -> list[Any]:
    table = _sweeps(sweeps).add_prefix("beam_")
    table.insert(0, "pass", np.arange(sweeps) // _SWEEPS_PER_PASS)
    table.to_csv(folder / "wide.csv", index=False)
    return [folder / "wide.csv", "--unit", "dbm"]


def long_table(folder: Path, sweeps: int) -> list[Any]:
    readings = _sweeps(sweeps).rename_axis(index="sweep", columns="beam").stack()
    readings.rename("rsrp_dbm").to_csv(folder / "long.csv")
    return [folder / "long.csv"]


def _sweeps(count: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).normal(-70, 5, (count, _BEAMS)).round(1))
