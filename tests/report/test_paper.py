"""Tables and figures that go straight into a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from beamcli import BeamcliError, inspect_link, load_results, prepare, write_report
from beamcli.report import latex
from beamcli.results.layouts import LAYOUTS
from beamcli.results.tables import Table
from tests.report.helpers import figure, legend, numbers, summary, sweeps
from tests.user_policies import write_policy

pytestmark = pytest.mark.usefixtures("one_figure", "uncompiled")

PROBE_LAYOUT = LAYOUTS["probe"]
IMPAIRMENT = """
from typing import NamedTuple
class Loss(NamedTuple):
    loss_db: float
    @staticmethod
    def build(problem):
        return Loss({}.0)
    def reset(self, random):
        pass
    def apply(self, arm, step, power_dbm, random):
        return power_dbm - self.loss_db
"""
SMALL = {"limit": 12, "repeats": 1}


def rows_of(path):
    """The cells of a LaTeX table's body."""
    body = path.read_text().partition("\\midrule\n")[2].partition("\\bottomrule")[0]
    return [line.removesuffix(r" \\").split(" & ") for line in body.splitlines()]


def test_a_study_makes_one_table_with_the_best_in_bold(play):
    play(algo=["sweep", "random"], noise_db=[1, 3.6], **SMALL)
    report = write_report(score=["mean_gap_db", "final_gap_db"])
    rows = rows_of(report.tables["village_static_T20_against_noise_db"])
    assert ["Mean gap" in rows[0][0], "Last gap" in rows[3][0], len(rows)] == [True, True, 6]
    means = load_results().groupby(["noise_db", "algo"]).final_gap_db.mean()
    for name, *cells in rows[4:]:
        for cell, noise_db in zip(cells, (1, 3.6), strict=True):
            text = f"{means[noise_db, name]:.2f}"
            is_best = means[noise_db, name] == means[noise_db].min()
            assert cell == (rf"\textbf{{{text}}}" if is_best else text)
    points = numbers(figure("final_gap_db_against_noise_db")).merge(summary(), on="run")
    assert (points.noise_db_x == points.noise_db_y).all()
    assert points.series.tolist() == points.algo.tolist()
    assert len(points) == 4


def test_a_title_names_a_varied_setting_at_its_default(play):
    play(algo="random", report_step_db=[0, 1], **SMALL)
    titles = [comparison.title for comparison in write_report().comparisons]
    assert [title.rpartition(", ")[2] for title in titles] == [
        "report_step_db 0",
        "report_step_db 1",
    ]


def test_the_generalisation_table_has_training_sets_as_rows_and_test_sets_as_columns(play):
    priors = [sweeps(f"{name}.npy", seed, out=f"{name}.h5") for seed, name in enumerate("ab")]
    tests = [sweeps(f"{name}.npy", 5 + seed) for seed, name in enumerate("xy")]
    play(data=tests, algo=[f"pr-greedy:prior={prior}" for prior in priors], **SMALL)
    path = write_report().tables["static_T20_generalisation"]
    assert r"Training set & x & y \\" in path.read_text()
    means = load_results().groupby(["algo", "scenario"]).mean_gap_db.mean()
    for source, *cells in rows_of(path)[1:]:
        wanted = [f"{mean:.2f}" for mean in means[f"pr-greedy:prior={source}.h5"]]
        assert re.findall(r"\d+\.\d+", " ".join(cells)) == wanted


def test_a_cell_that_overlaps_its_training_set_is_marked_and_never_bold(play):
    x, y = (sweeps(f"{name}.npy", seed) for seed, name in enumerate("xy"))
    play(
        data=[x, y],
        algo=[f"pr-greedy:prior={x}", f"pr-greedy:prior={y}"],
        allow_overlap=True,
        **SMALL,
    )
    report = write_report()
    _, of_x, of_y = rows_of(report.tables["static_T20_generalisation"])
    for leaked, clean in ((of_x[1], of_x[2]), (of_y[2], of_y[1])):
        assert re.fullmatch(r"[\d.]+ \(overlap\)", leaked)
        assert re.fullmatch(r"\\textbf\{[\d.]+\}", clean)
    assert "no ranked run" not in report.page.read_text()


def test_two_impairments_of_one_name_are_told_apart(play):
    for loss_db, folder in enumerate("ab"):
        Path(folder).mkdir()
        Path(folder, "im.py").write_text(IMPAIRMENT.format(loss_db))
    play(algo="random", impairment=["a/im.py:Loss", "b/im.py:Loss"], **SMALL)
    write_report()
    assert summary().impairment.tolist() == ["im.py:Loss [a]", "im.py:Loss [b]"]


def test_a_search_that_does_not_fit_is_marked_and_not_joined(play):
    cache = prepare("synthetic", links=12, antennas=32, beams=64, codebook="dft").path
    play(data=cache, task="probe", algo=["two-tier", "subset"], horizon=[2, 3, 24, 32], repeats=1)
    report = write_report(score="within_1db")
    marked = "two-tier (does not fit)"
    assert summary().query("label == @marked").horizon.tolist() == [3, 2]
    assert report.comparisons[-1].summaries[-1].name == marked
    assert "needs more probes" in report.tables["synthetic_probe_against_horizon"].read_text()
    assert legend(report.draw("within_1db_against_horizon"))[marked].get_linestyle() == "None"


