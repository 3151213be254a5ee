"""Rounds, Set B and partial reports, as every kind of policy meets them."""

import pickle
from dataclasses import replace
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest

from beamcli import LivePolicy
from beamcli.dataset.cache import open_cache
from beamcli.errors import BeamcliError
from beamcli.experiments.plan import RunPlan
from beamcli.policies.contract import Can, declare
from beamcli.policies.loading.spec import parse_policy
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.first_round import first_round
from tests.playing import play_cache

CHOSE, HEARD = 0, 1


@pytest.fixture(autouse=True)
def _compile_only_slow_tests(request):
    if not request.node.get_closest_marker("slow"):
        request.getfixturevalue("uncompiled")


class CompiledSpy(NamedTuple):
    """Each row of `log` is a call: its kind, step, beam, reading and detection."""

    log: np.ndarray
    calls: np.ndarray

    @staticmethod
    def build(problem):
        return CompiledSpy(np.zeros((100, 5)), np.zeros(1, np.int64))

    def note(self, kind, turn, beam, reading_dbm):
        self.log[self.calls[0]] = np.array(
            [kind, turn.step, beam, reading_dbm, 1.0 * turn.detected]
        )
        self.calls[0] += 1

    def reset(self, random):
        self.calls[0] = 0

    def choose(self, turn):
        self.note(CHOSE, turn, 0, 0.0)
        return 11 * turn.step

    def update(self, turn, arm, reading_dbm):
        self.note(HEARD, turn, arm, reading_dbm)

    def recommend(self):
        return 0


class PlainSpy:
    def __init__(self, problem):
        self.log, self.calls = CompiledSpy.build(problem)
        self.weights = problem.codebook.weights

    note, reset, choose = CompiledSpy.note, CompiledSpy.reset, CompiledSpy.choose
    update, recommend = CompiledSpy.update, CompiledSpy.recommend


class ComputingSpy(PlainSpy):
    def choose(self, turn):
        return self.weights[super().choose(turn)]

    def update(self, turn, arm, reading_dbm):
        beam = abs(self.weights.conj() @ arm).argmax() if np.ndim(arm) else arm
        super().update(turn, beam, reading_dbm)


class BatchedSpy(PlainSpy):
    batched = True

    def reset(self, random, count):
        self.calls[0], self.count = 0, count

    def choose(self, turn):
        return np.full(self.count, super().choose(turn._replace(detected=turn.detected[0])))

    def update(self, turn, arms, readings_dbm):
        super().update(turn._replace(detected=turn.detected[0]), arms[0], readings_dbm[0])

    def recommend(self):
        return np.zeros(self.count, int)


SPIES = [CompiledSpy, PlainSpy, ComputingSpy, BatchedSpy]


def benchmark_of(cache, **settings):
    return Benchmark(cache, RunSettings.of({"task": "probe", "repeats": 1} | settings))


def calls_to(spy, path, **settings):
    with open_cache(path) as cache:
        plan = RunPlan(benchmark_of(cache, **settings), parse_policy(spy))
        with plan.job.runner(plan.chunk_of(np.array([5]))) as runner:
            runner.play(0, 1)
            return runner.state.log[: runner.state.calls[0]]


@pytest.mark.slow
@pytest.mark.parametrize("spy", SPIES)
def test_the_compiled_loop_hides_readings_too(village, spy):
    test_no_policy_sees_a_reading_early_or_an_unreported_power(village, spy)


@pytest.mark.parametrize("spy", SPIES)
def test_no_policy_sees_a_reading_early_or_an_unreported_power(village, spy):
    all_reported = calls_to(CompiledSpy, village, horizon=9)[1::2]
    calls = calls_to(spy, village, rounds="5,4", report_top=2)
    assert calls[:, 0].tolist() == [CHOSE] * 5 + [HEARD] * 5 + [CHOSE] * 4 + [HEARD] * 4
    assert calls[calls[:, 0] == CHOSE, 4].all()
    heard = calls[calls[:, 0] == HEARD]
    np.testing.assert_array_equal(heard[:, :3], all_reported[:, :3])
    for probes in (slice(5), slice(5, 9)):
        powers_dbm = all_reported[probes, 3]
        weakest_reported_dbm = np.sort(powers_dbm)[-2]
        np.testing.assert_array_equal(
            heard[probes, 3], np.maximum(powers_dbm, weakest_reported_dbm)
        )
        np.testing.assert_array_equal(heard[probes, 4], powers_dbm >= weakest_reported_dbm)


