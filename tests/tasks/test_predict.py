"""The predict task: what a policy can see, and its scores recomputed in NumPy."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import beamcli
from beamcli import BeamcliError, LivePolicy, open_cache
from tests.playing import play_cache

SWEEPS, BEAMS = 30, 12


class Recorder:
    """Reads beams in turn, ranks them by their last readings, and notes every call."""

    def __init__(self, problem):
        self.problem = problem

    def reset(self, random):
        self.calls, self.last_dbm = [], np.full(self.problem.arms, -200.0)

    def choose(self, turn):
        self.calls.append(("choose", turn.time, turn.slot, turn.available.sum()))
        return 5 * turn.step % self.problem.arms

    def update(self, turn, arm, reading_dbm):
        self.calls.append(("update", turn.time, arm, reading_dbm))
        self.last_dbm[arm] = reading_dbm

    def beam_scores(self):
        return self.last_dbm

    def recommend(self):
        return self.last_dbm.argmax()

    def recommend_at(self, time):
        self.asked_about = time
        return self.recommend()

    def chance_within_1db(self):
        return len(self.calls) / 100


def cache_of(sweeps_dbm, name, passes=None):
    passes = np.zeros(len(sweeps_dbm), int) if passes is None else passes
    header = ",".join(["pass", *(f"beam_{beam}" for beam in range(BEAMS))])
    np.savetxt(
        f"{name}.csv", np.column_stack([passes, sweeps_dbm]), "%g", ",", header=header, comments=""
    )
    return beamcli.prepare(f"{name}.csv", unit="dbm").path


@pytest.fixture
def sweeps_dbm():
    return np.random.default_rng(0).normal(-70, 6, (SWEEPS, BEAMS)).round(2)


def played_calls(path, **settings):
    played = play_cache(path, Recorder, task="predict", noise_db=0, burst=4, **settings)
    with played.job.runner(played.chunk) as runner:
        runner.play(0, 1)
    return played, runner.state.calls


@pytest.mark.parametrize("ahead", [0, 1, 6])
def test_scores_are_of_the_later_sweep_from_the_eighth_burst_on(sweeps_dbm, ahead):
    played, _ = played_calls(cache_of(sweeps_dbm, "pass"), ahead=ahead)
    last_dbm, gaps_db, ranks = np.full(BEAMS, -200.0), [], []
    for burst in range(SWEEPS - ahead):
        beams = 5 * np.arange(4 * burst, 4 * burst + 4) % BEAMS
        last_dbm[beams], later_dbm = sweeps_dbm[burst, beams], sweeps_dbm[burst + ahead]
        gaps_db.append(later_dbm.max() - later_dbm[last_dbm.argmax()])
        ranks.append(1 + (last_dbm > last_dbm[later_dbm.argmax()]).sum())
    gaps_db, ranks = np.array(gaps_db[7:]), np.array(ranks[7:])
    expected = {
        "within_1db": np.mean(gaps_db <= 1),
        "top1": np.mean(ranks == 1),
        "top3": np.mean(ranks <= 3),
        "mean_gap_db": gaps_db.mean(),
        "outage_share": np.mean(gaps_db > 10),
    }
    assert expected["top1"] < expected["top3"] < 1
    assert {name: played.means[name][0] for name in expected} == pytest.approx(expected, abs=1e-4)


class CompiledClock(NamedTuple):
    """Predicts beam t modulo 12 for the time t, and recommends beam 0 for the present."""

    stride: int

    @staticmethod
    def build(problem, stride=1):
        return CompiledClock(stride)

    def reset(self, random):
        pass

    def choose(self, turn):
        return self.stride * turn.slot

    def update(self, turn, arm, reading_dbm):
        pass

    def recommend(self):
        return 0

    def recommend_at(self, time):
        return int(time) % BEAMS


class PlainClock:
    def __init__(self, problem, stride=1):
        self.stride = stride

    reset, choose, update = CompiledClock.reset, CompiledClock.choose, CompiledClock.update
    recommend, recommend_at = CompiledClock.recommend, CompiledClock.recommend_at


class BatchedClock(PlainClock):
    batched = True

    def reset(self, random, count):
        self.count = count

    def choose(self, turn):
        return np.full(self.count, super().choose(turn))

    def recommend_at(self, time):
        return np.full(self.count, super().recommend_at(time))


@pytest.mark.parametrize("clock", [CompiledClock, PlainClock, BatchedClock])
def test_recommend_at_gives_the_scored_beam_and_a_burst_repeats_none(sweeps_dbm, clock, uncompiled):
    path = cache_of(sweeps_dbm, "pass")
    played = play_cache(path, clock, task="predict", ahead=3)
    assert played.trace.arms[: SWEEPS - 3].tolist() == [time % BEAMS for time in range(3, SWEEPS)]
    with pytest.raises(BeamcliError, match="choose returned 0, which is not available"):
        play_cache(path, partial(clock, stride=0), task="predict")


def test_a_policy_sees_no_reading_before_its_burst_is_chosen_and_nothing_of_the_future(sweeps_dbm):
    _, calls = played_calls(cache_of(sweeps_dbm, "pass"), ahead=3)
    assert [call[:2] for call in calls] == [
        (method, burst) for burst in range(SWEEPS - 3) for method in ["choose"] * 4 + ["update"] * 4
    ]
    sweeps_dbm[15:] += np.random.default_rng(1).normal(0, 9, (15, BEAMS)).round(2)
    _, others = played_calls(cache_of(sweeps_dbm, "other"), ahead=3)
    seen = 15 * 8 + 4  # All of 15 bursts, and the choices of the next.
    assert others[:seen] == calls[:seen]
    assert others[seen] != calls[seen]


@pytest.mark.slow
def test_on_a_route_the_time_ahead_changes_no_reading(village):
    moving = {"speed_mps": 9, "blockage_db": 20, "block_rate_hz": 5, "horizon": 40, "snr_db": 9}
    (now, calls), (later, later_calls) = (
        played_calls(village, ahead=ahead, **moving) for ahead in (0, 5)
    )
    assert calls == later_calls
    assert now.means["mean_gap_db"] != later.means["mean_gap_db"]


def test_short_passes_are_left_out_and_what_cannot_be_scored_is_refused(sweeps_dbm):
    path = cache_of(sweeps_dbm, "passes", np.repeat([1, 2], [10, 20]))
    counts = [
        play_cache(path, Recorder, slice(None), task="predict", ahead=ahead).chunk.links
        for ahead in (2, 3)
    ]
    assert counts == [2, 1]
    for settings, cause in [
        ({"ahead": 13}, "needs a pass of 21 sweeps"),
        ({"horizon": 7}, "from number 8"),
        ({"burst": 13}, "more than the 12 beams"),
        ({"period_ms": 40}, "cannot change a measured pass"),
    ]:
        with pytest.raises(BeamcliError, match=cause):
            play_cache(path, Recorder, task="predict", **settings)
    with pytest.raises(BeamcliError, match="readings come in bursts"):
        play_cache(path, "lse", task="predict")


def test_a_live_policy_is_told_times_in_periods():
    live = LivePolicy(Recorder, horizon=None, period_ms=40)
    for time_ms in (5000.0, 5040.0, 5140.0):
        live.report({3: -70.0, 9: -80.0}, time_ms=time_ms)
    assert [call[1] for call in live._stepper.built.state.calls] == [0, 0, 1, 1, 3.5, 3.5]
    assert (live.best(), live.best(time_ms=5400), live.chance_within_1db()) == (3, 3, 0.06)
    assert live._stepper.built.state.asked_about == 10
    with pytest.raises(BeamcliError, match="before the last report"):
        live.report({3: -70.0}, time_ms=5100)


@pytest.mark.slow
def test_live_bursts_are_the_runs_bursts(village):
    played = play_cache(village, "pr-greedy", [7], task="predict", horizon=12, burst=5)
    live = LivePolicy("pr-greedy", horizon=60, burst=5)
    with open_cache(village) as cache:
        live.reset("BS1", cache.column("user")[7])
    trace = played.trace
    bursts = trace.read_arms.reshape(12, 5).tolist(), trace.readings_dbm.reshape(12, 5), trace.arms
    for beams, readings_dbm, predicted in zip(*bursts, strict=True):
        assert live.candidates(5) == beams
        live.report(dict(zip(beams, readings_dbm, strict=True)))
        assert live.best() == predicted
