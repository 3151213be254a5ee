import pytest

from beamcli import run
from beamcli.report.drawing import picture
from beamcli.simulator.tasks.catalogue import TASKS, task_class


@pytest.fixture
def one_figure(monkeypatch):
    """Reports draw only their ranking and trends, which saves seconds."""
    for name in TASKS:
        monkeypatch.setattr(task_class(name), "figures", ("ranking",))


@pytest.fixture
def drawn(monkeypatch):
    """Gives the Matplotlib figure that a PNG file was made from."""
    figures, files = {}, picture._files

    def watched(page):
        contents = files(page)
        figures[contents[".png"]] = page.picture.figure
        return contents

    monkeypatch.setattr(picture, "_files", watched)
    return lambda path: figures[path.read_bytes()]


@pytest.fixture
def play(village):
    """A short run, by default of two policies on the village."""

    def short_run(**settings):
        defaults = {"data": village, "algo": ["ucb", "random"], "horizon": 20, "repeats": 2}
        return run(**defaults | settings)

    return short_run
