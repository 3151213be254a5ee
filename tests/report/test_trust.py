"""A report never misleads, and replaces only its own files."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from beamcli import inspect_link, load_results, prepare, write_report
from beamcli.declarations import declared
from beamcli.report import latex
from beamcli.results.tables import Table
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings
from tests.report.helpers import figure, numbers, rewrite, summary, sweeps
from tests.scenario_files import random_scene, write_v4

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_figure")]

FORMAT_1 = Path(__file__).parents[1] / "formats/v1"


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_runs_of_two_simulators_share_no_ranking_until_one_is_run_again(play, cli):
    shutil.copy(FORMAT_1 / "cache.h5", "cache.h5")
    shutil.copytree(FORMAT_1 / "run", "results/old")
    play(data="cache.h5", algo="random", horizon=[12, 20])
    printed = cli("report")
    assert "older simulator" in printed.out
    assert "Behind the best" not in printed.out
    assert set(numbers(figure("against_horizon")).series) == {"random"}
    assert load_results().simulator.nunique() == 2
    assert "older simulator" in cli("runs").out

    cli(*shlex.split(printed.err.partition("run again: beamcli ")[2].splitlines()[0]))
    printed = cli("report")
    assert "older simulator" not in printed.out + printed.err
    assert sorted(summary().query("horizon == 12").algo) == ["lse", "random"]


@pytest.mark.parametrize(
    ("correction", "mark"), [({"seed": 1}, "[earlier data "), ({"unit": "linear"}, "[unit dbm]")]
)
def test_runs_on_data_that_was_since_corrected_are_shown_apart(play, correction, mark):
    play(data=sweeps("sweeps.npy"))
    (fresh,) = play(data=sweeps("sweeps.npy", **correction), algo="ucb")
    for comparison in write_report().comparisons:
        is_fresh = [summary.run.folder for summary in comparison.summaries] == [fresh.folder]
        assert (mark in comparison.title) != is_fresh


def test_a_run_that_overlaps_its_training_set_is_marked_everywhere(play, village):
    play(algo=[f"pr-greedy:prior={village}", "random"], allow_overlap=True, noise_db=[1, 2])
    report = write_report(label={"pr-greedy": "Ours"})
    files = [report.page, Path("report/summary.csv"), *report.tables.values()]
    for path in [*files, *(png.with_suffix(".csv") for png in report.figures.values())]:
        text = path.read_text()
        assert text.count("Ours") == text.count("Ours (overlap)") > 0, path
    assert set(load_results().marks) == {"", "overlap"}


def test_two_sources_of_one_name_are_kept_and_told_apart(play):
    for seed, site in enumerate(("siteA", "siteB")):
        play(data=sweeps(f"{site}/sweeps.npy", seed, out=f"{site}.h5"))
    first, second = (each.title for each in write_report().comparisons)
    assert "siteA" in first
    assert "siteB" in second


@pytest.mark.parametrize(
    "name", ["summary.tex", "summary.csv", "index.html", "figures/village_static_T20_ranking.pdf"]
)
@pytest.mark.parametrize("after_a_report", [False, True], ids=["own", "edited"])
def test_a_users_file_is_never_replaced(play, cli, name, after_a_report):
    play()
    if after_a_report:
        write_report(out="paper")
    Path("paper/figures").mkdir(parents=True, exist_ok=True)
    Path("paper", name).write_text("mine")
    before = files_in("paper")
    assert f"{Path('paper', name)} was not written by a report" in cli.refusal(
        "report", "--out", "paper"
    )
    assert files_in("paper") == before


def test_a_report_removes_its_own_stale_figures_and_no_others(play):
    play()
    write_report()
    inspected = inspect_link("BS1", 0)[0].figure
    mine, edited = Path("report/figures/mine.png"), figure("ranking").with_suffix(".csv")
    for path in (mine, edited):
        path.write_text("mine")
    play(horizon=10, out="other")
    write_report("other")
    assert {path for path in Path("report/figures").iterdir() if "_T10_" not in path.name} == {
        mine,
        edited,
    }
    assert inspected.exists()


def test_every_setting_is_a_column_even_if_it_is_newer_than_a_run(play):
    source = write_v4(Path("town"), random_scene())
    caches = [prepare(source, f"{count}.h5", antennas=count).path for count in (8, 16)]
    older, *_ = play(data=caches, algo="pr-greedy:forget=0.9", noise_floor_dbm=[-90, -80])
    rewrite(
        older, lambda run: (run["data"]["settings"].pop("spacing"), run["settings"].pop("seed"))
    )
    write_report()
    rows = summary()
    for name in (*declared(PrepareSettings), *declared(RunSettings)):
        assert name in rows or f"{name}_setting" in rows
    assert sorted(zip(rows.antennas, rows.noise_floor_dbm, strict=True)) == [
        (8, -90),
        (8, -80),
        (16, -90),
        (16, -80),
    ]
    assert set(zip(rows.spacing, rows.seed, rows.algo_forget, strict=True)) == {(0.5, 0, 0.9)}
    assert numbers(figure("-90_n_regret_against_antennas")).antennas.tolist() == [8, 16]


def test_the_closing_table_gives_the_recommended_beams_misses(village, cli):
    out = cli("run", "--data", village, "--algo", "pr-etc", "--horizon", 20).out
    links = load_results()
    assert links.miss_rate.mean() > 2 * links.recommended_miss_rate.mean()
    assert f"{links.recommended_miss_rate.mean():.1%}" in out
    assert f"{links.miss_rate.mean():.1%}" not in out
    assert "Steps to" not in out


def test_inspect_says_when_its_replay_differs_from_the_stored_row(play, cli):
    (stored,) = play(algo="ucb")
    assert "differs" not in cli("inspect", "--bs", "BS1", "--user", 0).err
    table = pd.read_csv(stored.table_path)
    table.loc[0, "n_regret"] *= 1.01
    table.to_csv(stored.table_path, index=False)
    assert "differs from its stored row: n_regret" in cli("inspect", "--bs", "BS1", "--user", 0).err


def test_runs_marks_the_superseded_and_the_unfinished_and_deletes_only_those(play, cli):
    old, unfinished = play()
    (new,) = play(algo="ucb", checkpoint=5)
    unfinished.chunk_path(0).unlink()
    out = cli("runs").out
    lines = {
        each.folder: line
        for each in (old, new, unfinished)
        for line in out.splitlines()
        if each.folder.name in line
    }
    assert [line.split()[-1] for line in lines.values()] == ["superseded", "finished", "unfinished"]
    assert f" {pd.read_csv(new.table_path).n_regret.mean():.3f} " in lines[new.folder]
    assert "T = 20" in out
    cli("runs", "--delete", "finished", status=2)
    assert "Deleted 1 run " in cli("runs", "--delete", "superseded").err
    assert set(Path("results").iterdir()) == {new.folder, unfinished.folder}
    cli("runs", "--delete", "unfinished", "--delete", "superseded")
    assert set(Path("results").iterdir()) == {new.folder}


IN_A_FLOAT = r"\begin{table}\input{summary}\caption{Mine}\end{table}"
ODD_NAMES = ["_draft.py", "[v2]α.py", "*star", "北京", "Łódź ą ß", "a\\b~^<|>&%$#{}", "x\n\ny\x07"]  # noqa: RUF001


def test_no_name_is_markup_in_latex():
    table = Table(["Policy", "A"], [[name, "1"] for name in ODD_NAMES], title="a\nb")
    code = latex.table_float(table, "odd")
    for text in (r"\_draft.py & 1", r"{}[v2]\ensuremath{\alpha}.py & 1", "{}*star &", "{a b}"):
        assert text in code


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_summary_tex_compiles_alone_and_in_a_paper(play, engine):
    if not shutil.which(engine):
        pytest.skip(f"{engine} is not installed")
    specs = [f"pr-greedy:forget=0.{number}" for number, _ in enumerate(ODD_NAMES, 1)]
    play(data=sweeps("北京.npy"), algo="random")
    play(algo=specs)
    write_report(out=".", label=dict(zip(specs, ODD_NAMES, strict=True)))
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{summary}\end{document}"
    )
    Path("float.tex").write_text(
        Path("paper.tex").read_text().replace(r"\input{summary}", IN_A_FLOAT)
    )
    for name in ("summary", "paper", "float"):
        done = subprocess.run(
            [engine, "-halt-on-error", name], capture_output=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stdout.decode(errors="replace")
        assert Path(f"{name}.pdf").exists()
