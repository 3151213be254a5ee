"""Each figure's CSV holds what is drawn, and what is drawn is what the runs stored."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.patches import StepPatch

from beamcli import BeamcliError, inspect_link, load_results, prepare, write_report
from beamcli.report.figures.gallery import KINDS
from beamcli.results.layouts import LAYOUTS
from beamcli.simulator.tasks.catalogue import TASKS
from tests.report.helpers import figure, legend, numbers, summary
from tests.scenario_files import random_scene, write_v4
from tests.user_policies import write_policy

pytestmark = pytest.mark.slow

STUDIES = {
    "static": {"algo": ["pr-greedy", "random"], "horizon": 60},
    "probe": {
        "algo": ["binary-search", "random"],
        "snr_db": [0, 10, 20],
        "limit": 60,
        "horizon": 10,
    },
    "site": {"algo": "random", "horizon": 10},
    "track": {"algo": "pr-greedy", "speed_mps": 9, "blockage_db": 20, "limit": 40, "horizon": 200},
    "predict": {"algo": "hold", "limit": 20, "horizon": 20, "ahead": [0, 3]},
    "handover": {"algo": "strongest", "limit": 40},
}
KEYS = ["series", "policy", "bs", "score"]


def marks(axes):
    """Each line, bar, band, histogram and image, as the arrays of numbers that it shows."""
    rows = not axes.get_ylabel() and axes.yaxis_inverted()
    for line in axes.lines:
        x, y = (np.atleast_1d(each).astype(float) for each in line.get_data())
        if axes.get_aspect() == "auto":  # A map's only lines are its stations' stars.
            yield [x[:1]] if rows else [x, y]
    for collection in axes.collections:
        if isinstance(collection, LineCollection):
            ends = [bar[:, 0 if rows else 1] for bar in collection.get_segments()]
            yield list(np.transpose(ends))
        else:
            for outline in (path.vertices[:, 1] for path in collection.get_paths()):
                half = (len(outline) - 3) // 2
                yield [outline[1 : half + 1], outline[half + 2 : -1][::-1]]
    bars = [patch.get_data() for patch in axes.patches if isinstance(patch, StepPatch)]
    yield from ([bar.values, bar.edges[1:]] for bar in bars)
    for image in axes.images:
        cells = image.get_array()
        yield [(cells.T if axes.get_aspect() == "auto" else cells).compressed()]


def assert_csv_is_drawing(png, drawing):
    table = numbers(png)
    stored = {folder.name for folder in Path("results").iterdir()}
    assert set(table.pop("run")) <= stored
    keys = [key for key in KEYS if key in table] + ["step"] * ("links" in table)
    # A series may stand in two panels, with other columns in each.
    values = table.drop(columns=table.filter(regex="low|high"))
    table["filled"] = values.notna().dot(values.columns)
    blocks = [
        {
            name: column.dropna().to_numpy(float)
            for name, column in block.select_dtypes("number").items()
        }
        for _, block in table.groupby([*keys, "filled"], dropna=False)
    ]
    unseen = {(place, name) for place, block in enumerate(blocks) for name in block}

    def holding(block, array):
        return [
            name
            for name, column in block.items()
            if column.shape == array.shape and np.allclose(column, array, rtol=1e-5, atol=1e-6)
        ]

    for axes in (axes for axes in drawing.axes if axes.get_label() != "<colorbar>"):
        for mark in marks(axes):
            homes = [
                at for at, block in enumerate(blocks) if all(holding(block, each) for each in mark)
            ]
            assert homes, f"{png.name} draws {mark}, which its CSV lacks"
            unseen -= {
                (at, name) for at in homes for each in mark for name in holding(blocks[at], each)
            }
    places = {
        "x_m",
        "y_m",
        "start",
        "step",
        "probe",
        "beam",
        "station",
        "station_beam",
        "user_beam",
    }
    undrawn = {name for at, name in unseen if len(blocks[at][name])} - places
    assert not undrawn, f"The CSV of {png.name} holds {undrawn}, which is not drawn"


def test_every_task_is_studied_and_every_kind_is_declared():
    assert set(STUDIES) == set(TASKS)
    assert {kind for name in TASKS for kind in LAYOUTS[name].figures} == set(KINDS)


@pytest.mark.parametrize("task", STUDIES)
def test_each_figures_csv_holds_the_values_that_are_drawn(task, play, drawn):
    first, *_ = play(task=task, **STUDIES[task])
    write_report()
    link = pd.read_csv(first.table_path).iloc[7]
    inspections = inspect_link(link.bs, int(link.user), first.folder)
    assert not any(each.differences for each in inspections)
    pictures = list(Path("report").rglob("*.png"))
    assert len(pictures) >= len(LAYOUTS[task].figures) - 2
    for png in pictures:
        assert png.with_suffix(".pdf").exists()
        assert_csv_is_drawing(png, drawn(png))


def test_pairs_are_drawn_by_their_two_ends(play, drawn):
    cache = prepare(write_v4(Path("town"), random_scene()), beams=12, user_antennas=2).path
    (stored,) = play(data=cache, algo="random", limit=5)
    link = pd.read_csv(stored.table_path).iloc[0]
    (inspection,) = inspect_link(link.bs, int(link.user))
    assert_csv_is_drawing(inspection.figure, drawn(inspection.figure))
    table, replay = numbers(inspection.figure), inspection.replays["random"]
    truth = table[table.series == "True RSRP"]
    arms = (4 * truth.station_beam + truth.user_beam).astype(int)
    np.testing.assert_allclose(truth.reward_dbm, replay.rewards_dbm[0, arms], rtol=1e-5)
    read = table[table.series == "Read"]
    assert set(4 * read.station_beam + read.user_beam) == set(replay.trace.arms)


def shapes_of_probes(runs):
    """(probes, beams) in dB, as the first link's inspection draws them."""
    link = load_results(runs).iloc[0]
    (inspection,) = inspect_link(link.bs, int(link.user), runs)
    shapes = numbers(inspection.figure).query("series == 'Shape'")
    return shapes.pivot(index="probe", columns="beam", values="gain_db").to_numpy()


