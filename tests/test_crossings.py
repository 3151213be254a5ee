"""Every policy, at seeded crossings of tasks, receivers, sources, wrappers and live bursts.

The kernels run as plain Python here, which checks every index and compiles nothing. So this is
also the quick test that plays every policy and every task.
"""

import zlib
from contextlib import suppress

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy, open_cache, prepare
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.simulator.tasks.catalogue import TASKS, tasks_served
from tests.playing import LEARNED, play_cache
from tests.scenario_files import random_scene, write_v4

UNTRAINED = [name for name in POLICIES if name not in LEARNED]
LINE = {"antennas": 8, "beams": 12}
RADIOS = {
    "line": LINE,
    "planar": {"antennas": "4x2", "beams": "4x3", "codebook": "dft", "rotation": "BS1=30,0,10"},
    "pairs": {"antennas": 4, "beams": 4, "user_antennas": 2, "user_beams": 3},
    "coarse": LINE | {"phase_bits": 2, "bandwidth_mhz": 100},
    "faulty": LINE | {"phase_error_deg": 30, "gain_error_db": 2, "dead_elements": 1},
}
RECEIVERS = [
    {},
    {"noise_db": 0, "report_step_db": 2},
    {"thermal_dbm": -70, "report_step_db": 1, "detect_dbm": -66},
    {"snr_db": 0, "noise_db": 1},
    {"noise_floor_dbm": -70, "transmit_dbm": 10, "assumed_noise_db": 0},
]
MOVING = [{}, {"blockage_db": 20, "block_rate_hz": 20}]
OF_TASK = {
    "track": MOVING,
    "predict": [{"burst": 2, "ahead": 0}, {"burst": 3, "ahead": 2, **MOVING[1]}],
    "handover": [*MOVING, {"sleep_share": 0.5, "sleep_ms": 40, "switch_cost_db": 1}],
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        city = write_v4(folder / "city", random_scene(users=121))
        caches = {name: prepare(city, f"{name}.h5", **radio).path for name, radio in RADIOS.items()}
        with open_cache(caches["line"]) as cache:
            sweeps_dbm = cache.column("rewards_dbm")[:40].astype(float)
            np.save("weights.npy", cache.codebook.weights)
        np.save("sweeps.npy", np.where(sweeps_dbm < -85, -200, sweeps_dbm))
        measured = {"unit": "dbm", "undetected": -200}
        caches["sweeps"] = prepare("sweeps.npy", "sweeps.h5", **measured).path
        probed = {"weights": "weights.npy", "antennas": 8, "data_beams": 9} | measured
        caches["probed"] = prepare("sweeps.npy", "probed.h5", **probed).path
        np.save("channels.npy", np.random.default_rng(0).normal(size=(9, 16)).view(complex) / 1e5)
        caches["matrix"] = prepare("channels.npy", "matrix.h5", axes="users,antennas", **LINE).path
        return {name: path.resolve() for name, path in caches.items()}


def small(name):
    """The start of a spec. Uncompiled, every particle takes time."""
    return f"{name}:panels=1," if name == "pr-probe" else f"{name}:"


def seeded(*names):
    random = np.random.default_rng(zlib.crc32(repr(names).encode()))
    return random, lambda options: list(options)[random.integers(len(options))]


def play_crossings(name, task, sources, wanted, seed=0):
    """Draw crossings until `wanted` of them were played and not refused."""
    _, pick = seeded(name, task, seed)
    played_count, own = 0, parse_policy(name).own_settings
    for _ in range(200):
        source = pick(sources)
        settings = {"task": task, **pick(RECEIVERS), **pick(OF_TASK.get(task, [{}]))}
        settings |= {"horizon": pick([8, 9] if task == "predict" else [1, 3, 14])}
        settings |= pick([{}, {"position_error_m": 2}]) | {"trace": pick([False, True])}
        algo = name if "period" in own else f"{small(name)}period={pick([0, 0, 1, 5])}"
        try:
            played = play_cache(sources[source], algo, slice(2), **settings)
        except BeamcliError as error:
            refusal = str(error)
        else:
            refusal = ""
        assert "must return" not in refusal, (source, algo, settings)
        assert " returned " not in refusal, (source, algo, settings)
        if not refusal:
            gaps_db = played.means["mean_gap_db" if task == "predict" else "recommended_gap_db"]
            assert np.isfinite(played.outcome.curves).all(), (source, algo, settings)
            assert (gaps_db > -1e-4).all(), (source, algo, settings)
            if (played_count := played_count + 1) == wanted:
                return
    pytest.fail(f"{name} lists the task {task}, and was nearly always refused: {refusal}")


SERVED = [(name, task) for name in UNTRAINED for task in tasks_served(parse_policy(name))]


def test_every_policy_and_task_is_crossed():
    assert {name for name, _ in SERVED} == set(UNTRAINED)
    assert {task for _, task in SERVED} == set(TASKS)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("name", "task"), SERVED)
def test_a_run_gives_results_or_a_clear_refusal(name, task, sources):
    play_crossings(name, task, sources, wanted=1)


@pytest.mark.slow
@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("name", "task"), SERVED)
def test_so_do_more_runs(name, task, sources):
    play_crossings(name, task, sources, wanted=2, seed=1)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", UNTRAINED)
def test_live_use_in_any_order_gives_beams_or_a_clear_refusal(name):
    random, pick = seeded(name, "live")
    spec, readings = parse_policy(name), 0
    for _ in range(50):
        told = {"horizon": pick([None, 4, 30]), **pick([RADIOS["line"], RADIOS["pairs"]])}
        told |= pick([{}, {"thermal_dbm": -87, "detect_dbm": -80}, {"ahead": 2}])
        told |= pick([{}, {"position_error_m": 3, "station_position_m": (0, 0, 9)}])
        if tasks_served(spec) == ["handover"]:
            told = {"stations": 12, "horizon": 30}
        algo = name if "period" in spec.own_settings else f"{small(name)}period={pick([0, 4])}"
        with suppress(BeamcliError):
            readings += drive(LivePolicy(algo, **told), random, pick)
        if readings >= 20:
            return
    pytest.fail(f"{name} took only {readings} readings")


def drive(live, random, pick):
    position = (5, 9, 1) if live.problem.position_error_m else None
    live.new_user(position)

    def power():
        return pick([None, 65.0, *random.normal(-70, 8, 8).tolist()])

    def single():
        live.choose(random.random(12) < pick([1, 1, 0.6]))
        live.report(power(), under_dbm=-80)

    def burst():
        beams = live.candidates(pick([2, 8]))
        assert len(set(beams)) == len(beams)
        live.report({beam: power() for beam in beams}, -80, pick([None, 100.0 * live.step]))

    def unchosen():
        live.report({int(beam): power() for beam in random.integers(12, size=5)}, under_dbm=-80)

    readings = 0
    for _ in range(10):
        before, refusal = live.step, ""
        try:
            pick([single, single, burst, unchosen])()
            assert 0 <= live.best() < 12
        except BeamcliError as error:
            refusal = str(error)
        assert " returned " not in refusal
        readings += live.step - before
    return readings
