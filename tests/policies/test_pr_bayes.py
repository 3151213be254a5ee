"""What pr-bayes is for: the links, receivers and arrays on which it must lead."""

from dataclasses import replace

import numpy as np
import pytest

from beamcli import LivePolicy, open_cache
from beamcli.dataset.prepare import ensure_cache
from beamcli.policies.contract import Problem, TrainingSet
from beamcli.policies.inference.gain_table import arm_power
from beamcli.policies.loading.building import build_policy
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.pr_bayes.constants import FITTED
from beamcli.policies.pr_bayes.table import hypotheses_db
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.designs import paper_codebook
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings
from beamcli.simulator.job import Chunk, Job
from beamcli.simulator.receiver import told_of_receiver
from beamcli.simulator.simulation import Schedule
from beamcli.simulator.tasks.static import StaticLinks, StaticTask
from tests import playing

pytestmark = pytest.mark.slow

LINE = paper_codebook(AntennaArray(), 180)
PANEL = paper_codebook(AntennaArray((8, 4)), 256)
PAIRS = paper_codebook(AntennaArray(), 64), paper_codebook(AntennaArray((4, 1)), 16)
ANGLES_DEG = np.linspace(0, 180, 181)
PATTERNS = Codebook(
    AntennaArray(),
    pattern_angles_deg=ANGLES_DEG,
    pattern_gains_db=np.maximum(
        -(((ANGLES_DEG[:, None] - np.linspace(50, 130, 32)) / 3) ** 2), -12
    ),
)


def problem_for(*ends, horizon=200):
    user = {"user_codebook": ends[1], "user_beams": ends[1].beams} if ends[1:] else {}
    return Problem(ends[0].beams * user.get("user_beams", 1), horizon, codebook=ends[0], **user)


def links_dbm(ends, losses_db, count=100):
    """Links with a path at each loss, at random phases, within 45 degrees of broadside."""
    random, shape = np.random.default_rng(7), (count, len(losses_db))
    amplitudes = 10 ** (-np.array(losses_db) / 20) * np.exp(2j * np.pi * random.random(shape))
    directions = [random.uniform(-1, 1, (*shape, 2)) * [0.6, 0.2] for _ in ends]
    return 10 * np.log10(arm_power(ends, amplitudes, directions)) - 70


def play(problem, rewards_dbm, algo="pr-bayes", untold=(), **receiver):
    settings = RunSettings.of({"horizon": problem.horizon, "repeats": 1} | receiver)
    told = told_of_receiver(settings) | dict(untold)
    policy = build_policy(parse_policy(algo), replace(problem, **told))
    links = np.arange(len(rewards_dbm))
    schedule = Schedule(links, 0 * links, links.astype(np.uint64), 0 * links)
    environment = StaticLinks.new(rewards_dbm, np.zeros((len(links), 0)))
    job = Job(StaticTask, settings, (problem.horizon,), (policy,))
    return playing.play(job, Chunk(len(links), schedule, environment))


def regret(*arguments, **receiver):
    return play(*arguments, **receiver).means["n_regret"].mean()


@pytest.mark.parametrize(
    ("ends", "losses_db", "receiver"),
    [
        ([LINE], [0, 3, 6], {}),
        ([LINE], [0, 10], {"noise_floor_dbm": -70}),
        ([LINE], [0, 10], {"noise_db": 5.4, "assumed_noise_db": 3.6}),
        ([LINE], [0, 10], {"thermal_dbm": -66}),
        ([LINE], [0, 10], {"thermal_dbm": -80, "report_step_db": 1, "detect_dbm": -72}),
        ([PANEL], [0, 6], {}),
        ([PATTERNS], [0, 6], {}),
        (PAIRS, [0, 6], {}),
        (PAIRS, [0, 6], {"thermal_dbm": -66}),
    ],
    ids=[
        *("rich multipath", "a floor", "more noise than told", "thermal", "reports"),
        *("a panel", "no phases", "pairs", "thermal pairs"),
    ],
)
def test_it_beats_pr_greedy_where_one_clean_path_is_the_wrong_model(ends, losses_db, receiver):
    problem, rewards_dbm = problem_for(*ends), links_dbm(ends, losses_db)
    ours = regret(problem, rewards_dbm, **receiver)
    assert ours < 0.8 * regret(problem, rewards_dbm, "pr-greedy", **receiver)


@pytest.mark.parametrize(
    "radio",
    [
        {"antennas": "64", "rotation": "90,0,0"},
        {"antennas": "32", "rotation": "-60,20,40"},
        {"antennas": "8", "rotation": "90,0,0"},
        {"antennas": "8x8"},
    ],
    ids=["upright", "askew", "short and upright", "a panel"],
)
def test_it_leads_in_the_bundled_city_however_the_array_is_turned(radio, tmp_path):
    path = ensure_cache(None, PrepareSettings.of(radio), tmp_path / "city.h5").path
    ours, *rivals = (
        playing.play_cache(path, algo, slice(None, None, 25), horizon=50).means["n_regret"].mean()
        for algo in ("pr-bayes", "pr-greedy", "gp-ucb")
    )
    assert ours < 0.85 * min(rivals)


