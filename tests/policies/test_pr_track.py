"""pr-track's parts against plain computations, and what the policy is for."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import t as student

from beamcli import BeamcliError, LivePolicy, prepare
from beamcli.policies.pr_track.constants import FITTED
from beamcli.policies.pr_track.forecast import PathForecast
from beamcli.policies.pr_track.gaussian_process import MEAN, VARIANCE, FadingGaussianProcess
from beamcli.policies.pr_track.grid import DirectionGrid
from beamcli.policies.pr_track.path_filter import GAIN, SAMPLE, WEIGHT, PathFilter
from beamcli.policies.pr_track.policy import PrTrack
from tests.playing import play_cache
from tests.policies.lines import separation

ZERO, ONE = np.float32(0), np.float32(1)
PAIRS = {"antennas": 8, "beams": 16, "user_antennas": 2, "user_beams": 4}


@pytest.mark.usefixtures("uncompiled")
def test_the_process_is_gaussian_process_regression_until_it_fades(monkeypatch):
    monkeypatch.setattr("beamcli.policies.pr_track.gaussian_process._WEAKEST_FEATURE", 0)
    problem = LivePolicy("random", antennas=8, beams=24).problem
    constants = FITTED._replace(deviation_db=5, jump_deviation_db=8)
    process = FadingGaussianProcess.new(problem, 32, constants)
    process.reset(np.float32(-70))
    random = np.random.default_rng(0)
    arms, readings_dbm = random.integers(24, size=15), random.normal(-70, 6, 15)
    for arm, reading_dbm in zip(arms, readings_dbm, strict=True):
        process.update(arm, np.float32(reading_dbm), np.float32(9), ONE, ZERO, ZERO)

    prior = 25 * np.exp(-(separation(8, 24) ** 2) / 2) + 64
    gains = prior[:, arms] @ np.linalg.inv(prior[np.ix_(arms, arms)] + 9 * np.eye(15))
    assert process.arms[MEAN, :24] == pytest.approx(gains @ (readings_dbm + 70) - 70, abs=0.05)
    assert process.arms[VARIANCE, :24] == pytest.approx(np.diag(prior - gains @ prior[arms]), 0.05)

    process.update(0, np.float32(-60), np.float32(9), ONE, ONE, np.float32(-80))
    gains = prior[0] / (prior[0, 0] + 9)
    assert process.arms[MEAN, :24] == pytest.approx(-80 + 20 * gains, abs=0.05)
    assert process.arms[VARIANCE, :24] == pytest.approx(np.diag(prior) - gains * prior[0], 0.02)


def new_filter(angles, zeniths=1, **changes):
    """Its cells are 1 degree wide, its interval is 1 s, and it has two speeds each way."""
    grid = DirectionGrid(np.zeros((zeniths, angles, 1)), np.zeros((1, 1, 1)), 1.0, 2)
    path = PathFilter.new(grid, 1.0, 1, -1e4, FITTED._replace(**changes))
    path.reset(np.float32(-70))
    path.floor.reset(np.float32(-200))
    return path


@pytest.mark.usefixtures("uncompiled")
def test_the_filter_weighs_each_direction_by_students_law():
    path, gains_db = new_filter(16), np.linspace(-20, 0, 16)
    path.hypotheses[GAIN] = np.tile(gains_db, 2)
    path.correct(np.float32(-79), np.float32(9), ZERO)

    misfit = FITTED.misfit_db**2 + (FITTED.misfit_db * gains_db / FITTED.scatter_db) ** 2
    deviations_db = np.sqrt(9 + misfit + FITTED.jump_deviation_db**2)
    densities = student(32, -70 + gains_db, deviations_db).pdf(-79)
    weights = path.hypotheses[WEIGHT, :16] / path.state.total
    assert weights == pytest.approx(densities / densities.sum(), rel=1e-3)


@pytest.mark.usefixtures("uncompiled")
def test_the_filter_predicts_as_simulated_paths_move():
    """Jumps are rare here, but they set the rates of the steps in zenith and in speed."""
    path = new_filter(32, 5, fastest_deg_per_s=2.6, jump_hz=1e-4, wander=1000, memory_s=1e9)
    path.constants.fresh_share = 2000
    start, count, random = 2 * 32 + 10, 10**5, np.random.default_rng(0)
    path.hypotheses[WEIGHT, :160] = 1e-12 + (np.arange(160) == start)
    path.joint[:], path.shares[:] = 0, np.arange(5) == 3
    path.joint[3] = 1 / 160
    path.predict(np.float32(1))

    changes = random.choice([-1, 0, 1, 9], count, p=[0.1, 0.6, 0.1, 0.2])
    speeds = np.where(changes == 9, random.integers(5, size=count), 3 + changes)
    cells = start + random.choice([-32, 0, 32], count, p=[0.1, 0.8, 0.1])
    cells += np.floor(path.speeds[speeds] + random.random(count)).astype(int)
    assert path.speeds == pytest.approx([-2.6, -0.65, 0, 0.65, 2.6])
    expected = np.bincount(speeds * 160 + cells, minlength=800).reshape(5, 160) / count
    assert path.joint == pytest.approx(expected, abs=0.004)


@pytest.mark.usefixtures("uncompiled")
def test_the_rate_of_jumps_is_the_count_that_the_filter_saw_over_the_time():
    """The level changes by 30 dB once in every 10 s, for 100 s."""
    path = new_filter(16, jump_hz=0.5, memory_s=1e9, level_variance=0, fastest_deg_per_s=0.01)
    for second in range(100):
        path.predict(ONE)
        path.correct(np.float32(-70 + 30 * ((second + 5) // 10 % 2)), np.float32(0.01), ZERO)
    assert path.jump_hz() == pytest.approx((1 + 10) / (2 + 100), rel=0.3)


@pytest.mark.usefixtures("uncompiled")
def test_the_path_moves_once_a_period_even_if_that_is_longer_than_the_memory():
    path = new_filter(32, fastest_deg_per_s=2, jump_hz=1e-4, memory_s=0.1)
    path.hypotheses[WEIGHT, :32] = 1e-12 + (np.arange(32) == 10)
    path.joint[:], path.shares[:] = 0, np.arange(5) == 4
    path.joint[4] = 1 / 32
    for _ in range(3):
        path.predict(ONE)
    assert path.hypotheses[WEIGHT, :32].argmax() == 16


@pytest.mark.usefixtures("uncompiled")
def test_the_index_of_pairs_adds_the_moments_of_both_models():
    random = np.random.default_rng(0)
    station_db, user_db = random.uniform(-25, 0, (2, 5, 7)), random.uniform(-9, 0, (1, 4, 3))
    constants = FITTED._replace(compression_db=10, misfit_db=2, deviation_db=8)
    forecast = PathForecast.new(DirectionGrid(station_db, user_db, 1, 4), constants)
    samples = np.zeros(8, SAMPLE).view(np.recarray)
    samples.station, samples.user = random.integers(10, size=8), random.integers(4, size=8)
    samples.level_db = random.normal(size=8)
    process, scores = random.uniform(1, 9, (4, 48)), np.zeros(48)
    forecast.fill_index(scores, samples, process, *np.float32([3, 0.8, 2]))

    compressed_db = -10 * np.log(1 - station_db.reshape(10, 7) / 10)
    powers_db = (
        samples.level_db[:, None, None]
        + user_db[0, samples.user, :, None]
        + compressed_db[samples.station, None]
    )
    bounds_dbm = (process[MEAN] + 3 * process[VARIANCE] ** 0.5).reshape(3, 16)[:, :7]
    path_db = powers_db.mean(axis=0) + 0.8 * np.sqrt(powers_db.var(axis=0) + 4)
    assert path_db.min() < -8 < path_db.max()
    expected = bounds_dbm + 2 * np.maximum(path_db, -8)
    assert (scores.reshape(3, 16)[:, 7:] == -np.inf).all()
    assert scores.reshape(3, 16)[:, :7] == pytest.approx(expected, abs=1e-3)


def rewards_dbm(problem, cosines, losses_db):
    directions = np.column_stack([cosines, np.zeros(len(cosines))])
    amplitudes = problem.codebook.responses(directions) * 10 ** (-np.array(losses_db)[:, None] / 20)
    if problem.user_codebook:
        amplitudes = amplitudes[:, :, None] * problem.user_codebook.responses(-directions)[:, None]
    return 10 * np.log10(abs(amplitudes.sum(axis=0).ravel()) ** 2 + 1e-5) - 70


def episode_gaps_db(world, steps, report=lambda step, dbm, random: dbm, **radio):
    """(15 episodes, steps). `world(step)` gives each path's cosine and loss in dB."""
    live, random = LivePolicy("pr-track", steps, **radio), np.random.default_rng(0)
    rows_dbm = [rewards_dbm(live.problem, *world(step)) for step in range(steps)]
    gaps_db = np.zeros((15, steps))
    for user in range(len(gaps_db)):
        live.reset(user=user)
        for step, row_dbm in enumerate(rows_dbm):
            gaps_db[user, step] = row_dbm.max() - row_dbm[live.choose()]
            reading_dbm = row_dbm[live.choose()] + random.normal(0, 3.6)
            live.report(report(step, reading_dbm, random), under_dbm=-156)
    return gaps_db


