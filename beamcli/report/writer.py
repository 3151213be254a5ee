"""A report: summary.csv, LaTeX tables, figures, and one page that needs nothing else."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jinja2

from beamcli import __version__
from beamcli.declarations import shown, with_settings
from beamcli.errors import BeamcliError, unknown
from beamcli.report import findings, latex
from beamcli.report.figures.context import FigureContext, report_style
from beamcli.report.figures.gallery import FIGURES_FOLDER, Gallery
from beamcli.report.folder import ReportFolder, image_html
from beamcli.report.request import Request, read_request
from beamcli.report.sheets import summary_csv
from beamcli.results import tables
from beamcli.results.comparison import Comparison, compare
from beamcli.results.descriptions import counted
from beamcli.results.discovery import Folders
from beamcli.settings.reporting import ReportSettings

_PAPER_STEP = 50
_BUNDLED_CITY = "munich_28ghz"

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Report:
    """`figures` has the path of each PNG by its name, in the page's order."""

    page: Path
    comparisons: list[Comparison]
    figures: dict[str, Path]

    def __repr__(self) -> str:
        parts = counted(len(self.comparisons), "comparison"), counted(len(self.figures), "figure")
        return f"<Report of {parts[0]} and {parts[1]}, at {self.page}>"

    def _repr_html_(self) -> str:
        """The rankings with their findings, and the first figure."""
        sections = [
            tables.notebook_html(each.title, tables.ranking(each), findings.findings(each))
            for each in self.comparisons
        ]
        return "".join([*sections, *map(image_html, islice(self.figures.values(), 1))])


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
    request = read_request(results, config, {"out": out, "step": list(steps) or None} | settings)
    folder = ReportFolder(request.settings.out)
    folder.check(["index.html", "summary.csv", "summary.tex"])
    comparisons = compare(request.runs, request.names, request.settings.pool)
    notes = [*request.notes, *(note for each in comparisons for note in each.notes)]
    if request.settings.pool:
        notes += [
            f"Not pooled, since no other site was run with the same settings: {each.title}."
            for each in comparisons
            if len(each.manifests) == 1
        ]
    for note in notes:
        _logger.warning("%s", note)

    gallery = _gallery(comparisons, request)
    rankings = [tables.ranking(comparison) for comparison in comparisons]
    tabulars = [
        latex.tabular(
            ranking.headers, ranking.rows, f"{comparison.title}. {comparison.blocks_note}"
        )
        for comparison, ranking in zip(comparisons, rankings, strict=True)
    ]
    sections = [
        {
            "comparison": comparison,
            "ranking": ranking,
            "details": tables.details(comparison),
            "latex": tabular,
            "findings": findings.findings(comparison),
            "rivals": findings.command_for_rivals(comparison),
            "caveats": findings.caveats(comparison),
            "figures": figures,
        }
        for comparison, ranking, tabular, figures in zip(
            comparisons, rankings, tabulars, gallery.details, strict=True
        )
    ]
    loader = jinja2.PackageLoader("beamcli.report", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    texts = {
        "summary.csv": summary_csv(comparisons),
        "summary.tex": latex.document(
            zip((each.title for each in comparisons), tabulars, strict=True)
        ),
        "index.html": template.render(
            sections=sections,
            overview=findings.overview(comparisons) if len(comparisons) > 1 else [],
            sweeps=gallery.sweeps,
            notes=notes,
            version=__version__,
            bundled_city=any(run.manifest.data.scenario == _BUNDLED_CITY for run in request.runs),
        ),
    }
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    folder.write(gallery.files | files, clearing=FIGURES_FOLDER)
    figures = {
        each.name: folder.path / FIGURES_FOLDER / f"{each.name}.png"
        for each in chain(gallery.sweeps, *gallery.details)
    }
    return Report(folder.path / "index.html", comparisons, figures)


def _gallery(comparisons: list[Comparison], request: Request) -> Gallery:
    settings = request.settings
    steps = [_steps_of(comparison, settings.step) for comparison in comparisons]
    if missing := set(settings.step).difference(*steps):
        raise BeamcliError(f"No run reaches step {min(missing)}.")
    known = dict.fromkeys(name for comparison in comparisons for name in comparison.scores)
    for name in settings.score:
        if name not in known:
            raise unknown("score of these runs", name, known)
    with report_style(comparisons, settings.style) as styles:
        contexts = [
            FigureContext(comparison, styles, request.names, own_steps, settings.score)
            for comparison, own_steps in zip(comparisons, steps, strict=True)
        ]
        gallery = Gallery(contexts, settings.all_figures)
    drawn = " ".join(gallery.files)
    for name in settings.score:
        if f"{name}_against_" not in drawn and f"{name}_over_probes" not in drawn:
            raise BeamcliError(f"--score {name} is plotted against a setting, and none is swept.")
    if settings.step and "_histogram" not in drawn:
        raise BeamcliError("--step picks the steps of histograms, and this report has none.")
    return gallery


def _steps_of(comparison: Comparison, asked: Sequence[int]) -> list[int]:
    horizon = comparison.manifest.horizon
    kept = set.intersection(*(set(each.checkpoints) for each in comparison.summaries))
    for step in asked:
        if step <= horizon and step not in kept:
            raise BeamcliError(
                f"Step {step} was not kept for {comparison.title}. Choose among "
                f"{shown(sorted(kept))}, or run again with --checkpoint {step}."
            )
    return sorted(kept.intersection(asked or (_PAPER_STEP, horizon)))
