"""The guide to supervised models runs as it is written."""

import shutil

import pytest

import beamcli
from tests.test_docs import commands_of
from tests.user_policies import examples


@pytest.mark.slow
def test_the_guide_trains_a_model_that_beats_the_baseline_of_3gpp(cli):
    (program,) = examples("guides/supervised.md")
    exec(program, scope := {})
    within_1db = beamcli.load_results(scope["runs"]).groupby("algo").within_1db.mean()
    assert within_1db.idxmin() == "subset"
    assert "cannot know" in scope["report"].page.read_text("utf-8")

    shutil.copy("forest.csv", "mine.csv")
    for command, *flags in commands_of("guides/supervised.md"):
        if "denver-test.h5" not in flags:
            cli(command, *flags, *["--limit", 50] * (command in ("run", "export")))
