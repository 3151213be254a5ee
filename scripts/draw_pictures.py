"""Draw the README's picture: the paper's experiment on the bundled city, with pr-bayes added.

python scripts/draw_pictures.py
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import beamcli

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "pictures" / "regret.png"

LABELS = {
    "bisection": "BISECTION",
    "imed-mb": "IMED-MB",
    "ucb": "UCB",
    "pr-etc:grid=paper": "PR-ETC",
    "lse": "LSE",
    "pr-greedy:grid=paper": "PR-Greedy",
    "pr-bayes": "pr-bayes (ours)",
}
STYLE = """
figure.figsize: 7, 3.6
font.family: sans-serif
font.size: 11
lines.linewidth: 1.6
lines.markersize: 5.5
savefig.dpi: 150
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("readme.mplstyle").write_text(STYLE)
        runs = beamcli.run(data=beamcli.prepare().path, algo=list(LABELS), repeats=1)
        figure = beamcli.write_report(runs, label=LABELS, style="readme.mplstyle").draw(
            "regret_over_time"
        )
    (axes,), (legend,) = figure.axes, figure.legends
    # The legend goes beside the curves, in the order in which they end.
    names = [text.get_text() for text in legend.get_texts()]
    figure.legend(legend.legend_handles[::-1], names[::-1], loc="outside right center")
    legend.remove()
    axes.set(xlabel="Readings", ylabel="Normalised regret (lower is better)", yscale="linear")
    axes.set_ylim(0, 1.2)
    figure.savefig(PICTURE)


if __name__ == "__main__":
    main()
