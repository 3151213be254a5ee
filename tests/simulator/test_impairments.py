"""A user's own impairments."""

from pathlib import Path

import numpy as np
import pytest

from beamcli.dataset.cache import open_cache
from beamcli.errors import BeamcliError
from beamcli.simulator.tasks.catalogue import TASKS
from tests.playing import play_cache
from tests.tasks.test_rounds import SPIES, calls_to
from tests.user_policies import DOCS, examples, line_of

TEMPLATE = """from typing import NamedTuple
import numpy as np
class Mine(NamedTuple):
    state: np.ndarray

    @staticmethod
    def build(problem):
        return Mine(np.zeros(problem.arms))

    def reset(self, random):
        {reset}

    def apply(self, arm, step, power_dbm, random):
        {body}
"""
WALK = "self.state[0] += 9 * random.normal(); return power_dbm + self.state[0]"


def write_impairment(body, reset="self.state[:] = 0"):
    Path("mine.py").write_text(TEMPLATE.format(body=body, reset=reset))
    return "mine.py:Mine"


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("task", TASKS)
def test_an_impairment_that_does_nothing_changes_no_bit(village, task):
    settings = {"task": task, "horizon": 9, "thermal_dbm": -80, "transmit_dbm": 13.3}
    clean, impaired = (
        play_cache(village, "random", slice(2), impairment=impairment, **settings)
        for impairment in (None, write_impairment("return power_dbm"))
    )
    assert clean.outcome.means.tobytes() == impaired.outcome.means.tobytes()
    assert clean.trace.readings_dbm.tobytes() == impaired.trace.readings_dbm.tobytes()


@pytest.mark.usefixtures("uncompiled")
def test_every_policy_and_the_sweep_meet_the_same_impairment_and_scores_stay_true(village):
    settings = {"impairment": write_impairment(WALK), "noise_db": 0}
    played = play_cache(village, "random", [5], task="probe", horizon=180, **settings)
    with open_cache(village) as cache:
        true_dbm = cache.column("rewards_dbm")[5].astype(float)
    walk_db = played.trace.readings_dbm - true_dbm[played.trace.arms]
    assert 7 < np.diff(walk_db).std() < 11
    np.testing.assert_allclose(played.trace.gaps_db, true_dbm.max() - true_dbm[played.trace.arms])
    swept_gap_db = true_dbm.max() - true_dbm[(true_dbm + walk_db).argmax()]
    assert played.means["swept_recommended_gap_db"] == pytest.approx(swept_gap_db)
    assert swept_gap_db > 0
    for spy in SPIES:
        heard = calls_to(spy, village, horizon=9, **settings)[1::2]
        np.testing.assert_allclose(heard[:, 3] - true_dbm[11 * np.arange(9)], walk_db[:9])


FAULTS = {
    "NaN": ({"body": "return np.nan"}, "def apply", "must return a power in dBm"),
    "an overrun": ({"body": "return self.state[arm + 999]"}, "999", "IndexError"),
    "a memory": ({"body": WALK, "reset": "pass"}, "def reset", "repeatable"),
    "np.random": ({"body": "return np.random.normal()"}, "def reset", "repeatable"),
    "no answer": ({"body": "pass"}, "def apply", "must return a power in dBm"),
    "NaN on real links": (
        {"body": "return np.nan if power_dbm != -70 else power_dbm"},
        "def apply",
        "must return a power in dBm",
    ),
    "an overrun on a wide beam": ({"body": "return self.state[arm]"}, "[arm]", "IndexError"),
}


def check_refusal(village, fault):
    parts, culprit, cause = FAULTS[fault]
    with pytest.raises(BeamcliError, match=cause) as refusal:
        play_cache(village, "binary-search", task="probe", impairment=write_impairment(**parts))
    assert line_of(culprit) in str(refusal.value)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_traced_to_its_line(village, fault):
    check_refusal(village, fault)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["np.random", "NaN on real links", "an overrun on a wide beam"])
def test_so_is_one_in_compiled_code(village, fault):
    check_refusal(village, fault)


def test_the_results_page_uses_the_guides_impairments():
    shipped = (DOCS.parent / "configs/impairments.py").read_text(encoding="utf-8")
    assert shipped.endswith(examples("guides/scores-and-impairments.md")[1])


def guides_changes_db(village, name):
    """The readings of one long episode under one of the guide's impairments, and the true RSRP."""
    Path("impairments.py").write_text(examples("guides/scores-and-impairments.md")[1])
    settings = {"horizon": 8000, "noise_db": 0, "impairment": f"impairments.py:{name}"}
    trace = play_cache(village, "random", **settings).trace
    with open_cache(village) as cache:
        return trace.readings_dbm, cache.read("rewards_dbm", np.arange(1))[0, trace.arms]


@pytest.mark.usefixtures("uncompiled")
def test_the_guides_fading_has_the_moments_of_rician_fading(village):
    readings_dbm, true_dbm = guides_changes_db(village, "RicianFading:k_db=0,correlation=0.5")
    gains = 10 ** ((readings_dbm - true_dbm) / 10)
    # With K = 1, the variance is (2 K + 1) / (K + 1)^2, and the covariance at a lag of one step is
    # (2 K rho + rho^2) / (K + 1)^2.
    moments = gains.mean(), gains.var(), np.cov(gains[1:], gains[:-1])[0, 1]
    assert moments == pytest.approx((1, 3 / 4, 1.25 / 4), abs=0.07)


@pytest.mark.usefixtures("uncompiled")
def test_the_guides_interference_has_its_share_and_length(village):
    readings_dbm, _ = guides_changes_db(village, "Interference:power_dbm=0,share=0.2,length=4")
    on = readings_dbm >= 0
    assert on.mean() == pytest.approx(0.2, abs=0.03)
    assert on.sum() / (on[1:] & ~on[:-1]).sum() == pytest.approx(4, abs=0.5)
