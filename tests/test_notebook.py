"""The Python reference's examples, as the cells of a real notebook."""

from pathlib import Path

import pytest

import beamcli
from tests.user_policies import DOCS, examples

PAGE = "reference/python.md"


def test_the_page_names_the_whole_api():
    text = (DOCS / PAGE).read_text()
    assert [name for name in beamcli.__all__ if name not in text] == []


@pytest.mark.slow
def test_a_notebook_defines_a_class_runs_it_and_shows_its_results(monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("PYTHONPATH", str(Path(beamcli.__file__).parents[1]))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, examples(PAGE))))
    nbclient.NotebookClient(notebook, timeout=600).execute()
    runs, report, shares = (cell.outputs[-1].data for cell in notebook.cells)
    assert runs["text/plain"] == "<2 runs of Middle, ucb, in results>"
    assert "<td>Middle</td>" in runs["text/html"]
    assert " leads, with a normalised regret of " in report["text/html"]
    assert "data:image/png" in report["text/html"]
    assert "Middle" in shares["text/plain"]