def drifting(step):
    return [step / 400 - 0.6], [step / 50]


def standing(step):
    return [0.3], [4]


@pytest.mark.parametrize("radio", [{}, {"antennas": "8x4", "beams": 128}, PAIRS], ids=str)
def test_it_keeps_up_with_a_drifting_path(radio):
    assert np.median(episode_gaps_db(drifting, 500, **radio), axis=0)[50:].mean() < 1.5


def test_it_leaves_a_blocked_path_at_once_and_finds_it_again_in_time():
    def world(step):
        return [0.3, -0.4], [25 * (200 <= step < 400), 8]

    gaps_db = np.median(episode_gaps_db(world, 1300), axis=0)
    assert gaps_db[200] > 10
    assert gaps_db[240:400].mean() < 1.5
    assert gaps_db[400] > 5
    assert gaps_db[1100:].mean() < 1.5


def test_lost_reports_cost_little_even_if_the_first_is_one():
    def report(step, reading_dbm, random):
        return None if random.random() < 0.05 or not step else reading_dbm

    assert (
        episode_gaps_db(drifting, 500, report).mean() < episode_gaps_db(drifting, 500).mean() + 0.5
    )


def test_it_finds_the_path_again_after_a_long_silence():
    gaps_db = episode_gaps_db(
        standing, 1500, lambda step, dbm, _: None if 100 <= step < 1300 else dbm
    )
    assert np.median(gaps_db, axis=0)[1400:].mean() < 1.5


