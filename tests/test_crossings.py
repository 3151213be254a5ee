"""Every policy, at seeded crossings of tasks, receivers, sources, calibrations, training sets,
rounds, wrappers, scores, impairments and live bursts. Also every optional method of a policy.

The kernels run as plain Python here, which checks every index and compiles nothing. So this is
also the quick test that runs every policy and every task.
"""

import re
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from beamcli import BeamcliError, LivePolicy, open_cache, prepare, run
from beamcli.experiments.replay import replay
from beamcli.policies import contract
from beamcli.policies.loading.extensions import ScoreSpec
from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.simulator.tasks.catalogue import TASKS, tasks_served
from tests.playing import LEARNED, play_cache
from tests.scenario_files import random_scene, write_v4
from tests.user_policies import DOCS, examples

# `predictions` needs a file for each cache, and tests/commands/test_supervised.py crosses it.
CROSSED = [name for name in POLICIES if name != "predictions"]
UNTRAINED = [name for name in CROSSED if name not in LEARNED]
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
    "probe": [
        *({"horizon": horizon} for horizon in (0, 1, 3, 14)),
        {"rounds": "4x1"},
        {"rounds": "4,3", "report_top": 2},
        {"rounds": "3,14,1"},
        {"rounds": "4,2", "set_b": "even"},
        {"rounds": "3,2", "set_b": "wide", "report_top": 1},
        {"set_b": "8,0,0"},
    ],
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


@pytest.fixture(autouse=True)
def _few_training_routes(monkeypatch):
    monkeypatch.setattr("beamcli.simulator.routes._MOST_REWARDS", 2**11)


def small(name):
    """The start of a spec that takes little time to train, and to run uncompiled."""
    least = {"panels": 1, "steps": 2, "hidden": 4} if name in {*LEARNED, "pr-probe"} else {}
    own = parse_policy(name).own_settings
    return f"{name}:" + "".join(f"{key}={value}," for key, value in least.items() if key in own)


def own_gap_db(episodes):
    return episodes.best_dbm - episodes.recommended_dbm


def extensions(pick, source):
    """Settings that add a calibration, an impairment and a score of the user's, or none."""
    elements = 4 if source == "pairs" else 8
    rows = "".join(
        f"{element},{(element % 3 - 1) / 5},{element % 2 * 4}\n" for element in range(elements)
    )
    Path("gains.csv").write_text(f"element,gain_db,phase_deg\n{rows}")
    Path("impairments.py").write_text(examples("guides/scores-and-impairments.md")[1])
    impairments = [None, None, "impairments.py:RicianFading", "impairments.py:Interference"]
    return {
        "calibration": pick([None, "gains.csv"]),
        "impairment": pick(impairments),
        "scores": pick([(), [ScoreSpec.parse(own_gap_db)]]),
    }


def seeded(*names):
    random = np.random.default_rng(zlib.crc32(repr(names).encode()))
    return random, lambda options: list(options)[random.integers(len(options))]


def play_crossings(name, task, sources, wanted, seed=0, links=2, **fixed):
    """Draw crossings until `wanted` of them have run and were not refused."""
    _, pick = seeded(name, task, seed)
    played_count, spec = 0, parse_policy(name)
    for _ in range(300):
        source = pick(sources)
        settings = {"task": task, **pick(RECEIVERS), **pick(OF_TASK.get(task, [{}]))}
        if task != "probe":
            settings |= {"horizon": pick([8, 9] if task == "predict" else [1, 3, 14])}
        settings |= pick([{}, {"position_error_m": 2}]) | {"trace": pick([False, True])}
        settings |= extensions(pick, source) | fixed
        algo = small(name)
        if "period" not in spec.own_settings:
            algo += f"period={pick([0, 0, 1, 5])},"
        if "prior" in spec.settings:
            algo += pick(["", f"prior={sources[source]}"])
        try:
            played = play_cache(sources[source], algo, slice(links), allow_overlap=True, **settings)
        except BeamcliError as error:
            refusal = str(error)
        else:
            refusal = ""
        assert "must return" not in refusal, (source, algo, settings)
        assert " returned " not in refusal, (source, algo, settings)
        assert ".py, line" not in refusal, (source, algo, settings)
        if not refusal:
            gaps_db = played.means["mean_gap_db" if task == "predict" else "recommended_gap_db"]
            assert np.isfinite(played.outcome.curves).all(), (source, algo, settings)
            assert (gaps_db > -1e-4).all(), (source, algo, settings)
            if (played_count := played_count + 1) == wanted:
                return
    pytest.fail(f"{name} lists the task {task}, and was nearly always refused: {refusal}")