def test_runs_of_different_rounds_share_a_figure_of_time_with_the_sweep(play):
    play(task="probe", algo="subset", horizon=None, rounds=["8", "4,4", "6x1"], **SMALL)
    report = write_report()
    points = numbers(figure("within_1db_against_alignment_time_ms")).groupby("series")
    assert points.alignment_time_ms.agg(list).to_dict() == {
        "subset": pytest.approx([0.58, 1.08, 3.06]),
        "exhaustive sweep": pytest.approx([2.3]),
    }
    assert (summary().rounds_low == summary().rounds).all()
    assert "Alignment time (ms)" in report.page.read_text()
    assert "village_probe_against_rounds" in report.tables


def test_a_label_joins_one_model_for_each_horizon(play):
    for horizon in (4, 8):
        play(algo=f"random:period={horizon}", horizon=horizon, **SMALL)
    write_report(label="random:*=Model")
    assert numbers(figure("against_horizon")).series.tolist() == ["Model", "Model"]


@pytest.mark.parametrize("is_tex", [False, True])
def test_a_label_is_tex_only_if_asked(play, is_tex):
    play(algo=["random", "random:period=3", "sweep"], **SMALL)
    report = write_report(label={"random": r"$\epsilon_1$"}, tex_labels=is_tex)
    assert (r"$\epsilon_1$ (period=3)" in report.tables.popitem()[1].read_text()) == is_tex
    names = {tick.get_text() for tick in report.draw("ranking").axes[0].get_yticklabels()}
    assert (r"$\epsilon_1$" if is_tex else r"\$\epsilon_1\$") in names


def test_a_figure_can_be_changed_and_saved(play):
    play(algo=["sweep", "random"], **SMALL)
    report = write_report()
    drawing = report.draw("ranking")
    drawing.axes[0].set_xlabel("Mine")
    drawing.savefig("mine.pdf")
    assert b"/FontFile2" in Path("mine.pdf").read_bytes()
    with pytest.raises(BeamcliError, match="village_static_T20_ranking"):
        report.draw("rank")


def test_a_users_score_is_a_column_like_any_other(play):
    Path("scores.py").write_text(
        "def near(episodes):\n    return episodes.best_dbm - episodes.recommended_dbm <= 1\n"
        "def level(episodes):\n    return episodes.recommended_dbm\n"
        "def zero_db(episodes):\n    return 0 * episodes.best_dbm\n"
    )
    own = ["scores.py:near", "scores.py:level", "scores.py:zero_db"]
    play(task="probe", algo=["subset", "random"], score=own, horizon=[4, 8], limit=40)
    report = write_report(rank_by="level")
    rows = summary()
    for end in ("", "_low", "_high"):
        pd.testing.assert_series_equal(
            rows[f"near{end}"], rows[f"within_1db{end}"], check_names=False
        )
    assert not rows.zero_db_high.any()
    assert "Within 1 dB" in report.rankings[0].headers
    assert set(rows.ranked_by) == {"level"}
    assert rows.groupby("horizon")["level"].is_monotonic_decreasing.all()
    for name in ("near_against_horizon", "level_against_horizon", "T8_level_cdf", "T8_near_cdf"):
        assert any(known.endswith(name) for known in report.figures)


@pytest.mark.filterwarnings("error::UserWarning")
def test_no_probes_can_be_reported_and_inspected(play, monkeypatch):
    monkeypatch.setitem(LAYOUTS, "probe", PROBE_LAYOUT)
    algo = write_policy("0", plain=True)
    play(task="probe", algo=algo, horizon=0, position_error_m=1, **SMALL)
    assert "no readings" in write_report().page.read_text()
    link = load_results().iloc[0]
    assert inspect_link(link.bs, int(link.user))[0].figure.exists()


def test_a_large_report_links_to_the_figures_that_its_page_has_no_room_for(play, monkeypatch):
    monkeypatch.setattr("beamcli.report.assembly._MOST_EMBEDDED_BYTES", 0)
    play(algo=["sweep", "random"], **SMALL)
    (source,) = re.findall(r'src="([^"]*)', write_report().page.read_text())
    assert Path("report", source).is_file()


@pytest.mark.slow
def test_tables_and_figures_fit_ieeetran(play):
    if not shutil.which("kpsewhich") or subprocess.call(["kpsewhich", "IEEEtran.cls"]):
        pytest.skip("IEEEtran is not installed")
    names = ["ucb", "W" * 70, "MMMM " * 9, "my_policy.py:Network:model=big_model.pt,depth=12"]
    floats = [
        latex.table_float(
            Table(
                ["Policy", *["Recommended gap (dB)"] * columns],
                [[name, *[cell] * columns]],
                bold={(0, at) for at in range(99)},
                over="Thermal noise (dBm)",
            ),
            f"{number}-{columns}-{len(cell)}",
        )
        for number, name in enumerate(names)
        for cell in ("88.8%", "-0.888 [-0.888, 0.888]")
        for columns in range(1, 14)
    ]
    assert {code.split("}")[0] for code in floats} == {r"\begin{table", r"\begin{table*"}
    play(algo=["sweep", "random"], **SMALL)
    picture = write_report().figures.popitem()[1].with_suffix(".pdf").as_posix()
    Path("many.tex").write_text(latex.document(floats))
    Path("paper.tex").write_text(
        r"\documentclass{IEEEtran}\usepackage{booktabs,graphicx}\begin{document}\noindent"
        rf"\includegraphics{{{picture}}}\input{{report/summary}}\input{{many}}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout
