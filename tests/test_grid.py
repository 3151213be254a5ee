"""The grid of set-ups, and the script that fits constants on it."""

import sys
import tomllib
from pathlib import Path

import pytest

from beamcli.policies.pr_track import constants
from scripts import fit_constants

GRID = Path(__file__).parents[1] / "configs" / "grid"


def test_the_test_form_has_every_experiment_of_the_tuning_form_on_other_data():
    tuning, test = (
        tomllib.loads((GRID / f"{form}.toml").read_text()) for form in ("tuning", "test")
    )
    repeated = [experiment | {"data": None} for experiment in test["experiment"]]
    assert all(experiment | {"data": None} in repeated for experiment in tuning["experiment"])
    tuned_on, tested_on = (
        {(cache["source"], *cache.get("bs", ())) for cache in form["caches"].values()}
        for form in (tuning, test)
    )
    assert not tuned_on & tested_on


@pytest.mark.usefixtures("uncompiled")
def test_a_changed_constant_reaches_the_policy(monkeypatch, capsys):
    Path("grid.toml").write_text(
        '[caches.few]\nsource = "synthetic"\nlinks = 4\nantennas = 4\nbeams = 8\n'
        '[[experiment]]\ndata = "few"\nhorizon = 8\nrepeats = 1\nalgo = ["pr-track", "random"]\n'
    )
    monkeypatch.setattr(constants, "FITTED", constants.FITTED)
    same = f"deviation_db={constants.FITTED.deviation_db}"
    words = ["pr-track", "compare", "--config", "grid.toml", same, "deviation_db=60"]
    monkeypatch.setattr(sys, "argv", ["fit_constants.py", *words])
    fit_constants.main()
    _, unchanged, changed = capsys.readouterr().out.splitlines()[-1].split()
    assert float(unchanged) == 0
    assert float(changed) != 0
