"""`beamcli report`. This module imports little, so that the drawing helpers start early."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamcli.declarations import with_settings
from beamcli.report.drawing.rendering import drawing_helpers
from beamcli.settings.reporting import ReportSettings

if TYPE_CHECKING:
    from beamcli.report.assembly import Report
    from beamcli.results.discovery import Folders


@with_settings(ReportSettings, without=("step",))
def write_report(
    results: Folders | None = None,
    out: Path | str | None = None,
    steps: Sequence[int] = (),
    config: Path | str | None = None,
    **settings: Any,
) -> Report:
    """Write the page, tables and figures of stored runs into the folder `out`.

    `results` is a folder of runs, a list of them, or what `run` returned; by default "results".
    The keywords are the flags of `beamcli report`, and `steps` is its --step.

    >>> beamcli.write_report(algo=["pr-bayes", "ucb"], label={"pr-bayes": "Ours"}).page
    """
    with drawing_helpers() as helpers:
        from beamcli.report.assembly import assemble
        from beamcli.report.request import read_request

        given = {"out": out, "step": list(steps) or None} | settings
        return assemble(read_request(results, config, given), helpers)
