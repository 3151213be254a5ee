"""Measure beamcli's speed. Run it on an idle machine.

    python scripts/benchmark.py [SCENARIO] [--only baselines policies ...]

The scenario defaults to the bundled city. The first use installs SMPyBandits into an environment
of its own, under .venv/smpybandits. The comparison with version 0.1.0 needs a git clone.
"""

import argparse
import os
import platform
import tempfile
from contextlib import chdir
from pathlib import Path

# Baselines and kernels get one core each, so BLAS must not bring threads of its own.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

from benchmarks import driven, processes, released, steps

import beamcli
from beamcli.readers.locate import locate

SECTIONS = {
    "released": released.against_the_first_release,
    "demo": released.demo_against_the_first_release,
    "baselines": steps.against_baselines,
    "policies": steps.cost_of_policies,
    "pairs": steps.cost_on_pairs,
    "site": steps.site_over_users,
    "live": driven.live_latency,
    "nr-link": driven.two_million_readings,
    "gym": driven.gym_steps,
    "start-up": processes.start_up,
    "workers": processes.scaling_over_workers,
    "memory": processes.large_arrays,
    "probing": processes.probing_config,
    "million": processes.million_links,
    "channels": processes.million_channels,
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
