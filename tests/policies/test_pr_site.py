"""pr-site on a made-up square, driven as a station with a radio would drive it."""

import pickle

import numpy as np
import pytest

from beamcli import LivePolicy

pytestmark = pytest.mark.slow

STATION_M = np.array([0.0, 0.0, 6.0])
STEPS, ERROR_M = 10, 5.0


def station(algo="pr-site", **told):
    told = {"position_error_m": ERROR_M, "station_position_m": STATION_M} | told
    return LivePolicy(algo, STEPS, **told)


def visits(live, users, seed=0, turn_deg=0.0, echo_db=-100.0):
    """Reported places and true rewards. A building hides those north of y = 20 m, who are served
    round its corner. `echo_db` is the strength of a second path to them, against that one."""
    random = np.random.default_rng(seed)
    for _ in range(users):
        place_m = np.array([random.uniform(30, 90), random.uniform(-50, 50), 1.5])
        hidden, distance_m = place_m[1] > 20, np.linalg.norm(place_m - STATION_M)
        azimuth_deg = -50 if hidden else np.degrees(np.arctan2(place_m[1], place_m[0]))
        cosines = np.sin(np.radians(np.array([azimuth_deg, 10]) - turn_deg))
        paths = live.problem.codebook.gains(np.column_stack([cosines, [0, 0]]))
        power = paths[0] + hidden * 10 ** (echo_db / 10) * paths[1] + 0.01
        rewards_dbm = 10 * np.log10(power / distance_m**2) - 30 - 20 * hidden
        yield place_m + ERROR_M * random.normal(size=3), rewards_dbm


def serve(live, users, seed=0):
    """Each user's mean gap in dB."""
    random, gaps_db = np.random.default_rng(seed), []
    for place_m, rewards_dbm in users:
        live.new_user(None if live.problem.position_error_m is None else place_m)
        arms = []
        for _ in range(STEPS):
            arms.append(live.choose())
            live.report(rewards_dbm[arms[-1]] + 3.6 * random.normal())
        gaps_db.append(rewards_dbm.max() - rewards_dbm[arms].mean())
    return np.array(gaps_db)


def state_of(live):
    return live._stepper.built.state


@pytest.fixture(scope="module")
def unlearned_db():
    live = station("pr-bayes")
    return serve(live, visits(live, 400)).mean()


@pytest.mark.parametrize(
    ("told", "share"),
    [({}, 0.25), ({"station_position_m": None}, 0.3), ({"position_error_m": None}, 0.8)],
)
def test_it_learns(told, share, unlearned_db):
    live = station(**told)
    gaps_db = serve(live, visits(live, 500))
    assert gaps_db[250:].mean() < share * unlearned_db
    assert state_of(live).past_users.state.users == 499, "The change detector fired."


def test_what_it_learned_survives_pickling(unlearned_db):
    live = LivePolicy("pr-site", position_error_m=5)
    serve(live, visits(live, 300))
    restored = pickle.loads(pickle.dumps(live))
    gaps_db = serve(restored, visits(live, 50, seed=1))
    np.testing.assert_array_equal(gaps_db, serve(live, visits(live, 50, seed=1)))
    assert gaps_db.mean() < unlearned_db / 2


@pytest.mark.parametrize("turn_deg", [10, 45])
def test_it_relearns_after_the_array_is_turned(turn_deg):
    live = station()
    before_db = serve(live, visits(live, 600))[300:].mean()
    after_db = serve(live, visits(live, 500, seed=1, turn_deg=turn_deg))
    assert after_db[:10].mean() > 1.5 * before_db
    assert after_db[200:].mean() < 1.25 * before_db
    assert state_of(live).site_prior.line_of_sight.state.yaw / 2 == pytest.approx(turn_deg, abs=3)


@pytest.mark.parametrize("told_m", [ERROR_M, 1e4])
def test_positions_that_are_noise_do_no_harm(told_m, unlearned_db):
    live, random = station(position_error_m=told_m), np.random.default_rng(2)
    users = [(random.normal(0, 10 * told_m, 3), rewards) for _, rewards in visits(live, 400)]
    assert serve(live, users).mean() < unlearned_db


@pytest.mark.parametrize("seed", range(4))
def test_cars_that_pass_one_by_one_on_flat_sweeps_do_not_teach_it_a_wrong_beam(seed):
    """Each user is a near copy of the last, and a peak is only two deviations over the floor."""
    live = station(position_error_m=0, station_position_m=None, beams=60)
    along_m = np.tile(np.linspace(-12, 12, 80), 8)
    directions = np.column_stack([along_m / np.hypot(along_m, 18), 0 * along_m])
    rewards_dbm = 10 * np.log10(live.problem.codebook.gains(directions) + 4) - 70
    places_m = np.column_stack([0 * along_m, along_m, 0 * along_m])
    assert serve(live, zip(places_m, rewards_dbm, strict=True), seed)[320:].mean() < 0.7


def test_its_chance_of_being_within_1_db_does_not_flatter():
    live, random, chances, right = station(), np.random.default_rng(1), [], []
    for place_m, rewards_dbm in visits(live, 400):
        serve(live, [(place_m, rewards_dbm)], random.integers(2**32))
        chances.append(live.chance_within_1db())
        right.append(rewards_dbm[live.best()] >= rewards_dbm.max() - 1)
    assert 0.5 < np.mean(chances) < np.mean(right) + 0.05


def test_its_memory_does_not_grow():
    live = station("pr-site:memory=30")
    serve(live, visits(live, 5))
    size = len(pickle.dumps(live))
    serve(live, visits(live, 200))
    assert len(pickle.dumps(live)) == pytest.approx(size, abs=100)


def test_a_user_who_leaves_without_a_reading_teaches_nothing():
    live = station()
    serve(live, visits(live, 3))
    for _ in range(4):
        live.new_user([50, 0, 1.5])
        live.choose()
    assert state_of(live).past_users.state.users == 3


def test_it_learns_from_bursts_within_a_mask():
    live, allowed, gaps_db = station(), np.arange(180) % 3 == 0, []
    for place_m, rewards_dbm in visits(live, 200):
        live.new_user(place_m)
        beams = live.candidates(4, allowed)
        assert allowed[beams].all()
        live.report({beam: rewards_dbm[beam] for beam in beams})
        gaps_db.append(rewards_dbm.max() - rewards_dbm[live.best()])
    assert np.mean(gaps_db[100:]) < 1.5
