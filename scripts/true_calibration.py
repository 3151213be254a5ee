"""Write the errors that `prepare` hid in a cache as a calibration: the best that any can do.

python scripts/true_calibration.py CACHE OUT.csv
"""

import sys
from pathlib import Path

from beamcli.dataset.cache import open_cache
from beamcli.dataset.calibration import write_calibration


def write_true_calibration(data: Path, out: Path) -> None:
    with open_cache(data) as cache:
        if cache.element_gains is None:
            sys.exit(f"{data} was prepared with an ideal array.")
        write_calibration(out, dict(zip(cache.summary.stations, cache.element_gains, strict=True)))


if __name__ == "__main__":
    write_true_calibration(*map(Path, sys.argv[1:]))