def off_after_a_wild_report(wild_dbm, when):
    """(episodes, steps since), whether the beam is over 3 dB off. The peak is -62 dBm."""
    gaps_db = episode_gaps_db(standing, 250, lambda step, dbm, _: wild_dbm if step == when else dbm)
    return gaps_db[:, when:] > 3


@pytest.mark.parametrize("wild_dbm", [65.0, -45.0, -200.0])
def test_it_is_back_within_20_steps_of_one_wild_report(wild_dbm):
    """About 3% of all steps probe other directions, whatever was reported."""
    off = off_after_a_wild_report(wild_dbm, 100)
    assert not off[:, 15:20].all(axis=1).any()
    assert off[:, 20:40].mean() < 0.1
    assert off[:, 40:].mean() < 0.1


@pytest.mark.parametrize("wild_dbm", [65.0, -200.0])
def test_a_wild_first_report_does_not_outlast_the_first_search(wild_dbm):
    assert off_after_a_wild_report(wild_dbm, 0)[:, 50:].mean() < 0.1


def test_readings_that_lie_80_db_apart_do_not_restart_it_for_ever():
    live, beams = LivePolicy("pr-track", None), []
    for _ in range(100):
        beams.append(live.choose())
        live.report(-60.0 if 45 <= beams[-1] < 135 else -140.0)
    assert np.mean((np.array(beams[20:]) >= 45) & (np.array(beams[20:]) < 135)) > 0.8


