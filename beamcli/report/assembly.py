"""Assembling a report: summary.csv, LaTeX tables, figures, and one page that shows them all."""

import base64
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from beamcli import __version__
from beamcli.cores import Submit
from beamcli.errors import unknown
from beamcli.report import findings, latex
from beamcli.report.drawing.rendering import (
    Plot,
    Rendered,
    editable_figure,
    render,
)
from beamcli.report.drawing.style import FigureStyle
from beamcli.report.figures.context import report_style
from beamcli.report.figures.gallery import plan_gallery
from beamcli.report.file_names import FileNames, distinguishing_settings
from beamcli.report.folder import ReportFolder, image_html
from beamcli.report.request import Request
from beamcli.report.sheets import summary_csv
from beamcli.report.studies import find_studies
from beamcli.report.study_tables import study_tables
from beamcli.results.comparison import Comparison, compare
from beamcli.results.descriptions import counted
from beamcli.results.tables import Table, details, notebook_html, ranking

_BUNDLED_CITY = "munich_28ghz"
# The page holds figures up to this size in all, and links to the files of the others.
_MOST_EMBEDDED_BYTES = 4_000_000

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Report:
    """A written report, with a table in `rankings` for each of its `comparisons`.

    `figures` and `tables` give the path of each PNG and each LaTeX file, by its name.
    """

    page: Path
    comparisons: list[Comparison]
    rankings: list[Table]
    figures: dict[str, Path]
    tables: dict[str, Path]
    _plots: dict[str, Plot]
    _style: FigureStyle

    def draw(self, name: str) -> Figure:
        """Draw one of the `figures` again as a Matplotlib figure, to change and save.

        The end of its name is enough, if only one figure's name ends so.

        >>> figure = beamcli.write_report().draw("cumulative_regret")
        >>> figure.axes[0].set_ylim(0, 500)
        >>> figure.savefig("regret.pdf")
        """
        matches = [known for known in self._plots if known.endswith(f"_{name}")]
        if name not in self._plots and len(matches) != 1:
            raise unknown("figure of this report", name, matches or self._plots)
        return editable_figure(self._plots.get(name) or self._plots[matches[0]], self._style)

    def __repr__(self) -> str:
        comparisons = counted(len(self.comparisons), "comparison")
        return (
            f"<Report of {comparisons} and {counted(len(self.figures), 'figure')}, at {self.page}>"
        )

    def _repr_html_(self) -> str:
        """Show the rankings with their findings, and the first figure."""
        sections = [
            notebook_html(table, findings.findings(comparison))
            for comparison, table in zip(self.comparisons, self.rankings, strict=True)
        ]
        return "".join([*sections, *map(image_html, islice(self.figures.values(), 1))])


def assemble(request: Request, helpers: Sequence[Submit]) -> Report:
    folder = ReportFolder(request.settings.out)
    folder.check(["index.html", "summary.csv", "summary.tex"])
    comparisons, notes = _compare(request)
    studies = find_studies(comparisons, request.names)
    style, policy_styles = report_style(comparisons, request)
    gallery = plan_gallery(comparisons, studies, request.settings, policy_styles)
    rendered = render(gallery.plots, style, helpers)

    names, held = FileNames(), distinguishing_settings(comparisons)
    of_studies = study_tables(studies, request, names)
    rankings = {
        names.stem(held[comparison], "ranking"): ranking(comparison, request.settings.score)
        for comparison in comparisons
    }
    floats = {
        name: latex.table_float(table, name, request.tex_labels)
        for name, table in (of_studies | rankings).items()
    }
    page = _page(
        sections=list(zip(comparisons, rankings.items(), strict=True)),
        study_tables=of_studies,
        gallery=gallery,
        rendered=rendered,
        embedded=_embedded(rendered),
        notes=notes,
        findings=findings,
        details=details,
        version=__version__,
        bundled_city=any(run.manifest.data.scenario == _BUNDLED_CITY for run in request.runs),
    )
    texts = {f"tables/{name}.tex": code for name, code in floats.items()} | {
        "summary.csv": summary_csv(comparisons),
        "summary.tex": latex.document(floats.values()),
        "index.html": page,
    }
    files = {
        f"figures/{name}{suffix}": content
        for name, figure in rendered.items()
        for suffix, content in figure.files.items()
    }
    files |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    folder.write(files, clearing=("figures", "tables"))
    return Report(
        folder.path / "index.html",
        comparisons,
        list(rankings.values()),
        {name: folder.path / "figures" / f"{name}.png" for name in rendered},
        {name: folder.path / "tables" / f"{name}.tex" for name in floats},
        {plot.name: plot for plot in gallery.plots},
        style,
    )


def _compare(request: Request) -> tuple[list[Comparison], list[str]]:
    """Give the comparisons, and the notes on what is left out, which are logged too."""
    settings = request.settings
    comparisons = compare(request.runs, request.names, settings.pool, settings.rank_by)
    known = dict.fromkeys(name for comparison in comparisons for name in comparison.scores)
    for name in settings.score:
        if name not in known:
            raise unknown("score of these runs", name, known)
    notes = [*request.notes, *(note for comparison in comparisons for note in comparison.notes)]
    notes += [
        f"Not pooled, since no other site was run with the same settings: {comparison.title}."
        for comparison in comparisons
        if settings.pool and len(comparison.manifests) == 1
    ]
    for note in notes:
        _logger.warning("%s", note)
    return comparisons, notes


def _page(**contents: Any) -> str:
    from jinja2 import Environment, PackageLoader  # Earlier, this would keep the helpers waiting.

    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("page.html").render(contents)


def _embedded(rendered: dict[str, Rendered]) -> dict[str, str]:
    """Encode the first figures in base 64, as many as the page has room for."""
    encoded, room = {}, _MOST_EMBEDDED_BYTES
    for name, figure in rendered.items():
        room -= len(figure.files[".png"])
        if room >= 0:
            encoded[name] = base64.b64encode(figure.files[".png"]).decode()
    return encoded
