"""`beamcli tune`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import beamcli
from beamcli.cli.options import given, with_flags
from beamcli.settings.running import RunSettings, WorkerSettings

_logger = logging.getLogger(__name__)


@with_flags(WorkerSettings, varied=[RunSettings])
def tune(
    algo: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="A policy to tune. Settings given here stay fixed."),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.h5", help="The cache to tune on. Default: the last prepared."),
    ] = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=A,B,...]",
            help="Search only this setting, over these values if any are listed. May be repeated.",
        ),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="Tune by your own score."),
    ] = None,
    rank_by: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The score to improve. Default: the one that the task ranks by."
        ),
    ] = None,
    trials: Annotated[
        int, typer.Option(min=1, metavar="N", help="Try at most N sets of settings per policy.")
    ] = 120,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Take flags from this file. Flags typed here win."),
    ] = None,
    **flags: Any,
) -> None:
    """Search for policies' best settings, and print the --algo to use.

    Tune on other links than those that you report: prepare a validation part with --val-share 0.2
    --part val, and its training set with --val-share 0.2 --part train. The default is one repeat.
    """
    settings = given({"algo": algo, "data": data, "score": score, **flags})
    for tuned in beamcli.tune(config, search or (), trials, rank_by=rank_by, **settings):
        before, after, gain, low, high = (
            "?" if value is None else format(value, tuned.score.format)
            for value in (tuned.before, tuned.after, *tuned.gain)
        )
        clear = tuned.gain.low is not None and tuned.gain.low > 0
        _logger.info(
            f"{tuned.algo}: {tuned.score.title} went from {before} to {after} on fresh noise, "
            f"after {tuned.trials} trials. The gain of {gain} [{low}, {high}] is "
            f"{'beyond' if clear else 'not beyond'} chance."
        )
        print(f"--algo {shlex.quote(str(tuned.algo))}")
