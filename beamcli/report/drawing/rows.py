"""A labelled row per policy, the best on top, in one panel or several side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D

from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.looks import Looks
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.scales import is_squashed, set_scale
from beamcli.report.drawing.style import (
    COLUMN_INCHES,
    MUTED,
    PAGE_INCHES,
    letters_in,
    text_inches,
)
from beamcli.results.bootstrap import Estimate

_BINS = 40
_NAME_INCHES = 1.3


def dots(
    name: str,
    caption: str,
    panels: Mapping[Quantity, Mapping[str, Estimate]],
    looks: Looks,
    reference_lines: Mapping[str, float] | None = None,
) -> Picture:
    """A marker and an interval per policy. The `reference_lines` run across the first panel."""
    names, reference_lines = list(next(iter(panels.values()))), reference_lines or {}
    picture, letters = _policy_rows(name, caption, names, len(panels), 1.35)
    handles: list[Line2D] = []
    for series, value in reference_lines.items():
        dashes = (0, (1 + 3 * len(handles), 1.2))
        handles.append(picture.axes[0, 0].axvline(value, color="black", linestyle=dashes))
        picture.keep(series, score=next(iter(panels)).column, mean=value)
    for axes, (quantity, estimates) in zip(picture.axes[0], panels.items(), strict=True):
        for row, (series, (mean, low, high)) in enumerate(estimates.items()):
            if low is not None:
                axes.hlines(row, low, high, colors=looks[series]["color"])
            axes.plot(mean, row, **looks[series], clip_on=False)
            picture.keep(series, score=quantity.column, mean=mean, low=low, high=high)
        means = [each.mean for each in estimates.values()]
        log = not quantity.is_share and is_squashed(means)
        highs = [each.high for each in estimates.values() if each.high is not None]
        others = reference_lines.values() if axes is picture.axes[0, 0] else ()
        set_scale(axes, "x", quantity, np.array([*means, *highs, *others]), log, letters)
    if handles:
        picture.add_legend(handles, list(reference_lines))
    return picture


def histograms(
    name: str,
    caption: str,
    quantity: Quantity,
    samples: Mapping[int, Mapping[str, np.ndarray]],
    looks: Looks,
) -> Picture:
    """A panel per step, and in it a histogram per policy, scaled to its own tallest bar."""
    names = list(next(iter(samples.values())))
    picture, letters = _policy_rows(name, caption, names, len(samples), 2.2)
    for axes, (step, values) in zip(picture.axes[0], samples.items(), strict=True):
        top = max(float(np.quantile(each, 0.99)) for each in values.values())
        edges = np.linspace(0, top or 1, _BINS + 1)
        for row, (series, sample) in enumerate(values.items()):
            counts, _ = np.histogram(sample.clip(0, edges[-1]), edges)
            in_row = Affine2D().scale(1, -0.85 / counts.max()).translate(0, row + 0.4)
            axes.stairs(
                counts,
                edges,
                fill=True,
                color=looks[series]["color"],
                transform=in_row + axes.transData,
            )
            picture.keep(series, step=step, start=edges[:-1], end=edges[1:], links=counts)
        axes.set_yticks(np.arange(len(names)) + 0.4, minor=True)
        axes.grid(True, "minor", "y", color=MUTED, linewidth=0.4)
        titled = quantity._replace(title=f"{quantity.title} at step {step:,}")
        set_scale(axes, "x", titled, edges, False, letters)
    return picture


def _policy_rows(
    name: str, caption: str, names: Sequence[str], panels: int, row_lines: float
) -> tuple[Picture, int]:
    """The picture, and how many letters fit under each of its panels."""
    texts = [lettered(each, letters_in(_NAME_INCHES)) for each in names]
    # A name may spill over its row, as long as it clears its neighbours.
    text_lines = np.convolve([text.count("\n") + 1 for text in texts], [0.5, 0.5]).max()
    height_inches = text_inches(5 + len(names) * max(row_lines, 0.3 + text_lines))
    width_inches = COLUMN_INCHES if panels == 1 else PAGE_INCHES
    picture = Picture(name, caption, (width_inches, height_inches), (1, panels), sharey=True)
    picture.axes[0, 0].set_yticks(range(len(names)), texts)
    picture.axes[0, 0].set_ylim(len(names) - 0.4, -0.6)
    for axes in picture.axes[0]:
        axes.grid(True, axis="x")
        axes.tick_params(axis="y", which="both", length=0)
    return picture, letters_in((width_inches - _NAME_INCHES) / panels)
