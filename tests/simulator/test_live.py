"""LivePolicy, as an engineer with a radio uses it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy
from beamcli.kernels.copying import packed
from scripts.benchmarks.nr_link import NrLink
from tests.user_policies import examples, line_of, write_policy

WITH_A_MODEL = ["pr-bayes", "pr-greedy", "pr-track", "gp-ucb"]


@pytest.mark.parametrize("example", examples("guides/live-radio.md"))
@pytest.mark.slow
def test_the_guides_examples_find_the_beam(example):
    scope = {"measure_dbm": lambda beam: -60 - min(abs(beam - 70), 8) * 3.0}
    exec(example, scope)
    assert abs(scope["policy"].best() - 70) <= 2


@pytest.mark.parametrize("algo", WITH_A_MODEL)
@pytest.mark.slow
def test_bursts_with_partial_reports_find_the_beam_and_a_copy_carries_on_alike(algo):
    live = LivePolicy(algo, horizon=None, report_step_db=1)
    link = NrLink(live.problem.codebook, drift=0)
    link.serve(live, 60)
    assert link.gap_db(live.best()) < 1.5
    size_bytes = len(packed(live))
    (restored, twin_link) = pickle.loads(pickle.dumps((live, link)))
    assert link.serve(live, 60) == twin_link.serve(restored, 60)
    assert len(packed(live)) < size_bytes + 100


@pytest.mark.parametrize("algo", WITH_A_MODEL)
def test_a_mask_is_obeyed(algo):
    live, random = LivePolicy(algo), np.random.default_rng(0)
    for _ in range(60):
        allowed = random.random(180) < 0.1
        beam = live.choose(allowed)
        assert allowed[beam]
        burst = live.candidates(3, allowed)
        assert allowed[burst].all()
        assert len(set(burst)) == 3
        live.report(-60 - abs(beam - 70) / 3)


@pytest.mark.slow
def test_a_saved_policy_carries_on_in_another_process():
    algo = write_policy(
        "int(self.state.sum() + turn.random.below(9))",
        plain=True,
        reset="self.state[:] = 0",
        update="self.state[arm] += 1",
    )
    live = LivePolicy(f"{algo}:period=7")
    carry_on = "print([(live.choose(), live.report(-70))[0] for _ in range(20)])"
    for _ in range(10):
        live.choose()
        live.report(-70)
    Path("saved").write_bytes(pickle.dumps(live))
    Path("mine.py").unlink()
    code = f"import pickle; live = pickle.load(open('saved', 'rb')); {carry_on}"
    there = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert there.stdout == f"{[(live.choose(), live.report(-70))[0] for _ in range(20)]}\n"


def test_what_a_policy_cannot_do_is_refused_by_name():
    live = LivePolicy("lse")
    for asking in (
        lambda: live.candidates(4),
        lambda: live.choose(np.arange(180) < 90),
        lambda: live.report({1: -70, 2: -70}),
    ):
        with pytest.raises(BeamcliError, match=r"^lse cannot"):
            asking()
    with pytest.raises(BeamcliError, match=r"^ub3 plans by its horizon"):
        LivePolicy("ub3", horizon=None)


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        *((reading, "finite") for reading in (np.nan, np.inf, -np.inf, 1e300, "-70")),
        (None, "under_dbm"),
        ({3: -70, 180: -70}, "from 0 to 179"),
        ({3: -70, 4: np.nan}, "finite"),
    ],
)
def test_a_refused_report_leaves_the_state_whole(report, cause):
    troubled, calm = LivePolicy("pr-greedy"), LivePolicy("pr-greedy")
    for step in range(20):
        beam = troubled.choose()
        with pytest.raises(BeamcliError, match=cause):
            troubled.report(report)
        assert troubled.choose() == beam == calm.choose()
        for live in (troubled, calm):
            live.report(-70 - abs(beam - 100) / 5 + step % 3)
    assert troubled.best() == calm.best()


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("algo", ["random", "ucb", "gp-ucb", "pr-greedy"])
def test_a_policy_that_knows_only_data_beams_is_not_told_of_a_probing_beam(algo):
    live = LivePolicy(algo, probing=True, beams=24, data_beams=16)
    with pytest.raises(BeamcliError, match="from 0 to 15, not 20"):
        live.report({20: -70.0})


def test_calls_out_of_order_are_refused():
    live = LivePolicy("ucb", horizon=1)
    with pytest.raises(BeamcliError, match="call choose first"):
        live.report(-70)
    with pytest.raises(BeamcliError, match="before the first reading"):
        live.best()
    live.choose()
    live.report(-70)
    with pytest.raises(BeamcliError, match="longer horizon"):
        live.choose()


def test_a_policy_is_told_positions_and_what_was_not_detected():
    choice = "int(turn.position_m[0]) + self.state[0]"
    algo = write_policy(
        choice, plain=True, update="self.state[0] = 0 if turn.detected else -reading_dbm"
    )
    live = LivePolicy(algo, position_error_m=5, detect_dbm=-100)
    with pytest.raises(BeamcliError, match="no position yet"):
        live.choose()
    live.new_user((7, 0, 0))
    for reading, next_beam in [(-70, 7), (None, 107), (-99, 7), (-156, 107)]:
        live.choose()
        live.report(reading)
        assert live.choose() == next_beam


def test_a_live_overrun_names_its_line():
    live = LivePolicy(write_policy("self.state[999]"))
    with pytest.raises(BeamcliError, match=line_of("999")):
        live.choose()


def test_a_training_set_of_another_codebook_is_refused(village):
    assert LivePolicy(write_policy(0, plain=True) + f":prior={village}", beams=180).choose() == 0
    for radio in ({"codebook": "dft"}, {"antennas": 32}):
        with pytest.raises(BeamcliError, match="came from another"):
            LivePolicy(f"pr-greedy:prior={village}", beams=180, **radio)


def test_positions_need_a_training_set_of_one_station(village):
    with pytest.raises(BeamcliError, match="the one --bs"):
        LivePolicy(f"fingerprint:prior={village}", horizon=0, probing=True, position_error_m=1)


def test_a_time_that_no_clock_reaches_is_refused():
    live = LivePolicy(write_policy(0, plain=True), period_ms=80)
    live.report({0: -70.0}, time_ms=0)
    with pytest.raises(BeamcliError, match="periods after the first report"):
        live.candidates(1, time_ms=1e40)
