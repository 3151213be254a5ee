"""The loop's noise and scoring, recomputed in NumPy from its trace."""

import numpy as np
import pytest

from beamcli import open_cache
from tests.playing import play_cache, walk


@pytest.fixture
def rewards_dbm(village):
    with open_cache(village) as cache:
        return cache.column("rewards_dbm")[0].astype(float)


def test_static_scores(village, rewards_dbm):
    played = play_cache(village, "random")
    arms, readings_dbm = played.trace.arms, played.trace.readings_dbm
    gaps_db, spread_db = (
        rewards_dbm.max() - rewards_dbm[arms],
        rewards_dbm.max() - rewards_dbm.mean(),
    )
    recommendation = max(set(arms), key=lambda arm: readings_dbm[arms == arm].mean())
    expected = {
        "n_regret": gaps_db.mean() / spread_db,
        "simple_regret": gaps_db[-1] / spread_db,
        "regret_db": gaps_db.sum(),
        "mean_gap_db": gaps_db.mean(),
        "final_gap_db": gaps_db[-1],
        "miss_rate": 1.0 * (gaps_db[-1] > 3),
        "recommended_gap_db": rewards_dbm.max() - rewards_dbm[recommendation],
        "recommended_miss_rate": 1.0 * (rewards_dbm.max() - rewards_dbm[recommendation] > 3),
        "steps_to_3db": np.argmax(gaps_db <= 3) + 1,
    }
    assert {name: played.means[name][0] for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(
        played.outcome.curves.T, [np.ones(200), gaps_db / spread_db, gaps_db]
    )
    assert played.outcome.means[0, 2, 0] == pytest.approx(gaps_db[:50].mean() / spread_db)
    assert played.outcome.gap_counts[-1].argmax() * 0.02 == pytest.approx(gaps_db[-1], abs=0.02)


def test_handover_scores(village):
    task = {
        "task": "handover",
        "speed_mps": 5,
        "blockage_db": 25,
        "block_rate_hz": 2,
        "sleep_share": 0.2,
    }
    played = play_cache(village, "strongest:period=20", horizon=2000, switch_cost_db=2, **task)
    world, arms = played.chunk.environment, played.trace.arms
    gaps_db, outages, changes, history = [], [], [], []
    for step, truth in enumerate(walk(played)):
        changes.append(truth.changed)
        if not world.available.any():
            gaps_db.append(0)
            outages.append(True)
            continue
        reward_dbm, switched = (
            world.row_dbm[arms[step]],
            bool(history) and history[-1][1] != arms[step],
        )
        gaps_db.append(world.row_dbm[world.available].max() - reward_dbm + 2 * switched)
        outages.append(reward_dbm < truth.clear_best_dbm - 10)
        if switched or not history:
            history.append((step, arms[step]))
    ends = [*np.flatnonzero(changes)[1:], 2000]
    recoveries = [
        np.argmax([*(np.array(gaps_db[start:end]) <= 3), True])
        for start, end in zip(np.flatnonzero(changes), ends, strict=True)
    ]
    trips = zip(history, history[1:], history[2:], strict=False)
    expected = {
        "regret_db": sum(gaps_db),
        "outage_share": np.mean(outages),
        "state_changes": sum(changes),
        "recovering_steps": sum(recoveries),
        "switches": len(history) - 1,
        "ping_pongs": sum(
            home[1] == back[1] and back[0] - away[0] <= 50 for home, away, back in trips
        ),
    }
    assert min(expected.values()) > 0
    assert {name: played.means[name][0] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("sleep_share", [0, 0.4])
def test_random_play_scores_1_whatever_switching_costs(village, sleep_share):
    task = {"task": "handover", "switch_cost_db": 3, "horizon": 1000, "sleep_share": sleep_share}
    played = play_cache(
        village, "random", slice(None), **task, **{"sleep_ms": 100} if sleep_share else {}
    )
    assert played.means["n_regret"].mean() == pytest.approx(1, abs=0.01)


def test_long_horizons_keep_short_curves(village):
    played = play_cache(village, "random", horizon=10_000)
    assert len(played.outcome.curves) <= 4096
    assert played.outcome.curves.sum(axis=0)[[0, 2]] == pytest.approx(
        [10_000, played.means["regret_db"][0]]
    )
