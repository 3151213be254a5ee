"""What each method of the survey is for, on a small seeded problem."""

from typing import NamedTuple

import numpy as np
import pytest

from beamcli import LivePolicy
from beamcli.settings.running import RunSettings
from beamcli.simulator.blockage import MarkovChains
from beamcli.simulator.mobility import Routes
from beamcli.simulator.tasks.handover import Stations
from tests.playing import play_environment

pytestmark = pytest.mark.slow

ROUTES = 20
TEXTBOOK_UCB = "survey-ucb:width=1,below_db=20,above_db=20"


class World(NamedTuple):
    """Stations with `rewards_dbm` (points, stations) along a line, walked at one point a step."""

    rewards_dbm: np.ndarray
    path: np.ndarray
    block_rate_hz: float = 0.0
    sleep_rate_hz: float = 0.0

    def play(self, algo, **rules):
        points, stations = self.rewards_dbm.shape
        steps = len(self.path)
        routes, _ = Routes.join(
            [self.path] * ROUTES, [np.arange(steps)] * ROUTES, [steps] * ROUTES, 1
        )
        places = np.column_stack([np.linspace(-1, 1, points), np.zeros(points)])
        table_mw = 10 ** (np.stack([self.rewards_dbm, self.rewards_dbm - 20]) / 10)
        environment = Stations.new(table_mw, places, routes, RunSettings(**rules))._replace(
            blockage=MarkovChains.new(stations, self.block_rate_hz, 0.5, 20),
            sleep=MarkovChains.new(stations, self.sleep_rate_hz, 0.5, 20),
        )
        return play_environment(environment, algo, steps, ROUTES, **rules)

    def mean(self, metric, algo, **rules):
        return self.play(algo, **rules).means[metric].mean()


def standing(rewards_dbm, steps, **rates):
    return World(np.array([rewards_dbm], float), np.zeros(steps, int), **rates)


def test_exp3_is_sublinear_on_a_sequence_that_defeats_ucb():
    # UCB is deterministic, so an adversary can write down beforehand what it will not choose.
    live, rewards_dbm = LivePolicy(TEXTBOOK_UCB, 8000, stations=2), np.full((8000, 2), -50.0)
    for step, row_dbm in enumerate(rewards_dbm):
        arm = live.choose()
        row_dbm[arm] = -70 if step == 0 else -90 + step % 7 / 10
        live.report(row_dbm[arm])

    def regret_db(algo, steps, repeats):
        """Against the best fixed arm."""
        player, total_db = LivePolicy(algo, 8000, stations=2), 0
        for repeat in range(repeats):
            player.reset(repeat=repeat)
            for row_dbm in rewards_dbm[:steps]:
                arm = player.choose()
                player.report(row_dbm[arm])
                total_db += row_dbm[arm]
        return rewards_dbm[:steps].sum(axis=0).max() - total_db / repeats

    exp3 = "exp3:rate=1,below_db=20,above_db=20"
    for steps in (500, 2000, 8000):
        assert regret_db(TEXTBOOK_UCB, steps, 1) > 15 * steps
        assert regret_db(exp3, steps, 4) < 40 * 2 * np.sqrt(steps * 2 * np.log(2))


@pytest.mark.parametrize("algo", ["batch-ucb", "brew"])
def test_batched_policies_switch_far_less_and_win_once_switching_is_costly(algo):
    world = standing([-70, -70.5, -71], 3000)
    assert (
        world.mean("switches", algo, noise_db=3.6)
        < world.mean("switches", TEXTBOOK_UCB, noise_db=3.6) / 4
    )
    costly = {"noise_db": 3.6, "switch_cost_db": 10.0}
    assert (
        world.mean("regret_db", algo, **costly)
        < world.mean("regret_db", TEXTBOOK_UCB, **costly) / 2
    )


@pytest.mark.parametrize(
    "algo",
    [
        "random",
        "sliding-ucb",
        "exp3",
        "brew",
        "survey-ucb",
        "auer",
        "batch-ucb",
        "linucb",
        "myopic",
        "strongest",
    ],
)
def test_no_policy_plays_a_sleeping_station(algo):
    """The loop would refuse the choice. With the best station mostly asleep, it is tempting."""
    played = standing([-60, -75, -80], 1500, sleep_rate_hz=1.0).play(algo, noise_db=3.6)
    asleep = played.trace.arms < 0
    assert 0 < asleep.mean() < 0.6
    assert not played.trace.gaps_db[asleep].any()
    assert played.trace.gaps_db.min() >= 0


def test_linucb_beats_ucb_when_position_decides():
    across_db = np.linspace(-10, 10, 41)
    world = World(-70 + np.column_stack([across_db, -across_db]), abs(np.arange(3000) % 80 - 40))
    assert (
        world.mean("regret_db", "linucb", noise_db=3.6)
        < world.mean("regret_db", TEXTBOOK_UCB, noise_db=3.6) / 3
    )


def test_the_myopic_policy_beats_ucb_on_slow_chains():
    world = standing([-70, -70, -70], 3000, block_rate_hz=0.5)
    assert (
        world.mean("regret_db", "myopic", noise_db=2.0)
        < world.mean("regret_db", TEXTBOOK_UCB, noise_db=2.0) / 2
    )
