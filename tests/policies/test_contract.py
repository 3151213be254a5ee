"""What every registered policy must do."""

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy, open_cache, prepare
from beamcli.policies.contract import Needs
from beamcli.policies.loading.choice import choose_policy
from beamcli.policies.registry import POLICIES
from tests.playing import play_cache, walk
from tests.scenario_files import random_scene, write_v4

HANDOVER = {
    "task": "handover",
    "speed_mps": 30,
    "blockage_db": 20,
    "sleep_share": 0.3,
    "sleep_ms": 100,
}


def serves_static(name):
    traits = choose_policy(name).traits
    return "static" in traits.tasks and Needs.CONTEXT not in traits.needs


STATIC = [name for name in POLICIES if serves_static(name)]
CASES = [(name, {}) for name in [*STATIC, "two-stage:period=40"]] + [
    (name, HANDOVER) for name in POLICIES if "handover" in choose_policy(name).traits.tasks
]


@pytest.mark.parametrize(
    ("algo", "task"), CASES, ids=[f"{name}-{len(task)}" for name, task in CASES]
)
def test_contract(algo, task, village):
    """Arms are valid and repeatable. The live policy, which is given nothing but the readings,
    makes the same choices: so the one in the loop cannot have used the true rewards."""
    alone = play_cache(village, algo, [7], **task)
    after_others = play_cache(village, algo, [3, 5, 7], **task)
    np.testing.assert_array_equal(alone.trace.arms, after_others.trace.arms)

    live = LivePolicy(algo, stations=2 if task else None)
    with open_cache(village) as cache:
        live.reset("BS1", cache.column("user")[7])
    world = alone.chunk.environment
    for step, moment in enumerate(walk(alone.chunk, 200)):
        if moment.best_dbm == -np.inf:
            live.skip()
            continue
        arm = live.choose(world.available, world.context)
        assert arm == alone.trace.arms[step]
        assert arm in np.flatnonzero(world.available)
        live.report(alone.trace.readings_dbm[step])
        assert 0 <= live.best() < len(world.available)


def test_the_contract_covers_every_policy():
    assert {name for name, _ in CASES} >= set(POLICIES)


@pytest.fixture(scope="module")
def few_beams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    source = write_v4(folder / "few", random_scene())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return {
            beams: prepare(source, folder / f"{beams}.h5", beams=beams).path for beams in (1, 2, 12)
        }


@pytest.mark.parametrize("algo", STATIC)
def test_short_horizons_and_few_beams(algo, few_beams):
    for beams, horizon in [(12, 1), (12, 11), (12, 13), (2, 30), (1, 1), (1, 30)]:
        played = play_cache(few_beams[beams], algo, slice(None), horizon=horizon)
        assert np.isfinite(played.scores.totals).all()
        assert np.isfinite(played.scores.curves).all()
        assert (played.means["regret_db"].max() == 0) == (beams == 1)


@pytest.mark.parametrize(
    "algo", ["ucb", "random", "lse", "sweep", "hba", "osub", "sliding-ucb", "exp3"]
)
def test_an_untried_beam_is_not_recommended_over_negative_readings(algo):
    live, tried = LivePolicy(algo), set()
    for _ in range(5):
        tried.add(live.choose())
        live.report(-120.0)
        assert live.best() in tried


@pytest.mark.parametrize("reading", [np.nan, np.inf, -np.inf, 1e300])
def test_a_reading_that_is_not_finite_leaves_the_state_whole(reading):
    troubled, calm = LivePolicy("pr-greedy"), LivePolicy("pr-greedy")
    for step in range(20):
        beam = troubled.choose()
        with pytest.raises(BeamcliError, match="finite"):
            troubled.report(reading)
        assert troubled.choose() == beam == calm.choose()
        for live in (troubled, calm):
            live.report(-70 - abs(beam - 100) / 5 + step % 3)
    assert troubled.best() == calm.best()


def test_live_calls_out_of_order_are_refused():
    live = LivePolicy("ucb", horizon=1)
    with pytest.raises(BeamcliError, match="call choose first"):
        live.report(-70)
    with pytest.raises(BeamcliError, match="before the first reading"):
        live.best()
    live.choose()
    live.report(-70)
    with pytest.raises(BeamcliError, match="longer horizon"):
        live.choose()


def test_a_restarted_policy_begins_again(village):
    arms = play_cache(village, "sweep:period=30", horizon=90).trace.arms
    np.testing.assert_array_equal(arms, np.arange(90) % 30)


def test_a_window_holds_readings_however_many_steps_have_no_station(village):
    alone, after_others = (
        play_cache(village, "sliding-ucb:window=20", rows, **HANDOVER).trace.arms
        for rows in ([7], [3, 5, 7])
    )
    assert (alone[:20] < 0).any()
    np.testing.assert_array_equal(alone, after_others)


def test_a_restart_that_falls_on_a_step_without_a_station_is_made_up():
    live = LivePolicy("survey-ucb:width=0,period=5", stations=2)
    for _ in range(5):
        live.report([-60, -80][live.choose()])
    live.skip()
    tried = set()
    for _ in range(2):
        tried.add(live.choose())
        live.report([-60, -80][live.choose()])
    assert tried == {0, 1}
