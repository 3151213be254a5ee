"""Figures that a reviewer accepts."""

import io
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import LogNorm
from matplotlib.image import imread

from beamcli import prepare, write_report
from beamcli.policies.registry import POLICIES
from beamcli.report.drawing.charts import Chart, Line, curves, points
from beamcli.report.drawing.colours import policy_styles
from beamcli.report.drawing.figure import Quantity
from beamcli.report.drawing.maps import Area, Raster, map_figures
from beamcli.report.drawing.rendering import Plot, drawing_helpers, render
from beamcli.report.drawing.style import figure_style
from tests.report.helpers import figure, legend, numbers
from tests.scenario_files import random_scene, write_v4

X, Y = Quantity("x", "X"), Quantity("y", "Y")


def chart(levels, x=(1, 2, 3)):
    lines = [Line(name, list(x), np.full(len(x), level)) for name, level in levels.items()]
    return Chart(X, Y, lines), policy_styles({name: name for name in levels})


def points_at(*values):
    return points(*chart({"a": 1}, x=values), {value: str(value) for value in values})


def plot(levels):
    return Plot("", "", partial(curves, *chart(levels)))


def test_a_built_in_policy_has_one_colour_in_every_report():
    together = policy_styles({name: name for name in POLICIES})
    for name in POLICIES:
        renamed = policy_styles({"A": "mine.py:A", "B": f"{name}:period=9", "Renamed": name})
        assert renamed["Renamed"]["color"] == together[name]["color"] != renamed["A"]["color"]


def test_policies_differ_without_their_colours():
    titles = {name: name for name in POLICIES} | {f"UCB {n}": f"ucb:scale={n}" for n in range(9)}
    looks = policy_styles(titles).values()
    assert len({(look["marker"], look["linestyle"]) for look in looks}) == len(titles)
    few = policy_styles(dict(list(titles.items())[-16:])).values()
    assert len({look["marker"] for look in few}) == 16


@pytest.mark.parametrize(
    ("levels", "scale"),
    [
        ({"a": 0.3, "b": 1.0}, "linear"),
        ({"a": 0.03, "b": 1.0}, "log"),
        ({"a": 0, "b": 0.1, "c": 9}, "symlog"),
    ],
)
def test_a_poor_policy_does_not_squash_the_rest(levels, scale):
    axes = curves(*chart(levels)).axes[0, 0]
    assert axes.get_yscale() == scale
    assert ("log scale" in axes.get_ylabel()) == (scale != "linear")
    low, high = axes.get_ylim()
    assert low <= min(levels.values()) <= max(levels.values()) < high


def test_a_poor_policy_does_not_squash_a_map():
    places_m, stations = np.indices((6, 6)).reshape(2, -1).T * 1.0, np.zeros(36, int)
    area, good = Area("BS1", stations == 0, []), np.linspace(0, 0.1, 36)
    for factor, is_log in ((2, False), (20, True)):
        values = {"good": good, "poor": factor * good}
        (draw,) = map_figures(Y, Raster.over(places_m, stations), [area], values)
        (image,) = draw().axes[0, 0].images
        assert isinstance(image.norm, LogNorm) == is_log
        assert image.to_rgba(image.get_array())[..., 3].all()


def test_only_numbers_are_joined_by_a_line():
    lines = points_at(1, 5, "none").axes[0, 0].lines
    assert sorted((len(line.get_xdata()), line.get_linestyle()) for line in lines) == [
        (1, "None"),
        (2, "-"),
    ]


def test_no_line_joins_two_cities(play, village, drawn, one_figure):
    town = prepare(write_v4(Path("town"), random_scene(seed=1))).path
    play(data=[village, town])
    write_report()
    png = figure("against_scenario")
    assert set(numbers(png).scenario) == {"town", "village"}
    assert {line.get_linestyle() for line in drawn(png).axes[0].lines} == {"None"}


def test_a_sweep_leads_with_its_trend_and_files_say_what_they_show(play, one_figure):
    matplotlib.rcParams["savefig.dpi"] = matplotlib.rcParamsDefault["savefig.dpi"]
    play(noise_db=[1, 3.6, 6])
    page = write_report().page.read_text()
    assert page.index("<img") < page.index("<table")
    assert sorted(path.stem for path in Path("report/figures").glob("*.pdf")) == [
        "village_static_T20_n_regret_against_noise_db",
        "village_static_T20_noise_db_3.6_ranking",
    ]
    assert imread(figure("against_noise_db")).shape[1] == 3.48 * 200
    write_report(all_figures=True)
    assert len(list(Path("report/figures").glob("*ranking.pdf"))) == 3


def test_settings_that_move_in_step_make_one_figure(play, drawn, one_figure):
    errors = [(0, 0), (20, 1), (40, 2)]
    play(
        data=[
            prepare("synthetic", f"{at}.h5", links=30, phase_error_deg=at, gain_error_db=gain_db)
            for at, gain_db in errors
        ]
    )
    write_report()
    png = figure("against_*")
    assert numbers(png).query("series == 'ucb'").phase_error_deg.tolist() == [0, 20, 40]
    (axes,) = drawn(png).axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["0 / 0", "20 / 1", "40 / 2"]
    assert axes.get_xlabel() == "Phase error (degrees) / Gain error (dB)"


