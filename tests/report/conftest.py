import matplotlib
import pytest

from beamcli import run
from beamcli.report.drawing import rendering
from beamcli.results.layouts import LAYOUTS


@pytest.fixture(autouse=True)
def _coarse_and_here(monkeypatch):
    monkeypatch.setattr(rendering, "_MOST_CORES", 1)
    monkeypatch.setitem(matplotlib.rcParams, "savefig.dpi", 50)


@pytest.fixture
def one_figure(monkeypatch):
    """Reports draw only their ranking and trends, which saves seconds."""
    for task, layout in LAYOUTS.items():
        monkeypatch.setitem(LAYOUTS, task, layout._replace(figures=("ranking",)))


@pytest.fixture
def drawn(monkeypatch):
    """Gives the Matplotlib figure that a PNG file was made from."""
    figures, render = {}, rendering._render

    def watched(style, plot):
        with style.applied():
            drawing = plot.draw()
        rendered = render(style, plot._replace(draw=lambda: drawing))
        figures[rendered.files[".png"]] = drawing.figure
        return rendered

    monkeypatch.setattr(rendering, "_render", watched)
    return lambda path: figures[path.read_bytes()]


@pytest.fixture
def play(village):
    """A short run, by default of two policies on the village."""

    def short_run(**settings):
        defaults = {"data": village, "algo": ["ucb", "random"], "horizon": 20, "repeats": 2}
        return run(**defaults | settings)

    return short_run
