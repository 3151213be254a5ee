"""A figure together with the numbers that it draws, and the files that the two become."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from beamcli.cores import on_cores
from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.style import letters_in
from beamcli.report.sheets import csv_text

_HANDLE_LETTERS = 7
_MOST_COLUMNS = 6
# A process takes as long to start as two figures take to draw.
_MOST_CORES = 4


class Quantity(NamedTuple):
    """What an axis shows: its column in the CSV, its title, and whether it is a share of 1."""

    column: str
    title: str
    is_share: bool = False


class Picture:
    """`axes` is (rows, columns). No window or global state is involved."""

    def __init__(
        self,
        name: str,
        caption: str,
        size_inches: tuple[float, float],
        shape: tuple[int, int] = (1, 1),
        **sharing: Any,
    ) -> None:
        self.name, self.caption = name, caption
        self.figure = Figure(figsize=size_inches, layout="constrained")
        self.axes: np.ndarray = self.figure.subplots(*shape, squeeze=False, **sharing)
        self._drawn: list[dict[str, Any]] = []

    def keep(self, series: str, **columns: Any) -> None:
        """Add what was just drawn to the CSV. Each column is an array, or one value for all."""
        self._drawn.append({"series": series, **columns})

    def has_kept(self, series: str, columns: Iterable[str]) -> bool:
        return any(each["series"] == series and each.keys() >= {*columns} for each in self._drawn)

    def add_legend(self, handles: Sequence[Artist], names: Sequence[str]) -> None:
        """A legend under the axes, in as many columns as fit, for which the figure grows."""
        room = letters_in(self.figure.get_figwidth())
        texts = [lettered(name, room - _HANDLE_LETTERS) for name in names]
        usual = np.mean([len(text.partition("\n")[0]) for text in texts]) + _HANDLE_LETTERS
        for columns in range(min(len(texts), _MOST_COLUMNS, round(room / usual) or 1), 0, -1):
            legend = self.figure.legend(
                handles,
                texts,
                loc="outside lower center",
                ncols=columns,
                handlelength=3,
                handletextpad=0.5,
                columnspacing=1.2,
                labelspacing=0.3,
                borderpad=0,
            )
            extent = legend.get_window_extent()
            if columns == 1 or extent.width <= 0.97 * self.figure.bbox.width:
                break
            legend.remove()
        self.figure.set_figheight(self.figure.get_figheight() + extent.height / self.figure.dpi)

    def csv(self) -> bytes:
        return csv_text(self._drawn).encode()


class _Page(NamedTuple):
    """A picture with all the global state that drawing it reads, so that any process can."""

    picture: Picture
    settings: dict[Any, Any]
    fonts: list[Any]


def files_of(pictures: Sequence[Picture]) -> list[dict[str, bytes]]:
    """The contents of each picture's PNG, PDF and CSV, by suffix. Several are drawn at once."""
    settings = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}
    pages = [_Page(each, settings, fontManager.ttflist) for each in pictures]
    return on_cores(_files, pages, _MOST_CORES, "Drawing")


def _files(page: _Page) -> dict[str, bytes]:
    figure, contents = page.picture.figure, {".csv": page.picture.csv()}
    fontManager.ttflist = page.fonts
    with matplotlib.rc_context(page.settings):
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        # With a layout engine, each save would draw twice.
        figure.set_layout_engine(None)
        for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):
            stream = io.BytesIO()
            figure.savefig(stream, format=kind, metadata=metadata)
            contents[f".{kind}"] = stream.getvalue()
    return contents
