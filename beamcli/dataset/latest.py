"""Which cache `run` takes when it is given none."""

from contextlib import suppress
from pathlib import Path

from beamcli.errors import BeamcliError
from beamcli.files import write_text

CACHE_FOLDER = Path("cache")

_POINTER = CACHE_FOLDER / "latest.txt"


def remember_latest(cache: Path) -> None:
    # With --out elsewhere, the working folder need not be writable.
    with suppress(BeamcliError):
        write_text(_POINTER, str(cache))


def has_latest() -> bool:
    return _POINTER.is_file()


def latest_cache() -> Path:
    """The cache most recently prepared from this folder."""
    if not has_latest():
        raise BeamcliError(
            "Nothing is prepared here: run `beamcli prepare`, or give --data FILE.h5."
        )
    return Path(_POINTER.read_text(encoding="utf-8"))