def test_knowing_of_thermal_noise_and_of_the_level_helps_on_weak_links(munich):
    with open_cache(munich) as cache:
        rewards_dbm = cache.column("rewards_dbm")[::8]
    problem, receiver = problem_for(LINE, horizon=50), {"thermal_dbm": -87, "snr_db": 8}
    as_gaussian = {"thermal_dbm": None, "snr_db": None, "added_noise_db": 3.6}
    unaware = regret(problem, rewards_dbm, untold=as_gaussian, **receiver)
    aware = regret(problem, rewards_dbm, untold={"snr_db": None}, **receiver)
    assert aware < 0.95 * unaware
    assert regret(problem, rewards_dbm, **receiver) < 0.9 * aware


def test_a_beam_that_is_never_detected_is_given_up():
    rewards_dbm = links_dbm([PATTERNS], [0, 6])
    rewards_dbm[np.arange(100), rewards_dbm.argmax(axis=1)] = -130
    played = play(problem_for(PATTERNS), rewards_dbm, detect_dbm=-110)
    assert played.means["final_gap_db"].max() < 20


def live_gaps_db(steps, horizon, lost_share=0.0, allowed=True, users=20):
    live, random = LivePolicy("pr-bayes", horizon), np.random.default_rng(0)
    gaps_db = np.zeros((users, steps))
    for user, rewards_dbm in enumerate(links_dbm([LINE], [0, 4], users)):
        live.reset(user=user)
        for step in range(steps):
            beam = live.choose(allowed)
            gaps_db[user, step] = rewards_dbm.max(where=allowed, initial=-200) - rewards_dbm[beam]
            reading_dbm = float(rewards_dbm[beam] + 3.6 * random.normal())
            live.report(None if random.random() < lost_share else reading_dbm, under_dbm=-156)
    return gaps_db


def test_lost_reports_cost_little():
    assert live_gaps_db(200, 200, 0.1).mean() < live_gaps_db(200, 200).mean() + 0.4


def test_with_no_horizon_it_still_settles():
    assert live_gaps_db(400, None)[:, 100:].mean() < 1


def test_its_chance_of_being_within_1_db_grows_and_does_not_flatter():
    live, random = LivePolicy("pr-bayes", 60), np.random.default_rng(0)
    chances, right = np.zeros((2, 150, 60))
    for user, rewards_dbm in enumerate(links_dbm([LINE], [0, 6], 150)):
        live.reset(user=user)
        for step in range(60):
            live.report(float(rewards_dbm[live.choose()] + 2 * random.normal()))
            chances[user, step] = live.chance_within_1db()
            right[user, step] = rewards_dbm[live.best()] >= rewards_dbm.max() - 1
    assert chances[:, 2].mean() < 0.3 < 0.7 < chances[:, -1].mean()
    for least in (0.2, 0.5, 0.8):
        assert right[chances > least].mean() > chances[chances > least].mean() - 0.05


def test_it_finds_the_best_of_the_allowed_beams():
    gaps_db = live_gaps_db(150, 150, allowed=np.arange(180) > 95)
    assert gaps_db.min() == 0
    assert gaps_db[:, 100:].mean() < 1


def test_a_sweep_of_more_beams_than_the_residual_keeps_is_understood():
    live = LivePolicy("pr-bayes:hypotheses=4096", None, antennas="8x4", beams=512)
    (rewards_dbm,) = links_dbm([live.problem.codebook], [0, 6], 1).astype(float)
    live.report(dict(enumerate(rewards_dbm)))
    assert rewards_dbm[live.best()] > rewards_dbm.max() - 1
    assert rewards_dbm[live.choose()] > rewards_dbm.max() - 3


def test_the_advice_follows_readings_in_the_middle_of_a_hold():
    live = LivePolicy("pr-bayes:patience=50", 5000)
    (rewards_dbm,) = links_dbm([LINE], [0], 1).astype(float)
    live.report({beam: rewards_dbm[beam] for beam in range(0, 180, 4)})
    held = live.choose()
    assert rewards_dbm[live.best()] > rewards_dbm.max() - 1
    for _ in range(30):
        assert live.choose() == held
        live.report(rewards_dbm[held] - 25)
    assert abs(live.best() - held) > 3


def test_the_residual_corrects_a_table_that_is_a_few_decibels_wrong():
    """Every beam of the radio has a gain error that the codebook does not tell."""
    errors_db = 3 * np.sin(np.arange(32) * 2 * np.pi / 6, dtype=np.float32)
    problem = problem_for(PATTERNS, horizon=1000)
    rewards_dbm = links_dbm([PATTERNS], [0, 2]) + errors_db
    rigid = regret(problem, rewards_dbm, "pr-bayes:residual_db=0")
    assert regret(problem, rewards_dbm) < 0.7 * rigid


