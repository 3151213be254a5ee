"""A stored run is known by its contents, and cannot be changed or lost unnoticed."""

import json
import os
import shlex
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from beamcli import BeamcliError, load_results, open_cache, prepare, write_report
from beamcli.cli.app import main
from beamcli.experiments.config import make_study
from beamcli.experiments.plan import RunPlan
from beamcli.results.comparison import compare
from beamcli.results.discovery import command_of, survey
from beamcli.results.link_table import compiled_rows, formatted_rows
from beamcli.results.store import Run
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.tasks.catalogue import TASKS, task_class
from tests.report.helpers import figure, numbers, summary, sweeps
from tests.user_policies import write_policy

pytestmark = pytest.mark.usefixtures("one_figure")


def states():
    return sorted(each.state for each in survey("results"))


def readings(seed):
    return np.random.default_rng(seed).uniform(-90, -60, (40, 8))


@pytest.mark.slow
def test_two_versions_of_a_policy_share_no_row_of_a_pool(play, cli):
    east, west = sweeps("east.npy", 1), sweeps("west.npy", 2)
    play(data=[east, west], algo=[write_policy(0, plain=True), "random"])
    play(data=east, algo=write_policy(1, plain=True))
    assert "mine.py:Mine has changed since some of its runs" in cli("report", "--pool").err
    assert summary().algo.tolist() == ["random"]
    assert load_results().algo.nunique() == 3
    assert "nothing is pooled" in cli.refusal("report", "--pool", "--algo", "Mine")

    play(data=west, algo="mine.py:Mine")
    assert "has changed" not in cli("report", "--pool").err
    assert sorted(summary().algo) == ["mine.py:Mine", "random"]


@pytest.mark.slow
def test_two_versions_share_no_line_whatever_their_label(play):
    play(algo=[write_policy(0, plain=True), "random"], horizon=[5, 10])
    play(algo=[write_policy(1, plain=True), "random"], horizon=15)
    write_report(label={"Mine": "Ours"})
    lines = numbers(figure("against_horizon")).groupby("series").horizon.agg(list)
    assert (lines["Ours (version 1 of 2)"], lines["Ours"]) == ([5, 10], [15])


def test_caches_of_arrays_are_known_by_their_files(play, cli):
    arrays = [prepare(readings(at), f"{at}.h5", name="lab", unit="dbm") for at in range(3)]
    play(data=arrays, algo="random")
    assert "Deleted 0 runs" in cli("runs", "--delete", "superseded").err
    assert len({each.site for each in compare(play(data=arrays, algo="random"))}) == 3
    play(data=prepare(readings(9), "0.h5", name="lab", unit="dbm"), algo="random")
    assert states().count("superseded") == 1


@pytest.mark.slow
def test_priors_that_both_exist_do_not_supersede_each_other(play):
    priors = [prepare(readings(at), f"{at}.h5", name="lab", unit="dbm").path for at in (1, 2)]
    play(data=sweeps("scored.npy"), algo=[f"pr-greedy:prior={path}" for path in priors])
    assert states() == ["finished"] * 2


@pytest.mark.slow
def test_two_priors_of_one_name_share_no_line(play):
    scored = sweeps("scored.npy")
    for seed, horizon in ((1, 10), (2, 20)):
        prior = sweeps(f"{seed}/prior.npy", seed, out=f"{seed}/prior.h5")
        play(data=scored, algo=f"pr-greedy:prior={prior}", horizon=horizon)
    assert load_results().algo.nunique() == 2


def test_equal_caches_are_one_site_whatever_their_names(play):
    (first,), (second,) = (play(data=sweeps(f"{name}.npy"), algo="random") for name in "ab")
    assert first.folder == second.folder
    (elsewhere,) = play(data=sweeps("c.npy"), algo="random", out="elsewhere")
    assert len(load_results([first, elsewhere])) == 40


def test_a_pool_refuses_links_that_it_would_count_twice_under_other_names(play):
    shutil.copy(sweeps("whole.npy").parent.parent / "whole.npy", "copy.npy")
    runs = play(data=["cache/whole.h5", prepare("copy.npy", unit="dbm", part="test")])
    with pytest.raises(BeamcliError, match="count twice"):
        compare(runs, pool=True)


def test_a_pool_joins_other_contents_whatever_their_names(play):
    namesakes = [sweeps(f"{at}/sweeps.npy", at, out=f"{at}.h5") for at in (1, 2)]
    seeds = [prepare("synthetic", f"s{at}.h5", channel_seed=at, links=40) for at in (1, 2)]
    for caches in (namesakes, seeds):
        (pool,) = compare(play(data=caches, algo="random"), pool=True)
        assert pool.summaries[0].counts.sum() == 80
        assert len(set(pool.site.split(" + "))) == 2