def test_it_keeps_to_a_mask_and_plays_the_best_beam_in_it():
    live = LivePolicy("pr-track", None)
    row_dbm, allowed = rewards_dbm(live.problem, [0.5, -0.4], [0, 6]), np.arange(180) > 90
    beams = []
    for _ in range(300):
        beams.append(live.choose(allowed))
        live.report(row_dbm[beams[-1]])
    assert allowed[beams].all()
    assert np.median(row_dbm[beams[100:]]) > row_dbm[allowed].max() - 1


def crossing_dbm(live, time_ms, floor_dbm=-200):
    """A user on a straight road crosses 0.2 beam widths in 80 ms at broadside."""
    along = (time_ms - 2000) / 3200
    row_dbm = rewards_dbm(live.problem, [along / np.hypot(along, 1)], [0])
    return 10 * np.log10(10 ** (row_dbm / 10) + 10 ** (floor_dbm / 10))


def gaps_ahead_db(live, times_ms, ahead_ms, floor_dbm=-200, kept=8):
    """Of the beam for `ahead_ms` after each burst, of which the `kept` strongest are reported."""
    random, gaps_db = np.random.default_rng(0), []
    for time_ms in times_ms:
        beams = live.candidates(8, time_ms=time_ms)
        readings_dbm = crossing_dbm(live, time_ms, floor_dbm)[beams] + random.normal(size=8)
        least_dbm = np.sort(readings_dbm)[-kept]
        report = dict(
            zip(beams, np.where(readings_dbm < least_dbm, None, readings_dbm), strict=True)
        )
        live.report(report, least_dbm, time_ms)
        later_dbm = crossing_dbm(live, time_ms + ahead_ms, floor_dbm)
        gaps_db.append(
            later_dbm.max() - later_dbm[[live.best(time_ms + ahead_ms), live.best(time_ms)]]
        )
    return np.mean(gaps_db[12:], axis=0)


@pytest.mark.parametrize(
    ("radio", "kept"), [({}, 8), ({}, 4), ({"antennas": "16x2", "beams": 256}, 8)], ids=str
)
def test_live_it_answers_for_a_later_time_though_bursts_come_unevenly(radio, kept):
    live = LivePolicy("pr-track", None, noise_db=1, period_ms=80, **radio)
    times_ms = np.cumsum(np.random.default_rng(0).uniform(30, 170, 36))
    ahead_db, held_db = gaps_ahead_db(live, times_ms, 300, kept=kept)
    assert ahead_db < 1
    assert held_db > 4


@pytest.mark.parametrize("floor_dbm", [-61, -66, -72])
def test_it_infers_a_noise_floor_that_it_is_not_told_of(floor_dbm):
    """The peak is -58 dBm."""
    live = LivePolicy("pr-track", None, noise_db=1, period_ms=80)
    assert gaps_ahead_db(live, 80.0 * np.arange(45), 240, floor_dbm)[0] < 0.4
    assert live._stepper.built.state.path.floor.state.mean_dbm == pytest.approx(floor_dbm, abs=1.5)