def test_rates_are_on_linear_axes():
    wide, styles = chart({"a": 0.03, "b": 1.0})
    for rate in (
        Quantity("rate_bps_hz", "Rate", is_linear=True),
        Quantity("miss_rate", "Misses", True),
    ):
        assert curves(wide._replace(y=rate), styles).axes[0, 0].get_yscale() == "linear"


def test_a_pdf_embeds_a_truetype_font():
    (rendered,) = render([plot({"ucb": 1.0})], figure_style()).values()
    assert b"/FontFile2" in rendered.files[".pdf"]


@pytest.mark.parametrize(("values", "is_log"), [((1, 3, 6, 9), False), ((8, 16, 32, 64), True)])
def test_a_settings_axis_says_when_it_is_logarithmic(values, is_log):
    axes = points_at(*values).axes[0, 0]
    assert (axes.get_xscale() == "log") == ("log scale" in axes.get_xlabel()) == is_log


def test_a_style_sets_size_grid_legend_dashes_and_font():
    Path("mine.mplstyle").write_text(
        "figure.figsize: 3, 2\naxes.grid: False\nlegend.loc: upper left\n"
        "font.sans-serif: DejaVu Sans Mono\n"
        "axes.prop_cycle: cycler(color=['red', 'blue']) + cycler(linestyle=[':', '-.'])"
    )
    with figure_style([], ["mine.mplstyle"]).applied():
        axes = curves(*chart({"ucb": 1.0, "random": 2.0})).axes[0, 0]
        assert axes.xaxis.label.get_fontname() == "DejaVu Sans Mono"
        assert not axes.xaxis.get_gridlines()[0].get_visible()
    assert axes.figure.get_size_inches().tolist() == [3, 2]
    assert axes.get_legend()
    looks = {(line.get_color(), line.get_linestyle()) for line in axes.lines}
    assert looks == {("red", ":"), ("blue", "-.")}


def test_a_users_style_applies(play, cli, drawn, one_figure):
    play(noise_db=[1, 2])
    Path("mine.mplstyle").write_text("font.size: 9\naxes.prop_cycle: cycler(color=['red', 'blue'])")
    with matplotlib.rc_context({"font.family": "serif", "lines.linewidth": 2.5}):
        cli("report", "--style", "mine.mplstyle")
    drawing = drawn(figure("against_noise_db"))
    label = drawing.axes[0].xaxis.label
    assert (label.get_fontfamily(), label.get_fontsize()) == (["serif"], 9)
    assert {line.get_linewidth() for line in drawing.axes[0].lines} == {2.5}
    assert {line.get_color() for line in drawing.axes[0].lines} <= {"red", "blue"}
    assert matplotlib.rcParams["font.size"] == matplotlib.rcParamsDefault["font.size"]
    assert "ggplot" in cli.refusal("report", "--style", "absent")


@pytest.mark.parametrize(
    "names",
    [["GP-UCB", "PR-Bayes", "Zoom", "exhaustive sweep"], ["WWW", "MMMM", "OMWM", "WMWMW", "MMM"]],
)
def test_a_legend_stays_inside_its_figure(names):
    with matplotlib.rc_context({"savefig.dpi": 200}):
        (rendered,) = render([plot(dict.fromkeys(names, 1.0))], figure_style(names)).values()
    edges = imread(io.BytesIO(rendered.files[".png"]))[:, [0, 1, -2, -1]]
    assert (edges == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 2], ids=["forked", "started"])
def test_figures_drawn_in_other_processes_are_the_same_to_the_byte(monkeypatch, threads):
    plots, style = (
        [plot({"ucb": 1.0})._replace(name=name) for name in "ab"],
        figure_style([], ["ggplot"]),
    )
    here = render(plots, style)
    monkeypatch.setattr("beamcli.cores.usable_cores", lambda: 2)
    monkeypatch.setattr("threading.active_count", lambda: threads)
    monkeypatch.setattr("beamcli.report.drawing.rendering._MOST_CORES", 2)
    with drawing_helpers() as helpers:
        assert len(helpers) == 1
        assert render(plots, style, helpers) == here


@pytest.mark.filterwarnings("ignore:Glyph.*CJK")
def test_odd_names_are_in_the_legend_as_they_are():
    names = ["_draft.py:Mine", "[v2]α.py:Mine", r"$\bad$", "北京"]  # noqa: RUF001
    with figure_style(names).applied():
        picture = curves(*chart(dict.fromkeys(names, 1.0)))
        picture.figure.draw_without_rendering()
    *plain, chinese = legend(picture.figure)
    assert plain == [*names[:2], r"\$\bad\$"]
    assert chinese == "北京"