def test_a_pool_goes_by_what_files_of_weights_hold(play):
    weights = np.exp(2j * np.pi * np.random.default_rng(0).random((2, 8, 4)))
    caches = []
    for seed, (name, which) in enumerate([("a/w", 0), ("b/other", 0), ("c/w", 1)]):
        Path(name).parent.mkdir()
        np.save(name, weights[which])
        own = {"weights": f"{name}.npy", "antennas": 4, "channel_seed": seed, "links": 20}
        caches.append(prepare("synthetic", f"{seed}.h5", **own))
    pools = compare(play(data=caches, algo="random"), pool=True)
    assert sorted([Path(each.cache_path).stem for each in pool.manifests] for pool in pools) == [
        ["0", "1"],
        ["2"],
    ]


def test_sites_pool_though_each_has_its_own_threshold_of_detection(play):
    caches = []
    for seed in (1, 2):
        values = readings(seed) + seed
        values[:, :2] = np.nan
        caches.append(prepare(values, f"{seed}.h5", unit="dbm"))
    assert caches[0].summary.detect_dbm != caches[1].summary.detect_dbm
    play(data=caches, algo="random")
    report = write_report(pool=True)
    assert len(report.comparisons) == 1
    assert report.page.read_text().count("25% of the beams&#39; powers were not detected") == 2
    assert len(compare(play(data=caches[0], algo="random", detect_dbm=[-80, -70]))) == 2


_DECIBELS = st.sampled_from([0, 0.1, 2, 3.6, 1e-7, 1 / 3])
_SHARED = {
    "horizon": st.sampled_from([16, 50, 200]),
    "repeats": st.sampled_from([1, 10]),
    "seed": st.sampled_from([0, 2**62 + 1]),
    "limit": st.sampled_from([5, 10**6]),
    "checkpoint": st.lists(st.integers(8, 16), min_size=1, max_size=3),
    "trace": st.booleans(),
    "noise_db": _DECIBELS,
    "assumed_noise_db": _DECIBELS,
    "report_step_db": _DECIBELS,
    "noise_floor_dbm": st.just(-90),
    "thermal_dbm": st.sampled_from([-87, -60.5]),
    "detect_dbm": st.just(-100),
}
_LEVELS = [{}, {"snr_db": 0}, {"snr_db": -3.5}, {"transmit_dbm": 15}, {"transmit_dbm": 30}]
_OF_TASKS = {"blockage_db": 20, "speed_mps": 15, "ahead": 0, "burst": 4, "position_error_m": 0}


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    shared=st.fixed_dictionaries({}, optional=_SHARED),
    level=st.sampled_from(_LEVELS),
    task=st.sampled_from(list(TASKS)),
    algo=st.sampled_from(["random", "random:period=7", "sliding-ucb:window=30"]),
)
@pytest.mark.slow
def test_the_printed_command_gives_the_same_run(village, monkeypatch, shared, level, task, algo):
    def planned(study):
        with open_cache(village) as cache:
            (own,), (policy,) = study.experiments[0].settings, study.experiments[0].policies
            return RunPlan(Benchmark(cache, own), policy).run_in(Path("my results"))

    def stop(study, _):
        raise SystemExit(planned(study))

    own = {name: value for name, value in _OF_TASKS.items() if name in task_class(task).takes}
    try:
        first = planned(
            make_study(None, {"data": village, "algo": algo, "task": task} | shared | level | own)
        )
    except BeamcliError:
        assume(False)
    monkeypatch.setattr("beamcli.experiments.run.run_study", stop)
    with pytest.raises(SystemExit) as ending:
        main(shlex.split(command_of([first]))[1:])
    assert ending.value.code.manifest.settings == first.manifest.settings
    assert ending.value.code.digest == first.digest


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run["settings"].update(noise_db=1.0),
        lambda run: run["policy"].update(label="pr-bayes"),
        lambda run: run["data"].update(scenario="paris"),
        lambda run: run["metrics"].reverse(),
        lambda run: run.update(format_version=2, links=3),
        lambda run: run.pop("checksum"),
    ],
)
def test_an_edited_manifest_is_refused_until_it_is_deleted(play, cli, edit):
    (stored,) = play(algo="random")
    path = stored.folder / "run.json"
    contents = json.loads(path.read_text())
    path.write_text(json.dumps(contents, sort_keys=True))
    assert Run.open(stored.folder) == stored
    edit(contents)
    path.write_text(json.dumps(contents))
    assert f"{path} is damaged, has been edited" in cli.refusal("report")
    with pytest.raises(BeamcliError, match="has been edited"):
        play(algo="random")
    path.unlink()
    assert play(algo="random")[0].manifest.table_digest == stored.manifest.table_digest


