"""Check that policies score the same with the compiler's accelerator as with Numba's own pipeline.

    python scripts/compare_pipelines.py [POLICY ...]

By default it compares every built-in policy that is compiled, which takes about ten minutes. The
exit status is 1 if any score of any link differs.
"""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import beamcli
from beamcli.kernels.internals import ACCELERATED
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES, built_in
from beamcli.simulator.tasks.catalogue import tasks_served

# A policy is compared on the first of these tasks that it serves.
SETTINGS: dict[str, dict[str, Any]] = {
    "site": {"horizon": 10, "position_error_m": 5},
    "static": {"horizon": 200},
    "probe": {"horizon": 16},
    "predict": {"horizon": 30},
    "handover": {"horizon": 200},
    "track": {"horizon": 200},
}
LINKS = 60
RUN = "import beamcli, json, sys; [beamcli.run(**run) for run in json.loads(sys.argv[1])]"


def run_of(name: str, folder: Path) -> dict[str, Any]:
    """The keywords of `beamcli.run` for one policy."""
    served = tasks_served(parse_policy(name))
    if name == "pr-track":
        served = ["track"]
    elif "static" in served and name not in ("pr-site", "point", "linucb"):
        served = ["static"]
    task = next(task for task in SETTINGS if task in served)
    pairs = (
        {"user_antennas": 2, "user_beams": 4, "beams": 32} if name == "one-end-at-a-time" else {}
    )
    data = beamcli.prepare(None, folder / f"{len(pairs)}.h5", **pairs).path
    size = {"limit": LINKS, "repeats": 1, "workers": 1}
    return {"algo": name, "data": str(data), "task": task, **size, **SETTINGS[task]}


def differing(names: list[str], folder: Path) -> list[str]:
    """The policies whose regret.csv is not the same on both pipelines."""
    runs, different = [run_of(name, folder) for name in names], []
    # This process has the accelerator, and may have compiled some of the policies already.
    assert ACCELERATED, "The accelerator is off, so there is nothing to compare."
    for run in runs:
        beamcli.run(**run, out=str(folder / "accelerated" / run["algo"]))
    stored = [run | {"out": str(folder / "numba" / run["algo"])} for run in runs]
    variables = os.environ | {"BEAMCLI_ACCELERATOR": "0"}
    subprocess.run([sys.executable, "-c", RUN, json.dumps(stored)], env=variables, check=True)
    for run in runs:
        own, quick = folder.glob(f"*/{run['algo']}/*/regret.csv")
        rows = zip(own.read_text().splitlines(), quick.read_text().splitlines(), strict=True)
        count = sum(first != second for first, second in rows)
        print(f"{run['algo']:20}{run['task']:10}{count} of {LINKS} links differ", flush=True)
        different += [run["algo"]] * bool(count)
    return different


def main() -> None:
    compiled = [name for name in POLICIES if hasattr(built_in(name), "build")]
    compiled.remove("predictions")  # It needs a file.
    with TemporaryDirectory() as scratch, chdir(scratch):
        sys.exit(bool(differing(sys.argv[1:] or compiled, Path(scratch))))


if __name__ == "__main__":
    main()
