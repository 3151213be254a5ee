"""What every registered policy must do."""

from pathlib import Path

import numpy as np
import pytest

from beamcli import LivePolicy, open_cache, prepare
from beamcli.policies.contract import Needs
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.simulator.tasks.catalogue import tasks_served
from tests.playing import LEARNED, play_cache, walk
from tests.scenario_files import random_scene, write_v4

HANDOVER = {
    "task": "handover",
    "horizon": 200,
    "speed_mps": 30,
    "blockage_db": 20,
    "sleep_share": 0.3,
    "sleep_ms": 100,
}


def setting_on_beams(name):
    """The simplest settings in which the policy plays on a line of beams, if there are any."""
    spec = parse_policy(name)
    tasks, needs = tasks_served(spec), spec.traits.needs
    if tasks == ["handover"] or needs & (Needs.PAIRS | Needs.BURSTS) or name in LEARNED:
        return None
    if name == "predictions":  # It needs a file, and has tests of its own.
        return None
    if Needs.MANY_USERS in needs:
        tasks = ["site"]
    placed = needs & (Needs.POSITION | Needs.CONTEXT | Needs.MANY_USERS)
    task = {"task": tasks[0], "horizon": 20 if tasks[0] == "probe" else 200}
    return task | ({"position_error_m": 0} if placed else {})


ON_BEAMS = {name: setting for name in POLICIES if (setting := setting_on_beams(name))}
CASES = [
    *ON_BEAMS.items(),
    ("two-stage:period=40", {"horizon": 200}),
    ("one-end-at-a-time", {"horizon": 200, "user_antennas": 2, "user_beams": 3}),
    *((name, HANDOVER) for name in POLICIES if "handover" in tasks_served(parse_policy(name))),
]


@pytest.mark.parametrize(
    ("algo", "task"), CASES, ids=[f"{name}-{task.get('task')}" for name, task in CASES]
)
@pytest.mark.slow
def test_contract(algo, task, village):
    """No index overruns, and arms are valid and repeatable. The live policy, which is given nothing
    but the readings, makes the same choices: so the one in the loop cannot have used the truth."""
    radio = {name: value for name, value in task.items() if name.startswith("user_")}
    task = {name: value for name, value in task.items() if name not in radio}
    if radio:
        village = prepare(write_v4(Path("pairs"), random_scene()), **radio).path
    alone = play_cache(village, algo, [7], checked=True, **task)
    others = play_cache(village, algo, [3, 5, 7], checked=True, **task)
    if others.job.task.lifelong:
        with others.job.runner(others.chunk) as player:
            player.play(0, 3)
            player.check_forgets(player.first_episode())
    else:
        np.testing.assert_array_equal(alone.trace.arms, others.trace.arms)

    if algo == "pr-probe":
        # Checked code rounds its sums differently, and a particle filter amplifies that. The live
        # policy is unchecked, so the run that it must equal is unchecked too.
        alone = play_cache(village, algo, [7], **task)
    with open_cache(village) as cache:
        user, station_m = cache.column("user")[7], cache.summary.station_positions_m[0]
    told = {name: task[name] for name in ("horizon", "position_error_m") if name in task}
    if task.get("task") == "handover":
        told["stations"] = 2
    live = LivePolicy(
        algo, station_position_m=station_m, probing=task.get("task") == "probe", **told, **radio
    )
    live.reset("BS1", user)
    world = alone.chunk.environment
    place = world.position_m if "position_error_m" in told else world.context
    for step, moment in enumerate(walk(alone)):
        if moment.best_dbm == -np.inf:
            live.skip()
            continue
        arm = live.choose(world.available, place if len(place) else None)
        assert arm == alone.trace.arms[step]
        live.report(alone.trace.readings_dbm[step])
        assert 0 <= live.best() < len(world.available)
        if live.finished():
            break


def test_the_contract_covers_every_compiled_policy():
    """test_peak_tracking.py checks the same of those that need bursts."""
    bursting = {name for name in POLICIES if Needs.BURSTS in parse_policy(name).traits.needs}
    assert set(POLICIES) - {name for name, _ in CASES} - bursting <= {*LEARNED, "predictions"}


@pytest.fixture(scope="module")
def few_beams(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    source = write_v4(folder / "few", random_scene())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return {
            beams: prepare(source, folder / f"{beams}.h5", beams=beams).path for beams in (1, 2, 12)
        }


@pytest.mark.parametrize("algo", ON_BEAMS)
@pytest.mark.slow
def test_short_horizons_few_beams_and_every_receiver(algo, few_beams):
    harsh = {"thermal_dbm": -70, "report_step_db": 2, "detect_dbm": -66}
    for beams, horizon in [(12, 1), (12, 11), (12, 13), (2, 30), (1, 1), (1, 30)]:
        settings = ON_BEAMS[algo] | {"horizon": horizon} | (harsh if horizon > 12 else {})
        played = play_cache(few_beams[beams], algo, slice(None), checked=True, **settings)
        assert np.isfinite(played.outcome.curves).all()
        assert np.isfinite(gaps_db := played.means["recommended_gap_db"]).all()
        assert beams > 1 or gaps_db.max() == 0


@pytest.mark.parametrize(
    "algo", ["ucb", "random", "lse", "sweep", "hba", "osub", "sliding-ucb", "exp3"]
)
def test_an_untried_beam_is_not_recommended_over_negative_readings(algo):
    live, tried = LivePolicy(algo), set()
    for _ in range(5):
        tried.add(live.choose())
        live.report(-120.0)
        assert live.best() in tried


@pytest.mark.slow
def test_a_restarted_policy_begins_again(village):
    arms = play_cache(village, "sweep:period=30", horizon=90).trace.arms
    np.testing.assert_array_equal(arms, np.arange(90) % 30)


@pytest.mark.slow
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
