"""A new task is one file and one line of the catalogue. This file is such a task."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from beamcli.kernels.state import scalars
from beamcli.simulator.scores import REGRET_SCORES, Score
from beamcli.simulator.tasks.catalogue import TASKS
from beamcli.simulator.tasks.task import GroundTruth, Task
from tests.playing import read_csv
from tests.user_policies import write_policy


class TurningLinks(NamedTuple):
    """At every step, each beam's reward passes to the next beam."""

    rewards_dbm: np.ndarray
    available: np.ndarray
    context: np.ndarray
    position_m: np.ndarray
    state: object

    def start(self, link, repeat, horizon, random):
        self.state.link = link
        return horizon

    def advance(self, step, random):
        self.state.step, row_dbm = step, self.rewards_dbm[self.state.link]
        return GroundTruth(row_dbm.max(), row_dbm.max() - row_dbm.mean(), row_dbm.max(), False)

    def reward_dbm(self, arm):
        return self.rewards_dbm[self.state.link, (arm - self.state.step) % len(self.available)]


class TurningTask(Task):
    summary = "follow an array that turns"
    moving = True
    natural_horizon = 180

    @classmethod
    def own_scores(cls):
        hits = Score(
            "hits", "Steps on the best beam", lambda e: e.total(e.gaps_db == 0), ".1f", True
        )
        return (hits, *REGRET_SCORES)

    @classmethod
    def ranking(cls, data):
        return "hits"

    def environment(self, rows, keys, horizon, probing_beams):
        rewards_dbm = self.cache.read("rewards_dbm", rows).astype(float)
        state = scalars(link=0, step=0)
        return TurningLinks(rewards_dbm, np.ones(self.arms, bool), np.zeros(0), np.zeros(3), state)


def test_it_runs_and_is_reported(village, cli, monkeypatch):
    monkeypatch.setitem(TASKS, "turning", f"{__name__}:TurningTask")
    algo = write_policy(0, plain=True)
    flags = "--task", "turning", "--repeats", 1, "--workers", 1
    assert "Steps on the best beam" in cli("run", "--data", village, "--algo", algo, *flags).out
    (table,) = Path("results").glob("village_turning_*_T180_*/regret.csv")
    # A fixed beam meets every reward once.
    for row in read_csv(table):
        assert (row["hits"], float(row["n_regret"])) == ("1", pytest.approx(1))
    cli("report")
    assert "Steps on the best beam" in Path("report/index.html").read_text()
    assert read_csv(Path("report/summary.csv"))[-1]["hits"] == "1"