@pytest.mark.parametrize("spy", SPIES)
@pytest.mark.parametrize(
    ("set_b", "beams"), [("even", [30, 90, 150]), ("7, 0,7", [7, 0, 7]), ("wide", [180, 181, 182])]
)
def test_set_b_is_the_same_for_every_policy_and_for_export(village, spy, set_b, beams):
    settings = {"rounds": "3,2", "set_b": set_b, "report_top": 2, "report_step_db": 10}
    calls = calls_to(spy, village, **settings)
    assert calls[:, 0].tolist() == [HEARD] * 3 + [CHOSE] * 2 + [HEARD] * 2
    assert calls[:3, 2].tolist() == beams
    with open_cache(village) as cache:
        exported = first_round(benchmark_of(cache, **settings), np.arange(4, 7))
    np.testing.assert_array_equal(exported.readings_dbm[1], calls[:3, 3])
    np.testing.assert_array_equal(exported.detected[1], calls[:3, 4])
    assert (exported.detected.sum(axis=1) == 2).all()


@declare(abilities=Can.RANK_AFTER_ONE_ROUND)
class Ranker:
    def __init__(self, problem):
        assert (problem.horizon, problem.rounds) == (2, (2,))

    def reset(self, random):
        pass

    def choose(self, turn):
        return turn.step

    def update(self, turn, arm, reading_dbm):
        assert turn.step < 2

    def recommend(self):
        return 100

    def beam_scores(self):
        return -abs(np.arange(180) - 50.1)


def test_a_policy_that_only_ranks_has_its_top_beams_swept(village):
    played = play_cache(village, Ranker, task="probe", rounds="2,3,1", noise_db=0)
    assert played.trace.arms.tolist() == [0, 1, 100, 50, 51, 49]
    assert played.means["recommended_gap_db"] == pytest.approx(played.trace.gaps_db[2:].min())


class StopsEarly(PlainSpy):
    def finished(self):
        return self.calls[0] > 8


def test_time_counts_the_rounds_and_probes_that_were_used(village):
    played = play_cache(village, StopsEarly, task="probe", rounds="3x4", probe_us=20)
    assert played.job.checkpoints == (4, 8, 12)
    assert (played.means["rounds"], played.means["probes"]) == (2, 8)
    assert played.means["alignment_time_ms"] == pytest.approx(2 * 0.5 + 8 * 0.02)
    assert played.means["swept_alignment_time_ms"] == pytest.approx(0.5 + 180 * 0.02)


def test_rounds_of_one_probe_change_no_choice(village):
    free, held = (
        play_cache(village, "binary-search", task="probe", **settings)
        for settings in ({"horizon": 14}, {"rounds": "14x1"})
    )
    np.testing.assert_array_equal(free.trace.arms, held.trace.arms)


class ByPosition(PlainSpy):
    def see_position(self, turn):
        self.beam = int(abs(turn.position_m[0])) % 180

    def recommend(self):
        return self.beam


class BatchedByPosition(ByPosition):
    batched = True
    reset = BatchedSpy.reset

    def see_position(self, turn):
        self.beam = abs(turn.position_m[:, 0]).astype(int) % 180


@pytest.mark.parametrize("policy", [ByPosition, BatchedByPosition])
def test_with_no_probe_the_answer_rests_on_the_reported_position(village, policy):
    settings = {"horizon": 0, "position_error_m": 5}
    played = play_cache(village, policy, slice(4), task="probe", **settings)
    with open_cache(village) as cache:
        position_m = first_round(benchmark_of(cache, **settings), np.arange(4)).position_m
        true_dbm = cache.read("rewards_dbm", np.arange(4))
    answers = abs(position_m[:, 0]).astype(int) % 180
    gaps_db = true_dbm.max(axis=1) - true_dbm[np.arange(4), answers]
    np.testing.assert_allclose(played.means["recommended_gap_db"], gaps_db, atol=1e-4)
    assert not played.means["probes"].any()


@pytest.mark.parametrize(
    ("given", "rounds", "set_b", "horizon"),
    [
        ({"rounds": " 16, 8"}, "16,8", None, 24),
        ({"rounds": [8, 8, 8], "set_b": "Even"}, "3x8", "even", 24),
        ({"rounds": "4,2 X 1"}, "4,1,1", None, 6),
        ({"set_b": (0, 5, 10)}, None, "0,5,10", 3),
        ({"set_b": 0}, None, "0", 1),
    ],
)
def test_spellings_of_rounds(given, rounds, set_b, horizon):
    settings = RunSettings.of(given)
    assert (settings.rounds, settings.set_b, settings.horizon) == (rounds, set_b, horizon)


