"""The site task: who arrives when, and what a policy may keep."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import open_cache, run
from beamcli.simulator.tasks import site
from tests.playing import read_csv
from tests.user_policies import write_policy


@pytest.fixture
def counting():
    """Plays the beam numbered by the users that came before."""
    algo = write_policy("self.state[0]", plain=True, reset="self.state[0] = 0")
    with Path("mine.py").open("a") as file:
        file.write("\n    def next_user(self, random):\n        self.state[0] += 1\n")
    return algo


def test_a_policy_lives_through_one_stations_repeat(village, counting):
    (stored,) = run(data=village, algo=counting, task="site", horizon=2, repeats=2, workers=1)
    assert stored.manifest.chunks == 4
    with open_cache(village) as cache:
        rewards_dbm, stations = cache.column("rewards_dbm"), cache.column("station")
    orders, gaps_db = [], []
    for links, outcome in stored.pieces():
        scores = dict(zip(stored.manifest.metrics, outcome.means[:, -1].T, strict=True))
        own_dbm, order = (
            rewards_dbm[stations == links["station"][0]],
            scores["users_before"].astype(int),
        )
        assert sorted(order) == list(range(len(own_dbm)))
        np.testing.assert_array_equal(scores["first_beam"], order)
        np.testing.assert_array_equal(scores["best_beam"], own_dbm.argmax(axis=1))
        orders.append(order)
        gaps_db.append(own_dbm.max(axis=1) - own_dbm[np.arange(len(order)), order])
    assert abs(np.corrcoef(orders[0], orders[1])[0, 1]) < 0.3
    expected_db = np.concatenate([np.mean(gaps_db[:2], axis=0), np.mean(gaps_db[2:], axis=0)])
    found_db = [float(row["first_gap_db"]) for row in read_csv(stored.table_path)]
    np.testing.assert_allclose(found_db, expected_db, atol=1e-4)


def test_a_static_policy_starts_afresh_for_each_user(village):
    static, learning = run(data=village, algo="pr-greedy", task=["static", "site"], horizon=20)
    for name in ("n_regret", "recommended_gap_db"):
        values = [
            [float(row[name]) for row in read_csv(each.table_path)] for each in (static, learning)
        ]
        np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_workers_and_resuming_change_no_number(village):
    settings = {"data": village, "algo": "pr-site", "task": "site", "position_error_m": 2}
    settings |= {"horizon": 10, "repeats": 3}
    (one,), (two,) = (run(workers=count, out=f"by{count}", **settings) for count in (1, 2))
    assert one.table_path.read_bytes() == two.table_path.read_bytes()
    two.chunk_path(4).unlink()
    two.table_path.unlink()
    assert run(out="by2", **settings)[0].table_path.read_bytes() == one.table_path.read_bytes()


def test_too_many_users_are_refused_with_the_remedy(village, cli, monkeypatch):
    monkeypatch.setattr(site, "MOST_USERS", 50)
    flags = "run", "--data", village, "--algo", "random", "--task", "site"
    assert "--limit" in cli.refusal(*flags)
    cli(*flags, "--limit", 60)
