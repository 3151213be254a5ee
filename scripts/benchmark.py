"""Measure beamcli's speed. Run it on an idle machine.

    python scripts/benchmark.py [SCENARIO] [--only baselines policies ...]

The scenario defaults to the bundled city. The first use installs SMPyBandits into an environment
of its own, under .venv/smpybandits.
"""

import argparse
import os
import platform
import tempfile
from contextlib import chdir
from pathlib import Path

# Baselines and kernels get one core each, so BLAS must not bring threads of its own.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks import processes, steps

import beamcli
from beamcli.readers.locate import locate

SECTIONS = {
    "baselines": steps.against_baselines,
    "policies": steps.cost_of_policies,
    "live": steps.live_latency,
    "start-up": processes.start_up,
    "workers": processes.scaling_over_workers,
    "million": processes.million_links,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenario", nargs="?")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    source = locate(arguments.scenario).resolve()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepared = beamcli.prepare(source)
        print(
            f"{prepared.summary.scenario}, {prepared.summary.links:,} links; {platform.platform()}"
        )
        for name in arguments.only:
            print(f"\n{name}", flush=True)
            SECTIONS[name](Path(prepared.path).resolve())


if __name__ == "__main__":
    main()
