"""Print the tables on calibration in docs/results/array-errors.md.

    python scripts/calibration_results.py FOLDER

FOLDER holds `deepmimo/fortworth_28ghz`, `deepmimo/sandiego_28ghz`, and in `hardware/` the captures
of github.com/bdomae/MLmultipathBA as .npy files, beside the CSV of their phases.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import beamcli
from beamcli.dataset.calibration_file import write_calibration

TEST_STATIONS = {"fortworth_28ghz": (), "sandiego_28ghz": ("BS2", "BS3")}
WIDE = {"antennas": 64, "beams": 128, "codebook": "dft", "phase_error_deg": 40}


def scores(work: Path, calibrations: dict[str, Path | None], **run: Any) -> pd.DataFrame:
    """A row for each link and each of the named calibrations."""
    tables = []
    for name, path in calibrations.items():
        runs = beamcli.run(out=work / "results", calibration=path, workers=1, **run)
        tables.append(beamcli.load_results(runs).assign(told=name))
    return pd.concat(tables)


def simulated(folder: Path, work: Path, radio: dict[str, Any], **run: Any) -> pd.DataFrame:
    """The scores on the test parts without a calibration, with one, and with the true errors."""
    tables = []
    for city, stations in TEST_STATIONS.items():
        source = folder / "deepmimo" / city
        train, test = (
            beamcli.prepare(source, work / f"{part}.h5", part=part, bs=stations, **radio)
            for part in ("train", "test")
        )
        with beamcli.open_cache(test) as cache:
            true_gains = dict(zip(cache.summary.stations, cache.element_gains, strict=True))
        write_calibration(work / "true.csv", true_gains)
        fitted = beamcli.calibrate(train, work / "fitted.csv").path
        calibrations = {"nothing": None, "calibration": fitted, "true errors": work / "true.csv"}
        tables.append(scores(work, calibrations, data=test, **run).assign(city=city))
    return pd.concat(tables)


def measured(folder: Path, work: Path, capture: str) -> pd.DataFrame:
    """The scores on a capture's test part, calibrated on its training part or on `los`."""
    (phases,) = (folder / "hardware").glob("*.csv")
    radio = {"unit": "dbm", "undetected": "-100", "data_beams": 64, "antennas": 36, "spacing": 0.57}
    radio |= {"weights": phases, "weights_unit": "deg"}

    def prepared(name: str, part: str | None) -> Any:
        source = folder / "hardware" / f"{name}.npy"
        return beamcli.prepare(source, work / f"{name}-{part}.h5", part=part, **radio)

    calibrations = {
        "nothing": None,
        "los": beamcli.calibrate(prepared("los", None), work / "los.csv").path,
        "training part": beamcli.calibrate(prepared(capture, "train"), work / "own.csv").path,
    }
    run = {"algo": "pr-bayes", "task": "probe", "noise_db": 0.5, "horizon": [8, 16], "repeats": 3}
    return scores(work, calibrations, data=prepared(capture, "test"), **run)


def main(folder: Path, work: Path) -> None:
    run = {"algo": "pr-probe", "task": "probe", "thermal_dbm": -87, "horizon": 14, "repeats": 2}
    links = simulated(folder, work, WIDE, **run)
    print(100 * links.pivot_table("within_1db", ["city", "bs"], "told"), flush=True)
    for phase_deg, gain_db in ((20, 1), (40, 2)):
        errors = {"phase_error_deg": phase_deg, "gain_error_db": gain_db}
        links = simulated(folder, work, errors, algo="pr-bayes", horizon=[50, 200], repeats=1)
        print(errors, links.pivot_table("n_regret", "told", "horizon"), sep="\n", flush=True)
    for capture in ("multipath", "nlos6"):
        links = measured(folder, work, capture)
        print(
            capture, 100 * links.pivot_table("within_1db", "told", "horizon"), sep="\n", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds deepmimo/ and hardware/")
    with TemporaryDirectory() as scratch:
        main(parser.parse_args().folder, Path(scratch))
