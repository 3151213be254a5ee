"""Where a cache goes when `--out` is not given."""

import re
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path, PurePath

from beamcli.dataset.cache import open_cache
from beamcli.dataset.latest import CACHE_FOLDER
from beamcli.dataset.sources import Source
from beamcli.files import digest_of


def default_home(source: Source) -> tuple[Source, Path]:
    """`cache/<name>.h5`, and the source under that name.

    If another source of the same name has that file, the name gains what tells the two apart:
    after `siteA/sweeps.npy`, the file `siteB/sweeps.npy` is called "sweeps (siteB)".
    """
    part = source.settings.part
    while True:
        path = _path(source.name, f"-{part}" if part else "")
        other = _other_origin(path, source)
        if other is None:
            return source, path
        source = replace(source, name=f"{source.name} ({_difference(source.origin, other)})")


def study_path(source: Source) -> Path:
    """A name with a digest, so that all the caches of a study coexist."""
    tag = digest_of([source.origin, source.digest, source.settings.changed()])[:8]
    return _path(source.name, f"-{tag}")


def _path(name: str, tag: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", name.replace(")", ""))
    return CACHE_FOLDER / f"{stem}{tag}.h5"


def _other_origin(path: Path, source: Source) -> str | None:
    """The origin of the cache at `path`, unless its source is this one or a copy of it."""
    if not (path.exists() and path.stat().st_size):
        return None
    with open_cache(path) as cache:
        held = cache.summary
    same = held.origin == source.origin or held.source_digest == source.digest
    return None if same else held.origin


def _difference(origin: str, other: str) -> str:
    """The last part of `origin` that is not the same in `other`."""
    ours, theirs = (PurePath(each).parts[::-1] for each in (origin, other))
    return next((our for our, their in zip_longest(ours, theirs) if our and our != their), ours[-1])
