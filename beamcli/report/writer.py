"""A report: summary.csv, LaTeX tables, figures, and one page that needs nothing else."""

import base64
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
from tqdm import tqdm

from beamcli import __version__
from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.files import write_text
from beamcli.readers.locate import BUNDLED_CITY
from beamcli.report import charts, tables
from beamcli.report.maps import map_charts
from beamcli.report.style import STYLE, Picture, line_styles, save
from beamcli.report.trends import trend_charts
from beamcli.results.store import find_runs
from beamcli.results.summary import Comparison, compare, link_columns

_PAPER_STEP = 50

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    page: Path
    comparisons: list[Comparison]


class _Shown(NamedTuple):
    """A saved figure, as the page embeds it."""

    name: str
    caption: str
    wide: bool
    png_base64: str


def write_report(
    results: Path | str = "results", out: Path | str = "report", steps: Sequence[int] = ()
) -> Report:
    """Report the runs in `results`. Distributions are drawn at `steps`, or 50 and the horizon."""
    out = Path(out).expanduser()
    runs, notes = find_runs(Path(results).expanduser())
    for note in notes:
        _logger.warning("%s", note)
    comparisons = compare(runs)
    chosen_steps = [_steps_of(comparison, steps) for comparison in comparisons]
    if missing := set(steps).difference(*chosen_steps):
        raise BeamcliError(f"No run reaches step {min(missing)}.")
    styles = line_styles(each.label for comparison in comparisons for each in comparison.summaries)

    sections = []
    with (
        matplotlib.rc_context(STYLE),
        tqdm(desc="Drawing", unit=" figures", leave=False, disable=None) as progress,
    ):

        def saved(picture: Picture, prefix: str) -> _Shown:
            png = save(picture.figure, out / "figures" / f"{prefix}_{picture.name}")
            progress.update()
            wide = picture.figure.get_figwidth() > 4
            return _Shown(
                png.stem, picture.caption, wide, base64.b64encode(png.read_bytes()).decode()
            )

        for comparison, drawn_steps in zip(comparisons, chosen_steps, strict=True):
            prefix, ranking = _prefix(comparison), tables.ranking(comparison)
            sections.append(
                {
                    "comparison": comparison,
                    "ranking": ranking,
                    "details": tables.details(comparison),
                    "latex": tables.latex(ranking, f"{comparison.title}. {comparison.blocks_note}"),
                    "caveats": list(_caveats(comparison)),
                    "figures": [
                        saved(each, prefix) for each in _pictures(comparison, drawn_steps, styles)
                    ],
                }
            )
        trends = [
            saved(each, f"study{number}")
            for number, each in enumerate(trend_charts(comparisons, styles), 1)
        ]

    write_text(out / "summary.csv", tables.summary_csv(comparisons))
    write_text(out / "summary.tex", "\n".join(str(section["latex"]) for section in sections))
    loader = jinja2.PackageLoader("beamcli.report", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    bundled_city = any(run.manifest.data.scenario == BUNDLED_CITY.name for run in runs)
    page = template.render(
        sections=sections,
        trends=trends,
        notes=notes,
        version=__version__,
        bundled_city=bundled_city,
    )
    write_text(out / "index.html", page)
    return Report(out / "index.html", comparisons)


def _steps_of(comparison: Comparison, asked: Sequence[int]) -> list[int]:
    horizon = comparison.manifest.horizon
    kept = set.intersection(*(set(each.manifest.checkpoints) for each in comparison.summaries))
    steps = sorted({step for step in asked or (_PAPER_STEP, horizon) if step <= horizon})
    for step in steps:
        if step not in kept:
            raise BeamcliError(
                f"Step {step} was not kept for {comparison.title}. Choose among "
                f"{shown(sorted(kept))}, or run again with --checkpoint {step}."
            )
    return steps


def _pictures(comparison: Comparison, steps: list[int], styles: charts.Styles) -> Iterator[Picture]:
    static, measured = (
        comparison.manifest.settings.task == "static",
        comparison.manifest.data.measured,
    )
    metrics = [comparison.metric]
    if static:
        metrics.append("final_gap_db" if measured else "simple_regret")
    yield charts.ranking_chart(comparison, styles)
    yield charts.time_chart(comparison, styles)
    if comparison.metric == "n_regret":
        yield charts.regret_over_time(comparison, styles)
    yield charts.gap_over_time(comparison, styles)
    for metric in metrics:
        yield from (charts.distribution_chart(comparison, metric, step, styles) for step in steps)
    if not static:
        yield charts.event_chart(comparison, styles)
    links = link_columns(comparison.summaries[0].run)
    # Measured passes all start at the same kerb.
    if np.isfinite(links.get("position_m", np.array([[np.nan]]))).all(axis=1).any() and (
        static or not measured
    ):
        for metric in metrics:
            yield from map_charts(comparison, links, metric)


def _caveats(comparison: Comparison) -> Iterator[str]:
    if comparison.manifest.data.measured:
        yield "One noisy sweep stands for the truth. Compare each gap with that of random play."
    if comparison.manifest.settings.task != "static":
        yield "Power is interpolated between points; fast fading is not modelled."


def _prefix(comparison: Comparison) -> str:
    manifest = comparison.manifest
    scenario = re.sub(r"[^\w]+", "-", manifest.data.scenario[:40], flags=re.ASCII).strip("-")
    return f"{scenario}_{manifest.settings.task}_T{manifest.horizon}_{manifest.setting_digest[:6]}"
