"""Beam prediction from GPS on DeepSense 6G, on the split of Morais et al. and by whole passes.

    python scripts/morais_split.py FOLDER [POLICY]

FOLDER holds the .npy files of github.com/jmoraispk/Position-Beam-Prediction. POLICY learns from
`prior=`, and is `fingerprint` by default. Each top-1 accuracy is the mean over five seeds.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import beamcli

TEST_SHARE, SEEDS = 0.19, range(1, 6)


def sweeps_of(folder: Path, scenario: int) -> pd.DataFrame:
    """A row per sweep, with its pass, its GPS position and each beam's linear power."""

    def load(*names: str) -> np.ndarray:
        files = (file for name in names for file in folder.glob(f"scenario{scenario}_{name}_1-*"))
        return np.load(next(files))

    table = pd.DataFrame(load("unit1_pwr_60ghz")).add_prefix("beam_")
    table[["lat", "lon"]] = load("unit2_loc_cal", "unit2_loc")[:, :2]
    table["pass"] = load("seq_index").ravel()
    return table


def last_share(groups: np.ndarray, seed: int) -> np.ndarray:
    """Whether each row's group is among the last 19% of the groups, in a seeded random order."""
    names = np.unique(groups)
    order = np.random.RandomState(seed).permutation(len(names))
    return np.isin(groups, names[order[int(len(names) * (1 - TEST_SHARE)) :]])


def top_1(sweeps: pd.DataFrame, tested: np.ndarray, policy: str, folder: Path) -> float:
    for name, rows in (("train", ~tested), ("test", tested)):
        sweeps[rows].to_csv(folder / f"{name}.csv", index=False)
        beamcli.prepare(folder / f"{name}.csv", folder / f"{name}.h5", unit="linear")
    runs = beamcli.run(
        data=folder / "test.h5",
        algo={"name": policy, "prior": folder / "train.h5"},
        task="probe",
        horizon=0,
        position_error_m=0,
        repeats=1,
        allow_overlap=True,  # The published split puts neighbouring sweeps on both sides.
        out=folder / "results",
    )
    return float(beamcli.load_results(runs)["top1"].mean())


def main(folder: str, policy: str = "fingerprint") -> None:
    for scenario in (1, 6, 9):
        sweeps = sweeps_of(Path(folder), scenario)
        splits = {"their split": np.arange(len(sweeps)), "whole passes": sweeps["pass"].to_numpy()}
        for name, groups in splits.items():
            with TemporaryDirectory() as scratch:
                shares = [
                    top_1(sweeps, last_share(groups, seed), policy, Path(scratch)) for seed in SEEDS
                ]
            print(f"Scenario {scenario}, {name}: {np.mean(shares):.2%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