@pytest.mark.parametrize(
    ("algo", "settings", "cause"),
    [
        ("random", {"rounds": "16,0"}, "sizes of 1 or more"),
        ("random", {"rounds": "99999999x99999999"}, "Probes of an episode"),
        ("random", {"rounds": "4,4", "horizon": 9}, "makes 8 probes"),
        ("random", {"rounds": "4,4", "set_b": "1,2"}, "lists 2 beams"),
        ("random", {"rounds": "4,4", "checkpoint": 3}, "end of a round"),
        ("random", {"set_b": "180"}, "0 to 179"),
        ("random", {"set_b": "evenly"}, "give even, wide"),
        ("random", {"set_b": "even", "horizon": 181}, "181 of the 180"),
        ("random", {"report_top": 4}, "needs --rounds"),
        ("random", {"rounds": "4", "task": "static"}, "needs --task probe"),
        ("random", {"horizon": 0, "task": "static"}, "needs --task probe"),
        ("random:period=2", {"rounds": "4"}, "restarted"),
        ("hba", {"rounds": "4,4"}, "cannot work in rounds"),
        ("hba", {"rounds": "4,1", "set_b": "even"}, "cannot take --set-b"),
        ("hba", {"horizon": 0}, "without a probe"),
        ("gp-ucb", {"set_b": "wide"}, "only from data beams"),
    ],
)
def test_refusals_name_their_cause(village, algo, settings, cause):
    with pytest.raises(BeamcliError, match=cause):
        play_cache(village, algo, **{"task": "probe"} | settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"horizon": 64}, "makes 24 probes"),
        ({"rounds": "16,8,8"}, "makes 32 probes"),
        ({"set_b": "1,2"}, "lists 2 beams"),
        ({"rounds": None, "horizon": -1}, "horizon"),
    ],
)
def test_settings_that_were_changed_without_a_check_are_checked_before_a_run(
    village, change, cause
):
    settings = replace(RunSettings.of({"task": "probe", "rounds": "16,8"}), **change)
    with open_cache(village) as cache:
        with pytest.raises(BeamcliError, match=cause):
            Benchmark(cache, settings)
        assert Benchmark(cache, RunSettings(task="probe", rounds="16,8")).horizon == 24


def test_every_interface_refuses_a_horizon_that_is_not_the_sum_of_the_rounds(village):
    settings = {"rounds": "16,8", "horizon": 64}
    with pytest.raises(BeamcliError, match="makes 24 probes"):
        LivePolicy("random", **settings)
    with pytest.raises(BeamcliError, match="makes 24 probes"):
        gymnasium.make("beamcli.gym:BeamAlignment-v0", data=village, task="probe", **settings)
    with pytest.raises(BeamcliError, match="call next_round"):
        LivePolicy("random", rounds="16,8").skip()


@pytest.mark.parametrize(
    ("algo", "set_b"),
    [("gp-ucb", None), ("two-tier", "wide"), ("subset", "even"), (ComputingSpy, None)],
)
def test_live_rounds_are_the_rounds_of_a_run(village, algo, set_b):
    settings = {"rounds": "6,4,3", "set_b": set_b, "report_top": 2, "report_step_db": 4}
    played = play_cache(village, algo, [7], task="probe", trace=True, **settings)
    live, trace = LivePolicy(algo, **settings), played.outcome.trace
    with open_cache(village) as cache:
        live.reset("BS1", cache.column("user")[7])
    for probes in (slice(6), slice(6, 10), slice(10, 13)):
        beams = [-2 if np.ndim(beam) else beam for beam in live.next_round()]
        assert beams == trace["arm"][probes].tolist()
        live = pickle.loads(pickle.dumps(live))
        with pytest.raises(BeamcliError, match="powers in the round's order"):
            live.report([-70.0])
        live.report(np.where(trace["detected"], played.trace.readings_dbm, None)[probes].tolist())
    assert live.best() == played.outcome.episodes["recommended_arm"][0]
    with pytest.raises(BeamcliError, match="rounds have been used"):
        live.next_round()


def test_a_live_report_is_cut_to_its_strongest_beams():
    live = LivePolicy(PlainSpy, set_b=[4, 5, 6], report_top=2)
    with pytest.raises(BeamcliError, match="call next_round"):
        live.choose()
    assert live.next_round() == [4, 5, 6]
    live.report({6: -60.0, 4: -70.0, 5: -80.0})
    assert live._stepper.built.state.log[:3, 3:].tolist() == [[-70, 1], [-70, 0], [-60, 1]]


def test_a_live_policy_answers_from_the_position_alone():
    live = LivePolicy(ByPosition, horizon=0, probing=True, position_error_m=1)
    live.new_user((33, 0, 0))
    assert live.best() == 33


def test_with_no_probe_point_recommends_the_beam_that_it_would_read_first(village):
    settings = {"task": "probe", "position_error_m": 2}
    blind, probed = (play_cache(village, "point", [7], horizon=n, **settings) for n in (0, 1))
    assert blind.means["recommended_gap_db"][0] == pytest.approx(probed.trace.gaps_db[0])


class DataBeamsOnly(PlainSpy):
    def update(self, turn, arm, reading_dbm):
        self.weights[arm]


def test_a_policy_that_fails_on_a_wide_set_b_is_told_why(village):
    with pytest.raises(BeamcliError, match=r"IndexError.*wide beams of Set B"):
        play_cache(village, DataBeamsOnly, task="probe", set_b="wide", rounds="4,4")


def test_a_search_that_does_not_fit_is_scored_as_unfinished(village):
    shares = [
        play_cache(village, "two-tier", task="probe", horizon=probes).means["unfinished"][0]
        for probes in (8, 40)
    ]
    assert shares == [1, 0]
