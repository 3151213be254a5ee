"""Where a cache goes when `--out` is not given, and which cache `run` takes when given none."""

import re
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from beamcli.dataset.cache import open_cache
from beamcli.errors import BeamcliError
from beamcli.files import digest_of, write_text

if TYPE_CHECKING:
    from beamcli.dataset.sources import Source

_FOLDER = Path("cache")
_POINTER = _FOLDER / "latest.txt"


def remember_latest(cache: Path) -> None:
    """Make `cache` the one that commands in this folder take when they are given none."""
    # With --out elsewhere, the working folder need not be writable.
    with suppress(BeamcliError):
        write_text(_POINTER, str(cache))


def has_latest() -> bool:
    return _POINTER.is_file()


def latest_cache() -> Path:
    if not has_latest():
        raise BeamcliError(
            "Nothing is prepared here: run `beamcli prepare`, or give --data FILE.h5."
        )
    return Path(_POINTER.read_text(encoding="utf-8"))


def default_path(source: "Source") -> Path:
    """Return the cache's default path, `cache/<name>.h5`, and rename the source if need be.

    If that file holds a different source, the part of the location that differs is added to the
    name. So after `siteA/sweeps.npy`, the source `siteB/sweeps.npy` is called "sweeps (siteB)".
    """
    tag = f"-{source.settings.part}" if source.settings.part else ""
    while other := _other_origin(_path(source.name, tag), source):
        source.name += f" ({_difference(source.origin, other)})"
    return _path(source.name, tag)


def study_path(source: "Source") -> Path:
    """`cache/<name>-<digest>.h5`, where the digest is of the source's location and settings."""
    tag = digest_of([source.origin, source.settings.changed()])[:8]
    return _path(source.name, f"-{tag}")


def _path(name: str, tag: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", name.replace(")", ""))
    return _FOLDER / f"{stem}{tag}.h5"


def _other_origin(path: Path, source: "Source") -> str | None:
    """Return the source location of the cache at `path`, or None unless it is another source's."""
    if not (path.exists() and path.stat().st_size):
        return None
    with open_cache(path) as cache:
        held = cache.summary
    same = held.origin == source.origin or held.source_digest == source.contents.digest
    return None if same else held.origin


def _difference(origin: str, other: str) -> str:
    """Return the last component of the path `origin` that differs from the path `other`."""
    ours, theirs = (PurePath(text).parts[::-1] for text in (origin, other))
    return next((our for our, their in zip_longest(ours, theirs) if our and our != their), ours[-1])