def test_computed_probes_are_drawn_where_they_point(play):
    weights = "self.weights = problem.codebook.weights"
    algo = write_policy(
        "[self.weights[60], 90, self.weights[120]][turn.step]", plain=True, build=weights
    )
    shapes_db = shapes_of_probes(play(task="probe", algo=algo, horizon=3, limit=1))
    assert shapes_db.argmax(axis=1).tolist() == [60, 90, 120]


def test_measured_probing_beams_are_drawn_where_they_point(play):
    # Eight orthogonal data beams, and then copies of two of them that only probe.
    weights = np.fft.fftshift(np.fft.fft(np.eye(8)), 0)[[*range(8), 5, 2]]
    np.save("weights.npy", weights)
    powers_dbm = np.random.default_rng(0).uniform(-90, -60, (20, 10))
    cache = prepare(powers_dbm, unit="dbm", data_beams=8, weights="weights.npy", antennas=8)
    algo = write_policy("[9, 3, 8][turn.step]", plain=True)
    shapes_db = shapes_of_probes(play(data=cache, task="probe", algo=algo, horizon=3, limit=1))
    assert shapes_db.argmax(axis=1).tolist() == [2, 3, 5]


def test_a_prediction_is_drawn_at_the_time_that_it_is_for(play):
    runs = play(task="predict", algo="hold", limit=1, ahead=3, burst=4, speed_mps=15)
    link = load_results(runs).iloc[0]
    (inspection,) = inspect_link(link.bs, int(link.user))
    table = numbers(inspection.figure)
    truth = table.query("series == 'True RSRP'").pivot(index="step", columns="beam").reward_dbm
    predicted = table.query("series.str.startswith('Predicted')")
    gaps_db = [
        truth.loc[at].max() - truth.loc[at, beam] for at, beam in predicted[["step", "beam"]].values
    ]
    np.testing.assert_allclose(gaps_db, table.query("series == 'Gap'").gap_db, atol=1e-3)
    assert (table.series == "Read").sum() == 4 * 20


def test_a_predictions_figure_has_the_mean_that_is_printed(play):
    runs = play(task="predict", algo="hold", limit=1, ahead=3, speed_mps=15, repeats=1)
    link = load_results(runs).iloc[0]
    (inspection,) = inspect_link(link.bs, int(link.user))
    running = numbers(inspection.figure).query("series == 'Mean gap so far'")
    assert running.gap_db.iloc[-1] == pytest.approx(link.mean_gap_db, rel=1e-4)
    drawing = inspection.draw()
    assert f"{link.mean_gap_db:.2f} dB" in drawing.axes[1].get_title("right")
    assert "Not scored" in legend(drawing)


