"""The panels of an episode's figure, which record what they draw."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.drawing.style import colour_map, escape_label

Span = tuple[float, float]


class Panel:
    """One set of axes in a policy's row.

    The series named in `truths` are the same for every policy, so they are recorded only once.
    """

    def __init__(
        self, drawing: DataFigure, axes: Axes, policy: str, colour: Any, truths: Container[str]
    ) -> None:
        self.axes, self._drawing, self._policy, self._colour = axes, drawing, policy, colour
        self._truths, self._x_title = truths, ""
        self._shades: dict[str, Any] = {}
        axes.grid(False)

    def plot(self, series: str, values: Mapping[Quantity, Any], **style: Any) -> None:
        """Plot the second of `values` against the first, by default in the policy's colour."""
        self.axes.plot(*values.values(), label=series, **{"color": self._colour} | style)
        columns = {quantity.column: np.asarray(data) for quantity, data in values.items()}
        self._record(series, columns)
        self._title(*values)

    def image(
        self,
        series: str,
        values: np.ndarray,
        x: Quantity,
        y: Quantity,
        shade: Quantity,
        limits: Span,
        x_span: Span | None = None,
        y_span: Span | None = None,
    ) -> None:
        """Draw `values` (x, y) as shades between `limits`, leaving NaN blank.

        A span gives the numbers of the first and the last cell. By default cells count from 0.
        """
        left, right = x_span or (0, values.shape[0] - 1)
        bottom, top = y_span or (0, values.shape[1] - 1)
        self._shades[shade.title] = self.axes.imshow(
            values.T,
            colour_map(),
            vmin=limits[0],
            vmax=limits[1],
            origin="lower",
            aspect="auto",
            extent=(left - 0.5, right + 0.5, bottom - 0.5, top + 0.5),
            interpolation="nearest",
        )
        self.axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        across, up = np.nonzero(np.isfinite(values))
        columns = {
            x.column: np.linspace(left, right, values.shape[0])[across],
            y.column: np.linspace(bottom, top, values.shape[1])[up],
            shade.column: values[across, up],
        }
        self._record(series, columns)
        self._title(x, y)

    def say(self, text: str) -> None:
        """Show a few words in place of a drawing."""
        self.axes.text(0.5, 0.5, text, ha="center", transform=self.axes.transAxes)
        self.axes.set_yticks([])

    @staticmethod
    def finish_column(panels: Sequence["Panel"]) -> None:
        """Title the x axis under a column of panels, and add a bar for each kind of shade."""
        title = max(panel._x_title for panel in panels)
        panels[-1].axes.set_xlabel(escape_label(title))
        shades = {text: image for panel in panels for text, image in panel._shades.items()}
        for text, image in shades.items():
            panels[0]._drawing.figure.colorbar(
                image,
                ax=[panel.axes for panel in panels],
                location="bottom",
                label=escape_label(text),
                aspect=35,
                fraction=0.06 / len(panels),
                pad=0.04 / len(panels),
                extend="min",
            )

    def _record(self, series: str, columns: dict[str, np.ndarray]) -> None:
        if series not in self._truths:
            self._drawing.record(series, policy=self._policy, **columns)
        elif not any(
            record["series"] == series and record.keys() >= columns.keys()
            for record in self._drawing.records
        ):
            self._drawing.record(series, policy=None, **columns)

    def _title(self, x: Quantity, y: Quantity) -> None:
        self._x_title = x.title
        self.axes.set_ylabel(escape_label(y.title))
