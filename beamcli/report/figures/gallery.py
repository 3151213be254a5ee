"""Which figures a report draws: the trends of its sweeps first, and then each comparison's."""

import base64
import gc
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from beamcli.declarations import shown
from beamcli.report.drawing.picture import Picture, files_of
from beamcli.report.figures.file_names import file_stem, telling_settings
from beamcli.report.figures.kinds import pictures_of
from beamcli.report.figures.subject import Subject
from beamcli.report.figures.trends import Sweep, find_sweeps, sweep_pictures
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import experiment_of

FIGURES_FOLDER = "figures"

# A sweep of more points than this has the figures of only one of them drawn.
_MOST_POINTS_IN_FULL = 2
# Figures are drawn several at a time, and each takes megabytes until it is let go.
_MOST_WAITING = 24


class Shown(NamedTuple):
    """A figure as the page embeds it."""

    name: str
    caption: str
    wide: bool
    png_base64: str


class Gallery:
    """`trends` are the figures of sweeps, `details` those of each subject, and `files` both."""

    def __init__(self, subjects: Sequence[Subject], all_figures: bool) -> None:
        self.files: dict[str, bytes] = {}
        self.trends: list[Shown] = []
        self.details: list[list[Shown]] = [[] for _ in subjects]
        self._stems: set[str] = set()
        self._waiting: list[tuple[list[Shown], str, Picture]] = []
        self._comparisons = [subject.comparison for subject in subjects]
        sweeps = find_sweeps(subjects)
        skipped = [] if all_figures else _lesser_points(sweeps)
        for sweep in sweeps:
            self._add_sweep(sweep)
        for subject, section in zip(subjects, self.details, strict=True):
            if subject not in skipped:
                self._add(section, pictures_of(subject), self._telling(subject.comparison))
        self._draw_waiting()

    def _add_sweep(self, sweep: Sweep) -> None:
        held = self._telling(next(iter(sweep.subjects.values())).comparison)
        held.pop(sweep.setting, None)
        words = [
            value if name in ("scenario", "task") else f"{name} {shown(value)}"
            for name, value in held.items()
        ]
        self._add(self.trends, sweep_pictures(sweep, ", ".join(words)), held)

    def _telling(self, comparison: Comparison) -> dict[str, Any]:
        return telling_settings(comparison, self._comparisons)

    def _add(
        self, section: list[Shown], pictures: Iterable[Picture], settings: dict[str, Any]
    ) -> None:
        for picture in pictures:
            stem = file_stem(settings, picture.name, self._stems)
            self._stems.add(stem.lower())
            self._waiting.append((section, stem, picture))
            if len(self._waiting) == _MOST_WAITING:
                self._draw_waiting()
                gc.collect()  # Figures are cycles, and a command seldom collects by itself.

    def _draw_waiting(self) -> None:
        drawn = files_of([picture for _, _, picture in self._waiting])
        for (section, stem, picture), contents in zip(self._waiting, drawn, strict=True):
            self.files |= {f"{FIGURES_FOLDER}/{stem}{end}": each for end, each in contents.items()}
            png_base64 = base64.b64encode(contents[".png"]).decode()
            wide = picture.figure.get_figwidth() > 4
            section.append(Shown(stem, picture.caption, wide, png_base64))
        self._waiting.clear()


def _lesser_points(sweeps: Sequence[Sweep]) -> list[Subject]:
    """Of each large sweep on one site, all points but one."""
    families: dict[tuple, dict[Subject, None]] = defaultdict(dict)
    for sweep in (sweep for sweep in sweeps if sweep.setting != "scenario"):
        for subject in sweep.subjects.values():
            comparison = subject.comparison
            families[comparison.site, comparison.task][subject] = None
    lesser = []
    for family in families.values():
        if len(family) > _MOST_POINTS_IN_FULL:
            plainest = [each for each in family if _oddness(each) == min(map(_oddness, family))]
            lesser += [each for each in family if each is not plainest[len(plainest) // 2]]
    return lesser


def _oddness(subject: Subject) -> tuple[int, int]:
    """Least for the longest horizon, and then for the fewest changed settings."""
    manifest = subject.comparison.manifest
    return -manifest.horizon, len(experiment_of(manifest).keys() - {"horizon"})