def test_a_wrong_csv_is_caught(play, drawn, one_figure):
    play()
    write_report()
    png = figure("ranking")
    table = numbers(png)
    table.loc[0, "high"] *= 1.001
    table.to_csv(png.with_suffix(".csv"), index=False)
    with pytest.raises(AssertionError, match="its CSV lacks"):
        assert_csv_is_drawing(png, drawn(png))


def test_figures_agree_with_the_links_table_and_with_their_legends(play, drawn):
    play(algo=["pr-greedy", "random"], horizon=50)
    write_report()
    links, totals = load_results(), summary().set_index("algo")
    for algo, own in links.groupby("algo"):
        for name, score in (("regret_over_time", "n_regret"), ("cumulative_regret", "regret_db")):
            curve = numbers(figure(name)).query("series == @algo")
            assert curve[score].iloc[-1] == pytest.approx(own[score].mean(), rel=1e-4)
            drawing = drawn(figure(name))
            colour = legend(drawing)[algo].get_color()
            (line,) = (each for each in drawing.axes[0].lines if each.get_color() == colour)
            np.testing.assert_allclose(line.get_ydata(), curve[score], rtol=1e-5)
        band = numbers(figure("regret_over_time")).query("series == @algo").iloc[-1]
        assert band.n_regret_high == pytest.approx(totals.n_regret_high[algo], rel=1e-4)
        cdf = numbers(figure("n_regret_cdf")).query("series == @algo and share_of_links == 0.5")
        assert cdf.n_regret.item() == pytest.approx(own.n_regret.quantile(0.5, "lower"), rel=1e-4)
        gaps = numbers(figure("final_gap_db_cdf")).query("series == @algo")
        within = np.interp(3, gaps.final_gap_db, gaps.share_of_episodes)
        assert 1 - within == pytest.approx(own.miss_rate.mean(), abs=0.01)
        cells = numbers(figure("n_regret_map")).query("series == @algo")
        both = own.merge(cells, on=["bs", "x_m", "y_m"])
        assert len(both) == len(own)
        np.testing.assert_allclose(both.n_regret_x, both.n_regret_y, rtol=1e-5)


def test_the_best_beam_bounds_the_rate_and_the_sweep_is_a_line(play, one_figure):
    play(task="probe", algo="random", snr_db=[0, 20], horizon=[4, 8])
    write_report(score=["rate_bps_hz", "within_1db"])
    rates = numbers(figure("T8_rate_bps_hz_against_snr_db")).set_index(["series", "snr_db"])
    assert rates.rate_bps_hz["best beam"].tolist() == pytest.approx(np.log2([2, 101]), rel=1e-4)
    assert (rates.rate_bps_hz["random"] < rates.rate_bps_hz["best beam"]).all()
    hits = numbers(figure("snr_db_20_within_1db_against_horizon")).set_index("series").within_1db
    assert hits["exhaustive sweep"].nunique() == 1
    assert hits["exhaustive sweep"].min() > hits["random"].max()
    with pytest.raises(BeamcliError, match="Did you mean 'rate_bps_hz'"):
        write_report(score="rate")


def test_load_results_has_a_row_per_run_and_link_and_a_column_per_setting(play):
    source = write_v4(Path("town"), random_scene())
    caches = [prepare(source, f"{count}.h5", antennas=count).path for count in (8, 16)]
    runs = play(data=caches, algo=["pr-greedy:forget=0.9", "random"], noise_db=[1, 2])
    links = load_results("results")
    assert links.groupby(["antennas", "noise_db", "algo"]).run.nunique().tolist() == [1] * 8
    assert set(links.algo_forget.dropna()) == {0.9}
    for stored in runs:
        table, own = pd.read_csv(stored.table_path), links[links.run == stored.folder.name]
        pd.testing.assert_frame_equal(
            own[table.columns].reset_index(drop=True), table, check_dtype=False, atol=1e-3
        )
    assert (load_results("results", step=10).regret_db <= links.regret_db).all()
    with pytest.raises(BeamcliError, match="did not keep step 7"):
        load_results("results", step=7)
