"""A figure's file is named by what it shows."""

import re
from collections.abc import Container, Iterable
from itertools import count
from typing import Any

from beamcli.declarations import shown
from beamcli.results.comparison import Comparison

_MOST_BYTES = 160
_PREFIXES = {"scenario": "", "task": "", "horizon": "T"}


def telling_settings(comparison: Comparison, others: Iterable[Comparison]) -> dict[str, Any]:
    """Its site, task and horizon, and what tells it from others of its site and task."""
    own = comparison.coordinates
    kin = [
        other.coordinates
        for other in others
        if (other.site, other.task) == (comparison.site, comparison.task)
    ]
    differing = {
        name: value
        for name, value in own.items()
        if value is not None and any(other[name] != value for other in kin)
    }
    older = {"simulator": comparison.manifest.simulator_digest[:6]}
    always = {name: own[name] for name in _PREFIXES}
    return always | differing | (older if comparison.is_outdated else {})


def file_stem(settings: dict[str, Any], subject: str, taken: Container[str]) -> str:
    """As in munich_28ghz_static_T200_noise_db_1_ranking. `taken` holds stems in lower case,
    since some file systems take names that differ in case for one."""
    words = [_PREFIXES.get(name, f"{name}_") + shown(value) for name, value in settings.items()]
    prefix = "_".join(map(_plain, words)).encode()[:_MOST_BYTES].decode(errors="ignore")
    wanted = f"{prefix}_{_plain(subject)}".lstrip("_-.")
    stems = (wanted + f"_{number}" * (number > 1) for number in count(1))
    return next(stem for stem in stems if stem.lower() not in taken)


def _plain(word: str) -> str:
    return re.sub(r"[^\w.-]+", "_", word).strip("_")
