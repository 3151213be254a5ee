"""The names of figures' and tables' files, such as munich_28ghz_static_T200_ranking."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from beamcli.declarations import shown
from beamcli.results.comparison import Comparison, varied_settings

_MOST_BYTES = 160
_PREFIXES = {"scenario": "", "task": "", "horizon": "T"}


def distinguishing_settings(comparisons: Sequence[Comparison]) -> dict[Comparison, dict[str, Any]]:
    """Map each comparison to its site, task, horizon and any settings that vary on that site."""
    siblings = defaultdict(list)
    for comparison in comparisons:
        siblings[comparison.site, comparison.task].append(comparison)
    found = {}
    for group in siblings.values():
        names = [*_PREFIXES, *varied_settings(group)]
        for comparison in group:
            own = comparison.coordinates
            found[comparison] = {name: own[name] for name in names if own[name] is not None}
            if comparison.is_outdated:
                found[comparison]["simulator"] = comparison.manifest.simulator_digest[:6]
    return found


class FileNames:
    """Gives out names that differ even on a file system that ignores letter case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def stem(self, settings: dict[str, Any], subject: str) -> str:
        """Name a file by its settings and its subject, adding a number if that name is taken."""
        words = [_PREFIXES.get(name, f"{name}_") + shown(value) for name, value in settings.items()]
        prefix = "_".join(map(_plain, words)).encode()[:_MOST_BYTES].decode(errors="ignore")
        wanted = f"{prefix}_{_plain(subject)}".lstrip("_-.")
        stem, number = wanted, 1
        while stem.lower() in self._taken:
            number += 1
            stem = f"{wanted}_{number}"
        self._taken.add(stem.lower())
        return stem


def _plain(word: str) -> str:
    return re.sub(r"[^\w.-]+", "_", word).strip("_")