def test_a_prior_of_the_site_helps_and_needs_no_codebook():
    rewards_dbm = links_dbm([LINE], [0, 8], 2000)
    street_dbm = rewards_dbm[abs(rewards_dbm.argmax(axis=1) - 70) < 8]
    scored_dbm, known_dbm = street_dbm[:100], street_dbm[100:]
    informed = regret(Problem(180, 50, prior=TrainingSet(known_dbm)), scored_dbm)
    assert informed < 0.7 * regret(problem_for(LINE, horizon=50), scored_dbm)


def test_a_training_set_of_other_streets_does_no_harm_and_one_of_this_street_helps():
    rewards_dbm, problem = links_dbm([LINE], [0, 8], 3000), problem_for(LINE, horizon=50)
    best_beams = rewards_dbm.argmax(axis=1)
    street_dbm, others_dbm = rewards_dbm[abs(best_beams - 70) < 8], rewards_dbm[best_beams > 85]
    others_dbm = others_dbm[np.argsort(others_dbm.argmax(axis=1))]
    alone, misled, informed = (
        regret(replace(problem, prior=prior), street_dbm[:100])
        for prior in (None, TrainingSet(others_dbm), TrainingSet(street_dbm[100:]))
    )
    assert misled <= alone
    assert informed < 0.7 * alone


@pytest.mark.parametrize("algo", ["pr-bayes", "pr-greedy"])
def test_rounds_are_chosen_as_sets_and_any_set_b_is_understood(algo, munich):
    def within_1db(**rounds):
        played = playing.play_cache(munich, algo, slice(None, None, 25), task="probe", **rounds)
        return played.means["within_1db"].mean(), played.trace.read_arms

    one_by_one, _ = within_1db(rounds="16x1")
    for set_b in (None, "even", "wide"):
        share, beams = within_1db(rounds="8,8", set_b=set_b)
        assert share > one_by_one - 0.15
        assert len(set(beams[:8])) == len(set(beams[8:16])) == 8


@pytest.mark.parametrize("algo", ["pr-bayes", "pr-greedy"])
def test_without_a_probe_the_training_set_gives_the_answer(algo):
    rewards_dbm = links_dbm([LINE], [0, 8], 2000)
    prior = TrainingSet(rewards_dbm[abs(rewards_dbm.argmax(axis=1) - 70) < 4])
    problem = replace(problem_for(LINE, horizon=0), probing=True, prior=prior)
    policy = build_policy(parse_policy(algo), problem).state
    policy.reset(None)
    assert abs(policy.recommend() - 70) <= 2


def test_a_calibration_brings_back_what_array_errors_take():
    gains = np.exp(1j * np.radians(60) * np.random.default_rng(0).normal(size=16))
    calibrated = LINE.with_element_gains(gains)
    rewards_dbm = links_dbm([calibrated], [0, 8])
    for algo in ("pr-bayes", "pr-greedy"):
        told, untold = (problem_for(codebook, horizon=50) for codebook in (calibrated, LINE))
        assert regret(told, rewards_dbm, algo) < 0.7 * regret(untold, rewards_dbm, algo)


def test_the_level_of_a_link_is_unknown_and_makes_no_difference():
    problem, rewards_dbm = problem_for(LINE, horizon=50), links_dbm([LINE], [0, 8])
    weak, strong = (regret(problem, rewards_dbm + shift_db) for shift_db in (-60, 60))
    assert weak == pytest.approx(strong, rel=0.1)


@pytest.mark.parametrize("receiver", [{"noise_db": 0.1}, {}, {"thermal_dbm": -85}])
def test_a_long_episode_stays_sound_and_settles(receiver):
    played = play(problem_for(LINE, horizon=100_000), links_dbm([LINE], [0, 6], 5), **receiver)
    assert played.means["n_regret"].mean() < 0.005
    assert np.count_nonzero(np.diff(played.trace.arms)) < 500


def writable_bytes(state):
    if isinstance(state, tuple):
        return sum(map(writable_bytes, state))
    return state.nbytes if isinstance(state, np.ndarray) and state.flags.writeable else 0


@pytest.mark.parametrize("algo", ["pr-bayes", "pr-greedy"])
def test_a_thread_needs_little_memory_of_its_own(algo):
    assert writable_bytes(build_policy(parse_policy(algo), problem_for(*PAIRS)).state) < 3e6


def test_the_table_depends_on_its_seed_alone():
    first, again, other = (
        hypotheses_db(problem_for(LINE), 300, FITTED, np.random.default_rng(seed))
        for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_table_has_every_best_beam_and_both_floors_and_nulls():
    gains_db = hypotheses_db(problem_for(LINE), 4096, FITTED, np.random.default_rng(0))
    depths_db = -gains_db.min(axis=1)
    np.testing.assert_allclose(gains_db.max(axis=1), 0, atol=1e-5)
    assert len(set(gains_db.argmax(axis=1))) > 170
    assert depths_db.min() < 6
    assert 45 < depths_db.max() < 55
