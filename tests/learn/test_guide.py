"""The guide to training, run as it is written but for fewer steps."""

import pytest

from tests.user_policies import examples

pytest.importorskip("torch")


@pytest.mark.slow
def test_the_guide_trains_scores_and_plots(tmp_path):
    program = "\n".join(examples("guides/learning.md"))
    assert program.count("steps=300") == program.count("limit=200") == 1
    names = {"__name__": "guide"}
    exec(
        program.replace("steps=300", "steps=200").replace("limit=200", "limit=100, workers=1"),
        names,
    )
    assert names["phases"].grad.abs().min() > 0
    assert names["detected"].sum(1).eq(4).all()
    assert names["neighbours_dbm"].shape == (256, 2)
    learned, subset = sorted(names["scores"].items())
    assert learned[0].startswith("Sensing")
    assert learned[1] > subset[1] + 0.1
