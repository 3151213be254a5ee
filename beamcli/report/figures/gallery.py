"""Which figures a report draws: the trends of its sweeps first, and then each comparison's."""

import base64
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


class Shown(NamedTuple):
    """A figure as the page embeds it."""

    name: str
    caption: str
    wide: bool
    png_base64: str


class Gallery:
    """`trends` are the figures of sweeps, `details` those of each subject, and `files` both."""

    def __init__(self, subjects: Sequence[Subject], all_figures: bool) -> None:
        self._pictures: dict[str, Picture] = {}
        self._comparisons = [subject.comparison for subject in subjects]
        sweeps = find_sweeps(subjects)
        skipped = [] if all_figures else _lesser_points(sweeps)
        trends = [stem for sweep in sweeps for stem in self._of_sweep(sweep)]
        details = [
            []
            if subject in skipped
            else self._add(pictures_of(subject), self._telling(subject.comparison))
            for subject in subjects
        ]
        self.files = {
            f"{FIGURES_FOLDER}/{stem}{suffix}": content
            for stem, own in zip(self._pictures, files_of([*self._pictures.values()]), strict=True)
            for suffix, content in own.items()
        }
        self.trends, self.details = self._shown(trends), [*map(self._shown, details)]

    def _of_sweep(self, sweep: Sweep) -> list[str]:
        held = self._telling(next(iter(sweep.subjects.values())).comparison)
        held.pop(sweep.setting, None)
        words = [
            value if name in ("scenario", "task") else f"{name} {shown(value)}"
            for name, value in held.items()
        ]
        return self._add(sweep_pictures(sweep, ", ".join(words)), held)

    def _telling(self, comparison: Comparison) -> dict[str, Any]:
        return telling_settings(comparison, self._comparisons)

    def _add(self, pictures: Iterable[Picture], settings: dict[str, Any]) -> list[str]:
        """Gives the stems of their files."""
        stems = []
        for picture in pictures:
            stems.append(file_stem(settings, picture.name, {*map(str.lower, self._pictures)}))
            self._pictures[stems[-1]] = picture
        return stems

    def _shown(self, stems: list[str]) -> list[Shown]:
        return [
            Shown(
                stem,
                self._pictures[stem].caption,
                self._pictures[stem].figure.get_figwidth() > 4,
                base64.b64encode(self.files[f"{FIGURES_FOLDER}/{stem}.png"]).decode(),
            )
            for stem in stems
        ]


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
