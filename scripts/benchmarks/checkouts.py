"""Versions of beamcli, each in a folder and a process of its own, timed in turns."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

SCRIPTS = Path(__file__).resolve().parents[1]
ROOT = SCRIPTS.parent

# Linux counts a parent's memory into its child's peak, so a small process does the spawning.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    """Lower is better."""

    value: float
    unit: str
    note: str = ""


class Checkout:
    """`source` is what it prepares its caches from."""

    def __init__(self, root: Path, folder: Path, source: str) -> None:
        folder.mkdir()
        self.folder, self.source = folder, source
        self._variables = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(root), str(SCRIPTS)]),
            "NUMBA_CACHE_DIR": str(folder / "jit"),
        }
        one_core = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        self._server = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.measurements", source],
            cwd=folder,
            env=self._variables | one_core,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.communicate()

    def ask(self, function: str, **keywords: Any) -> Any:
        """Call a function of `benchmarks.measurements` with this version of beamcli."""
        assert self._server.stdin is not None
        assert self._server.stdout is not None
        print(json.dumps([function, keywords]), file=self._server.stdin, flush=True)
        answer, error = json.loads(self._server.stdout.readline())
        if error:
            raise subprocess.SubprocessError(error)
        return answer

    def commands(
        self, *commands: list[Any], cold: bool = False, within: Path | None = None
    ) -> Cost:
        """Whole commands in an empty folder, or `within` one. `cold` empties the JIT cache."""
        with tempfile.TemporaryDirectory() as scratch:
            jit = {"NUMBA_CACHE_DIR": scratch} if cold else {}
            outputs = [
                subprocess.run(
                    [sys.executable, "-c", _MEASURE, sys.executable, "-m", "beamcli"]
                    + [str(word) for word in words],
                    cwd=within or scratch,
                    env=self._variables | jit,
                    capture_output=True,
                    check=True,
                ).stdout.split()
                for words in commands
            ]
        seconds, peaks = ([float(each) for each in column] for column in zip(*outputs, strict=True))
        peak_mb = max(peaks) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
        return Cost(sum(seconds), "s", f"{peak_mb:.0f} MB")


Case = Callable[[Checkout], Cost]


def exported(commit: str, folder: Path) -> Path:
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, commit], check=True)
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder


def print_in_turns(cases: Mapping[str, Case], checkouts: list[Checkout], rounds: int) -> None:
    """Cases and versions take turns, so that a slow spell of the machine meets them all alike.

    The working tree must serve every case. An older commit may lack a feature.
    """
    costs: dict[str, list[list[Cost]]] = {name: [[] for _ in checkouts] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            costs[name][0].append(case(checkouts[0]))
            for other, found in zip(checkouts[1:], costs[name][1:], strict=True):
                with suppress(subprocess.SubprocessError):
                    found.append(case(other))
    for name, columns in costs.items():
        best = [min(column) for column in columns if column]
        cells = [f"{each.value:11,.{_digits(each)}f} {each.unit:3}{each.note:34}" for each in best]
        share = f"{best[0].value / best[1].value:.2f} of the time" if len(best) > 1 else ""
        print(f"  {name:50}{''.join(cells)}{share}".rstrip(), flush=True)


def _digits(cost: Cost) -> int:
    return 2 if cost.value < 10 else 1 if cost.value < 100 else 0
