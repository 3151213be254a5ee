"""The Gymnasium environments, against the episode loop."""

import copy
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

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
@pytest.mark.slow
def test_an_agent_that_replays_a_policy_gets_that_episodes_readings(village, task):
    settings = {"horizon": 30, "repeats": 3} | task
    environment = gymnasium.make(NAME, data=village, **settings)
    check_env(environment.unwrapped)

    trace = play_cache(village, "random", [7], **settings).trace
    with open_cache(village) as cache:
        environment.reset(options={"bs": "BS1", "user": cache.column("user")[7], "repeat": 2})
    observations, rewards, ends, _, infos = zip(*map(environment.step, trace.arms), strict=True)
    np.testing.assert_array_equal(np.array(observations)[:, 2], trace.readings_dbm.astype("f4"))
    np.testing.assert_array_equal(rewards, 0 if task["task"] == "probe" else trace.readings_dbm)
    np.testing.assert_array_equal([info["gap_db"] for info in infos], trace.gaps_db)
    np.testing.assert_array_equal(np.array(observations)[:, 1], trace.arms)
    if task["task"] == "probe":
        assert 0 < np.mean(observations, axis=0)[3] < 1
        best = int(open_cache(village).column("rewards_dbm")[7].argmax())
        assert copy.deepcopy(environment).step((best + 90) % 180)[1] == 0
        _, reward, ended, *_ = environment.step(best)
        assert reward == 1
        ends = (*ends[1:], ended)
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
        one.reset(seed=4 + slot)
        for action, (observations, *_) in zip(actions[:6, slot], steps, strict=False):
            np.testing.assert_array_equal(one.step(action)[0], observations[slot])
    with pytest.raises(BeamcliError, match="from 0 to 179"):
        many.step([0, 180, 0])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_seed_lists_masks_and_every_autoreset_mode_are_as_in_gymnasiums_own(village, mode):
    settings = {"data": village, "horizon": 3} | TASKS[0]
    ours = gymnasium.make_vec(NAME, 3, autoreset_mode=mode, **settings)
    theirs = SyncVectorEnv([lambda: gymnasium.make(NAME, **settings)] * 3, autoreset_mode=mode)

    def both(method, *arguments, **keywords):
        calls = (getattr(each, method) for each in (ours, theirs))
        (*mine, infos), (*wanted, wanted_infos) = (
            call(*arguments, **copy.deepcopy(keywords)) for call in calls
        )
        np.testing.assert_equal(mine, wanted)
        assert infos.keys() == wanted_infos.keys() or mode is AutoresetMode.NEXT_STEP
        for name in wanted_infos.keys() & {"gap_db", "_gap_db", "final_info"}:
            np.testing.assert_equal(infos[name], wanted_infos[name])
        if (final := wanted_infos.get("_final_obs")) is not None:
            np.testing.assert_array_equal(infos["_final_obs"], final)
            np.testing.assert_equal(
                [*infos["final_obs"][final]], [*wanted_infos["final_obs"][final]]
            )
        return mine

    both("reset", seed=[5, 2**70 + 9, 2])
    for step, actions in enumerate(np.random.default_rng(0).integers(180, size=(12, 3))):
        ended = both("step", actions)[2]
        if step == 1:
            both("reset", options={"reset_mask": np.array([False, True, False])})
        elif mode is AutoresetMode.DISABLED and ended.any():
            both("reset", options={"reset_mask": ended})


@pytest.mark.slow
def test_weights_as_actions_read_as_the_beams_that_they_are(village):
    settings = {"data": village, "task": "probe", "horizon": 2}
    numbered = gymnasium.make_vec(NAME, 2, **settings)
    steered = gymnasium.make_vec(NAME, 2, actions="weights", **settings)
    check_env(gymnasium.make(NAME, actions="weights", **settings).unwrapped)
    numbered.reset(seed=1)
    steered.reset(seed=1)
    for beams in ([20, 90], [100, 7], [60, 120]):
        weights = steered.problem.codebook.weights[beams]
        wanted, got = numbered.step(beams), steered.step(np.stack([weights.real, weights.imag], 1))
        np.testing.assert_array_equal(got[0][:, 2], wanted[0][:, 2])
        np.testing.assert_equal(got[1:], wanted[1:])


class Counting:
    def __init__(self, problem): ...

    def reset(self, random): ...

    def choose(self, turn):
        return 20 * turn.step

    def update(self, turn, arm, reading_dbm): ...

    def recommend(self):
        return 0


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("set_b", [{}, {"set_b": "even"}, {"set_b": "wide"}])
def test_a_round_is_observed_only_when_it_ends_and_as_a_run_reports_it(village, set_b):
    settings = {"task": "probe", "rounds": "4,3", "report_top": 2} | set_b
    trace = play_cache(village, Counting, [7], **settings).trace
    environment = gymnasium.make(NAME, data=village, repeats=1, **settings)
    with open_cache(village) as cache:
        observation, _ = environment.reset(options={"user": cache.column("user")[7]})
    for start, end in [(0, 4), (4, 7)]:
        for reading in range(int(observation[0]), end):
            assert reading == start or not observation[2::3].any()
            observation, reward, ended, *_ = environment.step(trace.arms[reading])
            assert (reward, ended) == (0, False)
        beams, readings_dbm, detected = observation[1:].reshape(4, 3)[: end - start].T
        np.testing.assert_array_equal(beams, trace.arms[start:end])
        np.testing.assert_array_equal(readings_dbm, trace.readings_dbm[start:end].astype("f4"))
        assert detected.sum() == 2
    assert environment.step(0)[2]


def test_the_guides_example_runs(village):
    shutil.copy(village, "city.h5")
    exec(examples("guides/gymnasium.md")[0], scope := {})
    assert scope["readings_dbm"].shape == (64,)
