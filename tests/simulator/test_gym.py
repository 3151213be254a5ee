"""The Gymnasium environments, against the episode loop."""

import copy
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from beamcli import BeamcliError, open_cache
from tests.playing import play_cache
from tests.user_policies import examples

NAME = "beamcli.gym:BeamAlignment-v0"
TASKS = [
    {"task": "static", "position_error_m": 3},
    {"task": "track", "speed_mps": 9, "blockage_db": 20, "block_rate_hz": 5},
    {"task": "probe", "thermal_dbm": -87, "detect_dbm": -80},
]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task["task"])
def test_an_agent_that_replays_a_policy_gets_that_episodes_readings(village, task):
    settings = {"horizon": 30, "repeats": 3} | task
    environment = gymnasium.make(NAME, data=village, **settings)
    check_env(environment.unwrapped)

    trace = play_cache(village, "random", [7], **settings).trace
    with open_cache(village) as cache:
        environment.reset(options={"bs": "BS1", "user": cache.column("user")[7], "repeat": 2})
    observations, readings_dbm, ends, _, infos = zip(
        *map(environment.step, trace.arms), strict=True
    )
    np.testing.assert_array_equal(readings_dbm, trace.readings_dbm)
    np.testing.assert_array_equal([info["gap_db"] for info in infos], trace.gaps_db)
    np.testing.assert_array_equal(np.array(observations)[:, 1], trace.arms)
    if task["task"] == "probe":
        assert 0 < np.mean(observations, axis=0)[3] < 1
        ends = (*ends[1:], environment.step(0)[2])
    assert ends == (False,) * 29 + (True,)
    with pytest.raises(BeamcliError, match="call reset"):
        environment.step(0)


@pytest.mark.parametrize("task", TASKS[:2], ids=lambda task: task["task"])
def test_the_vector_form_equals_single_ones_and_restarts(village, task):
    settings = {"data": village, "horizon": 6} | task
    many, one = gymnasium.make_vec(NAME, 3, **settings), gymnasium.make(NAME, **settings)
    many.reset(seed=4)
    twin = copy.deepcopy(many)
    actions = np.random.default_rng(0).integers(180, size=(9, 3))
    steps = [many.step(each) for each in actions]
    np.testing.assert_array_equal(
        [twin.step(each)[0] for each in actions], [each[0] for each in steps]
    )
    assert [int(each[0][0, 0]) for each in steps] == [1, 2, 3, 4, 5, 6, 0, 1, 2]
    assert [each[2].all() for each in steps] == [step == 5 for step in range(9)]
    for slot in range(3):
        one.reset(seed=None if slot else 4)
        for action, (observations, *_) in zip(actions[:6, slot], steps, strict=False):
            np.testing.assert_array_equal(one.step(action)[0], observations[slot])
    with pytest.raises(BeamcliError, match="from 0 to 179"):
        many.step([0, 180, 0])


def test_the_guides_example_runs(village):
    shutil.copy(village, "city.h5")
    exec(examples("guides/gymnasium.md")[0], scope := {})
    assert scope["readings_dbm"].shape == (64,)
