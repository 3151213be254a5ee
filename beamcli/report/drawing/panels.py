"""One policy's panel in a grid, which draws lines and images and keeps their numbers."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.rasters import colour_map

Span = tuple[float, float]


class Panel:
    """The series named in `truths` are the same for every policy, so the CSV has them once."""

    def __init__(
        self, picture: Picture, axes: Axes, policy: str, colour: Any, truths: Container[str]
    ) -> None:
        self.axes, self._picture, self._policy, self._colour = axes, picture, policy, colour
        self._truths, self._x_title = truths, ""
        self._shades: dict[str, Any] = {}

    def plot(self, series: str, values: Mapping[Quantity, Any], **style: Any) -> None:
        """`values` has the x and then the y. The colour is the policy's, unless given."""
        self.axes.plot(*values.values(), label=series, **{"color": self._colour} | style)
        columns = {quantity.column: np.asarray(each) for quantity, each in values.items()}
        self._keep(series, columns)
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
        """`values` is (x, y), NaN where blank. A span numbers its first and last; else from 0."""
        spans = [
            span or (0, size - 1) for span, size in zip((x_span, y_span), values.shape, strict=True)
        ]
        self._shades[shade.title] = self.axes.imshow(
            values.T,
            colour_map(),
            vmin=limits[0],
            vmax=limits[1],
            origin="lower",
            aspect="auto",
            extent=(spans[0][0] - 0.5, spans[0][1] + 0.5, spans[1][0] - 0.5, spans[1][1] + 0.5),
            interpolation="nearest",
        )
        self.axes.grid(False)
        self.axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        across, up = np.nonzero(np.isfinite(values))
        places = {
            quantity.column: np.linspace(span[0], span[1], size)[cells]
            for quantity, span, size, cells in zip(
                (x, y), spans, values.shape, (across, up), strict=True
            )
        }
        self._keep(series, places | {shade.column: values[across, up]})
        self._title(x, y)

    def say(self, text: str) -> None:
        """A word in place of a drawing."""
        self.axes.text(0.5, 0.5, text, ha="center", transform=self.axes.transAxes)
        self.axes.set_yticks([])

    @staticmethod
    def finish_column(panels: Sequence["Panel"]) -> None:
        """Title the x axis under a column of panels, and add a bar for each kind of shade."""
        title = max(panel._x_title for panel in panels)
        panels[-1].axes.set_xlabel(lettered(title))
        shades = {text: image for panel in panels for text, image in panel._shades.items()}
        for text, image in shades.items():
            panels[0]._picture.figure.colorbar(
                image,
                ax=[panel.axes for panel in panels],
                location="bottom",
                label=lettered(text),
                aspect=35,
                fraction=0.06 / len(panels),
                pad=0.04 / len(panels),
                extend="min",
            )

    def _keep(self, series: str, columns: dict[str, np.ndarray]) -> None:
        if series not in self._truths:
            self._picture.keep(series, policy=self._policy, **columns)
        elif not self._picture.has_kept(series, columns):
            self._picture.keep(series, policy=None, **columns)

    def _title(self, x: Quantity, y: Quantity) -> None:
        self._x_title = x.title
        self.axes.set_ylabel(lettered(y.title))
