"""A fast experiment runner for mmWave beam alignment.

The names in `__all__` are the public API. Each is imported on first use, so that the command
line starts without NumPy or Numba.
"""

import time
from importlib import import_module
from typing import Any

_HOMES = {
    "BeamcliError": "beamcli.errors",
    "LivePolicy": "beamcli.live.policy",
    "Paths": "beamcli.radio.paths",
    "calibrate": "beamcli.experiments.calibration",
    "export": "beamcli.experiments.export",
    "inspect_link": "beamcli.report.inspection",
    "load_results": "beamcli.results.frames",
    "load_traces": "beamcli.results.frames",
    "open_cache": "beamcli.dataset.cache",
    "prepare": "beamcli.dataset.prepare",
    "run": "beamcli.experiments.run",
    "score": "beamcli.simulator.users_scores",
    "tune": "beamcli.experiments.tune",
    "write_predictions": "beamcli.experiments.predictions",
    "write_report": "beamcli.report.writer",
}
__all__ = sorted(_HOMES)
__version__ = "0.4.0"
IMPORTED_AT_NS = time.time_ns()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'beamcli' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
