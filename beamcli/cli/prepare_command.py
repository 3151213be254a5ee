"""`beamcli prepare`, and the summary that it prints."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import beamcli
from beamcli.cli.options import given, with_flags
from beamcli.settings.preparing import PrepareSettings

if TYPE_CHECKING:
    from beamcli.dataset.prepare import Prepared


@with_flags(PrepareSettings)
def prepare(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A DeepMIMO scenario (folder, zip or name), a file of channels or of measured "
            "sweeps, a folder with such a file for each station, or `synthetic`. Default: the "
            "bundled city of Munich."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.h5", help="The cache to write. Default: cache/<scenario>.h5."),
    ] = None,
    **flags: Any,
) -> None:
    """Turn ray tracing, channels or measured sweeps into a cache of every beam's RSRP."""
    _print_prepared(beamcli.prepare(source, out, **given(flags)))


def _print_prepared(prepared: "Prepared") -> None:
    summary = prepared.summary
    frequency = f", {summary.frequency_hz / 1e9:g} GHz" if summary.frequency_hz else ""
    left_out = ", ".join(f"{count:,} {cause}" for cause, count in summary.left_out.items())
    arms = f"{summary.beams:,} beams"
    if summary.user_beams > 1:
        arms = f"{summary.beams // summary.user_beams:,} x {summary.user_beams:,} beam pairs"
    if summary.probing_beams:
        arms += f" and {summary.probing_beams:,} probing beams"
    print(
        f"{summary.scenario}: {summary.source_format}{frequency}",
        *prepared.understood,
        f"Stations: {', '.join(summary.stations)}",
        f"Kept {summary.links:,} links of {arms}; left out {left_out or 'none'}",
        f"{prepared.path} is up to date" if prepared.reused else f"Wrote {prepared.path}",
        sep="\n",
        file=sys.stderr,
    )
