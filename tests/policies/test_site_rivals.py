"""Fed a site rival's own history, a plain NumPy twin finds its choice and its advice best."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.special import softmax

from beamcli import BeamcliError, LivePolicy
from beamcli.policies.inference.positions import NearestUsers
from beamcli.policies.rivals.contextual import kernel_regression

pytestmark = pytest.mark.usefixtures("uncompiled")

BEAMS, STEPS, ERROR_M, BEARING_DEG = 24, 8, 5.0, 30.0
STATION_M = np.array([10.0, -5.0, 6.0])


def station(algo):
    radio = {"beams": BEAMS, "rotation": f"0,0,{BEARING_DEG}", "station_position_m": STATION_M}
    return LivePolicy(algo, STEPS, position_error_m=ERROR_M, **radio)


def sightline(place_m):
    x_m, y_m, _ = offset_m = place_m - STATION_M
    bearing, distance_m = np.radians(BEARING_DEG), np.linalg.norm(offset_m)
    return (y_m * np.cos(bearing) - x_m * np.sin(bearing)) / distance_m, distance_m


def follow(live, twin, users=20):
    """`twin(past)` gives scores for the choice and for the advice, from the users so far.

    Each user is a place, a list of arms, a list of readings, and the beam that it ended on.
    """
    random, past = np.random.default_rng(0), []
    for _ in range(users):
        place_m = np.array([*random.uniform(-60, 60, 2), 1.5])
        gains = live.problem.codebook.gains(np.array([[sightline(place_m)[0], 0]]))[0]
        past.append([place_m, [], [], None])
        live.new_user(place_m)
        for _ in range(STEPS):
            scores, arm = twin(past)[0], live.choose()
            assert scores[arm] == pytest.approx(scores.max(), abs=5e-3)
            past[-1][1].append(arm)
            past[-1][2].append(10 * np.log10(gains[arm] + 0.01) - 70 + 3.6 * random.normal())
            live.report(past[-1][2][-1])
            if (advice := twin(past)[1]) is not None:
                assert advice[live.best()] == pytest.approx(advice.max(), abs=5e-3)
        past[-1][3] = live.best()


def guided(separation, guesses_db, arms, readings):
    """GP-UCB with optimism 1.5 and deviation 8, solved afresh."""
    if not arms:
        return guesses_db, None
    strengths, shapes = np.linalg.eigh(np.exp(-((separation / 0.7) ** 2) / 2))
    prior = 8**2 * (shapes * strengths.clip(0)) @ shapes.T + 20**2 + 0.01 * np.eye(BEAMS)
    start_dbm = guesses_db + readings[0] - guesses_db[arms[0]]
    gram = prior[np.ix_(arms, arms)] + (3.6**2 + 2**2) * np.eye(len(arms))
    gains = np.linalg.solve(gram, prior[arms])
    means_dbm = start_dbm + (readings - start_dbm[arms]) @ gains
    return means_dbm + 1.5 * np.sqrt(prior.diagonal() - (gains * prior[arms]).sum(0)), means_dbm


def test_point():
    live = station("point:lift_db=15,reach=0.6,optimism=1.5,deviation_db=8")
    separation = live.problem.separation

    def twin(past):
        place_m, arms, readings, _ = past[-1]
        u, distance_m = sightline(place_m)
        aim = abs(live.problem.codebook.directions[:, 0] - u).argmin()
        reach = np.hypot(0.6, ERROR_M / distance_m / (2 / 16))
        return guided(
            separation, 15 * np.exp(-((separation[aim] / reach) ** 2) / 2), arms, readings
        )

    follow(live, twin)


def test_point_is_refused_without_the_stations_place():
    with pytest.raises(BeamcliError, match="where the station stands"):
        LivePolicy("point", position_error_m=5)


def test_fingerprint():
    live = station("fingerprint:neighbours=4,lift_db=20,reach=0.6,optimism=1.5,deviation_db=8")
    separation = live.problem.separation

    def twin(past):
        place_m, arms, readings, _ = past[-1]
        nearest = sorted(past[:-1], key=lambda user: np.linalg.norm(user[0] - place_m))[:4]
        votes = np.exp(-((separation[[user[3] for user in nearest]] / 0.6) ** 2) / 2)
        return guided(separation, 20 / 4 * votes.sum(0), arms, readings)

    follow(live, twin)


def test_fml():
    def twin(past):
        cell, read = past[-1][0][:2] // 70, defaultdict(list)
        for place_m, arms, readings, _ in past:
            for arm, reading_dbm in zip(arms, readings, strict=True):
                read[arm] += [reading_dbm] * bool((place_m[:2] // 70 == cell).all())
        time = 1 + sum(len(user[1]) for user in past)
        pulls = np.array([len(read[arm]) for arm in range(BEAMS)])
        means_dbm = np.array([np.mean(read[arm] or -np.inf) for arm in range(BEAMS)])
        return np.where(pulls <= 0.03 * time**0.4 * np.log(time), 1e9, means_dbm), means_dbm

    follow(station("fml:cell_m=70,spacing=0.01,explore=0.03,exponent=0.4"), twin)


def test_fml_recommends_any_of_the_beams_that_tie():
    live, advised = station("fml:spacing=0.01,explore=1"), set()
    for seed in range(12):
        live.reset(user=seed)
        read = []
        for _ in range(STEPS):
            read.append(live.choose(position=STATION_M))
            live.report(-70.0)
        advised.add(sorted(read).index(live.best()))
    assert len(advised) > 3


def test_linucb():
    def features(place_m):
        offset_m = (place_m - STATION_M)[:2]
        return np.array([1, *offset_m / max(40, np.linalg.norm(offset_m))]) / np.sqrt(2)

    def twin(past):
        grams, targets = np.tile(np.eye(3), (BEAMS, 1, 1)), np.zeros((BEAMS, 3))
        for place_m, arms, readings, _ in past:
            for arm, reading_dbm in zip(arms, readings, strict=True):
                reward = np.clip((reading_dbm - past[0][2][0] + 20) / 50, 0, 1)
                grams[arm] += np.outer(features(place_m), features(place_m))
                targets[arm] += reward * features(place_m)
        solved = np.linalg.inv(grams) @ features(past[-1][0])
        return 100 * ((solved * targets).sum(1) + np.sqrt(solved @ features(past[-1][0]))), None

    settings = "alpha=1,ridge=1,below_db=20,above_db=30,spacing=0.01,radius_m=40"
    follow(station(f"linucb:{settings}"), twin, users=15)


def test_the_users_found_are_the_nearest_of_the_latest_even_far_from_the_origin():
    nearest_users = NearestUsers.new(20, 5)
    places_m = 4e6 + np.random.default_rng(0).random((70, 3))
    for user, place_m in enumerate(places_m):
        kept = np.arange(max(user - 20, 0), user)
        nearest = kept[np.linalg.norm((places_m[kept] - place_m)[:, :2], axis=1).argsort()[:5]]
        np.testing.assert_array_equal(nearest_users.meet(place_m), nearest % 20)
        assert nearest_users.admit() == user % 20


def test_with_no_positions_the_latest_the_users_found_are_the_nearest():
    nearest_users = NearestUsers.new(4, 3)
    for _ in range(6):
        nearest_users.meet(np.zeros(0))
        nearest_users.admit()
    assert nearest_users.meet(np.zeros(0)).tolist() == [1, 0, 3]


def test_a_measured_beam_with_no_lobe_does_not_gather_the_votes():
    angles_deg, aims_deg = np.arange(30, 151), np.linspace(50, 130, BEAMS)
    patterns_db = np.maximum(-(((angles_deg - aims_deg[:, None]) / 4) ** 2), -25)
    patterns_db[0] = -20 - abs(angles_deg - 90) / 100
    table = np.column_stack([angles_deg, patterns_db.T])
    header = "angle_deg," + ",".join(f"beam{beam}_db" for beam in range(BEAMS))
    np.savetxt("patterns.csv", table, delimiter=",", header=header, comments="")
    live, firsts = LivePolicy("fingerprint", 30, patterns="patterns.csv"), []
    for user in range(40):
        live.new_user()
        for step in range(30):
            beam = live.choose()
            firsts += [beam] * (step == 0)
            live.report(patterns_db[beam, 35 + 25 * (user % 3)] - 60)
    assert 0 not in firsts[20:]


def test_the_kernel_regression_is_its_formula():
    random = np.random.default_rng(0)
    rsrp_dbm, positions_m = random.normal(-70, 4, (30, 6)), random.normal(0, 9, (30, 2))
    elsewhere = 1.0 * (np.arange(30) % 3 == 1)
    values = {"label_db": 3, "station": 0.5, "along_m": 20, "across_m": 9, "shear": np.exp(0.4)}
    values |= {"shape": 0.6, "contrast_db": 8, "level_db": 11}
    links = kernel_regression._Links(rsrp_dbm[:, ::2], positions_m, elsewhere)
    logs = {name: np.log(value) for name, value in values.items()}
    found = kernel_regression._Regression(links, rsrp_dbm, logs).probabilities(
        links, np.eye(30) > 0
    )

    expected, (x_m, y_m) = np.zeros(6), positions_m.T
    shapes = [np.exp(row[::2] / 8) / np.linalg.norm(np.exp(row[::2] / 8)) for row in rsrp_dbm]
    for link in range(1, 30):
        along_m, across_m = x_m[link] - x_m[0], y_m[link] - y_m[0]
        squared = ((along_m + 0.4 * across_m) / 20) ** 2 + (across_m / 9) ** 2
        squared += (elsewhere[link] / 0.5) ** 2 + ((shapes[link] - shapes[0]) ** 2).sum() / 0.36
        squared += (rsrp_dbm[link, ::2].max() - rsrp_dbm[0, ::2].max()) ** 2 / 121
        expected += softmax(rsrp_dbm[link] / 3) / (1 + squared) ** 8
    np.testing.assert_allclose(found[0], expected / expected.sum(), rtol=1e-3)