def test_it_finds_and_keeps_a_path_that_is_just_over_the_thermal_noise():
    """The peak is 6 dB over the noise, so nearly every other beam reads noise alone."""

    def report(step, reading_dbm, random):
        noise = 10 ** (-68 / 20) * random.normal(0, 0.5**0.5, 2) @ [1, 1j]
        return 20 * np.log10(abs(10 ** (reading_dbm / 20) + noise))

    gaps_db = episode_gaps_db(standing, 600, report, thermal_dbm=-68, noise_db=3.6)
    assert np.median(gaps_db, axis=0)[200:].mean() < 1


@pytest.mark.parametrize("gap_ms", [1e7, 1e13])
def test_after_any_pause_it_names_real_beams_and_finds_the_path_again(gap_ms):
    live = LivePolicy("pr-track", None, noise_db=1, period_ms=80)
    gaps_ahead_db(live, 80.0 * np.arange(20), 0)
    row_dbm = rewards_dbm(live.problem, [0.5], [0])
    for _ in range(8):
        assert 0 <= live.best(gap_ms) < 180
        beams = live.candidates(8, time_ms=gap_ms)
        live.report(dict(zip(beams, row_dbm[beams], strict=True)), time_ms=gap_ms)
    assert row_dbm[live.best(gap_ms)] > row_dbm.max() - 1


def test_pairs_without_the_users_beams_are_refused():
    problem = replace(LivePolicy("pr-track", **PAIRS).problem, user_codebook=None)
    with pytest.raises(BeamcliError, match="user's beams"):
        PrTrack.build(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("radio", "speed_mps", "forget", "routes"),
    [
        ({}, 1.5, 0.93, 60),
        ({}, 15, 0.85, 60),
        ({"antennas": 64, "rotation": "90,0,0"}, 15, 0.85, 30),
        ({"antennas": "8x8", "beams": 256}, 15, 0.85, 30),
    ],
    ids=str,
)
def test_it_beats_tuned_forgetting_in_the_bundled_city(munich, radio, speed_mps, forget, routes):
    cache = prepare(out="other.h5", **radio).path if radio else munich
    settings = {"task": "track", "speed_mps": speed_mps, "horizon": 1000, "limit": routes}
    ours, theirs = (
        play_cache(cache, algo, slice(None), **settings).means["mean_gap_db"].mean()
        for algo in ("pr-track", f"pr-greedy:forget={forget}")
    )
    assert ours < 0.9 * theirs


@pytest.mark.slow
def test_with_rare_readings_it_does_not_spend_them_all_on_looking_for_other_paths(munich):
    """A walker who is read every 200 ms passes the same points as a car that is read every 20."""
    walker, car = (
        play_cache(munich, "pr-track", slice(None), task="track", horizon=500, limit=60, **motion)
        .means["mean_gap_db"]
        .mean()
        for motion in ({"step_ms": 200}, {"speed_mps": 15})
    )
    assert walker < 1.25 * car


def leads_over_kalman(cache, **settings):
    settings |= {"task": "predict", "speed_mps": 15, "ahead": 3}
    ours, theirs = (
        play_cache(cache, algo, slice(None), **settings).means["within_1db"]
        for algo in ("pr-track", "kalman")
    )
    return ours - theirs


@pytest.mark.slow
@pytest.mark.parametrize("world", [{}, {"blockage_db": 20}], ids=str)
def test_it_predicts_better_than_a_kalman_filter_in_the_bundled_city(munich, world):
    assert leads_over_kalman(munich, limit=60, **world).mean() > 0.05


@pytest.mark.slow
def test_with_thermal_noise_and_blockage_it_leads_that_filter_beyond_chance(munich):
    """Most readings are then nearly exact, which leaves a model less to add. The bound is three
    standard errors of the paired difference, which equal policies exceed once in 700 times."""
    leads = leads_over_kalman(munich, limit=400, blockage_db=20, thermal_dbm=-87)
    assert leads.mean() > 3 * leads.std() / len(leads) ** 0.5
