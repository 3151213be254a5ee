"""Convert the measured codebook of DeepSense 6G's 60 GHz receiver to a pattern table.

    python scripts/deepsense_patterns.py CODEBOOK_FOLDER patterns.csv

The folder comes from github.com/acyiobs/digital_twin. `built_in_beam_pattern_<k>.mat` is the
linear power of the sweeps' beam k at 211 angles. `beam_angles.mat` lists the beams in the
opposite order, and is not needed.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.arrays import check_shape, read_array, real
from beamcli.readers.files import File

BEAMS = 64
ANGLES_DEG = np.linspace(176, -4, 211)


def read_power(folder: Path, beam: int) -> np.ndarray:
    """One beam's linear power at `ANGLES_DEG`."""
    file = File(folder / f"built_in_beam_pattern_{beam}.mat")
    power = real(read_array(file, "beam_pattern"), file).ravel()
    check_shape(power, ANGLES_DEG.shape, file, "the turntable's sweep")
    return power


def convert(folder: Path, table: Path) -> None:
    """Write `angle_deg,beam_0_db,...` with the angles ascending."""
    gains_db = 10 * np.log10([read_power(folder, beam) for beam in range(BEAMS)])
    # The first sample is dropped, because beam 52's is a filler and not a measurement.
    rows = np.column_stack([ANGLES_DEG, gains_db.T])[1:][::-1]
    header = ",".join(["angle_deg", *(f"beam_{beam}_db" for beam in range(BEAMS))])
    np.savetxt(table, rows, fmt="%.4f", delimiter=",", header=header, comments="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds built_in_beam_pattern_0.mat and the rest")
    parser.add_argument("table", type=Path, help="the CSV to write")
    arguments = parser.parse_args()
    try:
        convert(arguments.folder, arguments.table)
    except (BeamcliError, OSError) as error:
        sys.exit(str(error))