SERVED = [(name, task) for name in UNTRAINED for task in tasks_served(parse_policy(name))]


TRAINED = [(name, task) for name in sorted(LEARNED) for task in tasks_served(parse_policy(name))]
WITH_OWN_BEAMS = ["pr-probe", "binary-search", "two-tier", "hiepm"]


def test_every_policy_and_task_is_crossed():
    assert {name for name, _ in SERVED} == set(UNTRAINED)
    assert {task for _, task in SERVED} == set(TASKS)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("name", "task"), SERVED)
def test_a_run_gives_results_or_a_clear_refusal(name, task, sources):
    if name.startswith("pr-"):  # Uncompiled, their steps are slow. The next tests give them more.
        short = {"probe": {}, "predict": {"horizon": 8, "burst": 1}}.get(task, {"horizon": 3})
        play_crossings(name, task, sources, wanted=1, links=2 if task == "site" else 1, **short)
    else:
        play_crossings(name, task, sources, wanted=3 if task == "probe" else 1)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(("name", "task"), TRAINED)
def test_so_does_a_run_of_a_trained_policy(name, task, sources):
    pytest.importorskip("torch")
    play_crossings(name, task, sources, wanted=2)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", WITH_OWN_BEAMS)
def test_a_calibration_leaves_wide_beams_loadable_in_runs_and_live(name, sources):
    play_crossings(name, "probe", {"faulty": sources["faulty"]}, 1, calibration="gains.csv")
    live = LivePolicy(small(name), horizon=8, calibration="gains.csv", **LINE)
    np.testing.assert_allclose(abs(live.probing_beams), 8**-0.5)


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


OPTIONAL_POLICY = """from typing import NamedTuple
import numpy as np
class Mine({base}):
    {constructor}
    def reset(self, random, count=None):
        {reset}
    def choose(self, turn): return {answer}
    def update(self, turn, arm, reading_dbm): pass
    def recommend(self): return {answer}
    def {method}(self, *arguments): raise RuntimeError("{method} was called")
"""
PLAIN = {
    "base": "",
    "constructor": "def __init__(self, problem): pass",
    "reset": "pass",
    "answer": 0,
}
KINDS = {
    "plain": PLAIN,
    "batched": PLAIN
    | {
        "constructor": "batched = True\n    def __init__(self, problem): pass",
        "reset": "self.beams = np.zeros(count, int)",
        "answer": "self.beams",
    },
    "compiled": PLAIN
    | {"base": "NamedTuple", "constructor": "n: int\n    build = staticmethod(lambda _: Mine(0))"},
}


def on_task(task, **settings):
    return lambda algo, data: play_cache(data, algo, slice(2), task=task, horizon=8, **settings)


def live_chance(algo, data):
    live = LivePolicy(algo)
    live.report({0: -70.0})
    live.chance_within_1db()


def inspected(algo, data):
    (stored,) = run(data=data, algo=algo, task="probe", horizon=2, repeats=1, workers=1)
    with open_cache(data) as cache:
        replay(stored, cache, 0, 0)


CALLED_BY = {
    "beam_scores": [on_task("probe"), on_task("predict", burst=1)],
    "finished": [on_task("probe")],
    "search_unfinished": [on_task("probe")],
    "probing_beams": [on_task("probe")],
    "see_position": [on_task("probe"), on_task("site"), live_chance],
    "next_user": [on_task("site")],
    "recommend_at": [on_task("predict", burst=1)],
    "chance_within_1db": [live_chance],
    "fitted_dbm": [inspected],
    "belief": [inspected],
}


def test_the_manual_names_every_optional_method_and_each_has_a_caller():
    table = (DOCS / "guides/own-policy.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"^\| `(\w+)\(", table, re.MULTILINE))
    optional = {name for name, value in vars(contract).items() if hasattr(value, "default_method")}
    assert documented == set(CALLED_BY) == optional - {"identify_episode"}


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", CALLED_BY)
def test_an_optional_method_is_called_where_the_manual_says(method, kind, sources):
    Path("mine.py").write_text(OPTIONAL_POLICY.format(method=method, **KINDS[kind]))
    for caller in CALLED_BY[method]:
        for algo in ("mine.py:Mine", "mine.py:Mine:period=5"):
            with pytest.raises(BeamcliError, match=f"{method} was called"):
                caller(algo, sources["matrix"] if caller is inspected else sources["line"])


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("kind", KINDS)
def test_a_users_policy_is_not_told_which_episode_it_is_in(kind, sources):
    Path("mine.py").write_text(OPTIONAL_POLICY.format(method="identify_episode", **KINDS[kind]))
    assert not on_task("probe")("mine.py:Mine", sources["line"]).trace.arms.any()