def test_an_edited_table_is_marked_and_mended(play, cli):
    (stored,) = play(algo="random")
    table, regret = stored.table_path.read_text(), load_results().n_regret
    stored.table_path.write_text(table.replace("0.9", "0.1"))
    assert "damaged" in cli("runs").out
    assert load_results().n_regret.equals(regret)
    play(algo="random")
    assert stored.table_path.read_text() == table


def test_the_table_is_what_pandas_would_write(play):
    names = ['a,"b"\nnan%s', "=1"]
    cache = prepare(dict(zip(names, map(readings, (1, 2)), strict=True)), "c.h5", unit="dbm")
    (stored,) = play(data=cache, algo="random")
    table = pd.read_csv(stored.table_path)
    links = load_results()[table.columns].replace({"bs": {"=1": "'=1"}})
    assert stored.table_path.read_text() == links.to_csv(index=False, float_format="%.7g")


@pytest.mark.slow
def test_the_kernel_formats_a_long_table_as_python_does():
    random = np.random.default_rng(0)
    numbers = random.integers(2**32, size=(20_000, 8), dtype=np.uint32).view(np.float32)
    numbers[:, 1:5] = random.normal(size=(20_000, 4)) * 10.0 ** random.integers(-6, 9, (20_000, 4))
    numbers[:, 0], numbers[:, 5] = np.arange(20_000), random.integers(2**24, size=20_000) / 8
    numbers[:9, 1:] = np.c_[[0, -0.0, np.nan, 1, 0.0625, 9999999, 1e7, 0.99999996, 1e-4]]
    with np.errstate(invalid="ignore"):
        numbers = numbers.astype(float)
    assert compiled_rows(numbers).splitlines() == formatted_rows(numbers).splitlines()


def test_a_run_that_is_locked_is_spared_and_waited_for(play, cli):
    (stored,) = play(algo="random")
    stored.chunk_path(0).unlink()
    second = threading.Thread(target=lambda: play(algo="random"))
    with stored.locked():
        printed = cli("runs", "--delete", "unfinished")
        assert "running" in printed.out
        assert "Deleted 0 runs" in printed.err
        second.start()
        second.join(0.3)
        assert not stored.stored_chunks()
    second.join()
    assert states() == ["finished"]


def test_what_run_returns_serves_as_results(play):
    runs = play()
    play(horizon=10)
    assert set(load_results(runs).run) == {each.folder.name for each in runs}
    assert set(load_results(runs[0]).algo) == {"ucb"}
    assert len(write_report(runs).comparisons) == 1


def test_a_calibrated_run_is_ranked_beside_the_others_and_known_by_its_contents(play):
    data = prepare("synthetic", links=40, phase_error_deg=40)
    (plain,) = play(data=data, algo="random")
    told = replace(plain.manifest.settings, calibration="array.csv")

    def calibrated(digest, file="array.csv"):
        own = replace(told, calibration=file)
        return replace(plain.manifest, settings=own, calibration_digest=digest)

    assert calibrated("a").digest == calibrated("a", "copy.csv").digest != calibrated("b").digest
    with open_cache(data) as cache:
        (station,), (gains,) = cache.summary.stations, cache.element_gains
    for share in (0.9, 1):
        phases_deg = enumerate(share * np.angle(gains, deg=True))
        rows = [f"{station},{element},0,{phase_deg}" for element, phase_deg in phases_deg]
        Path("array.csv").write_text("\n".join(["station,element,gain_db,phase_deg", *rows]))
        play(data=data, algo="random", calibration="array.csv")
    assert states() == ["finished", "finished", "superseded"]
    assert len(write_report().comparisons) == 1
    rows = summary().set_index("label")
    assert rows.calibration.fillna("").to_dict() == {
        "random": "",
        "random (calibrated)": "array.csv",
    }


@pytest.mark.slow
def test_a_drawing_process_that_dies_gives_one_message(play, cli, monkeypatch):
    parent = os.getpid()

    def render(style, plots):
        if os.getpid() != parent:
            os._exit(1)
        return {}

    play(noise_db=[1, 2])
    monkeypatch.setattr("beamcli.cores.usable_cores", lambda: 2)
    monkeypatch.setattr("beamcli.report.drawing.rendering._MOST_CORES", 2)
    monkeypatch.setattr("beamcli.report.drawing.rendering._render_all", render)
    message = cli.refusal("report")
    assert message.startswith("Drawing: a process died")
    assert "chunks" not in message
    assert not Path("report").exists()
