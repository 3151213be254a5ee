"""What every reader says about its source."""

from collections.abc import Iterator

import numpy as np

BLOCK_USERS = 8_192


class Contents:
    """The base of what a reader returns, which is a `Scenario`, `Channels` or `Sweeps`.

    format: the kind of source in words, such as "DeepMIMO v3".
    digest: a hash of the source's contents, whatever its files are called.
    stations: each station's position (3,) in metres, or None if unknown, by the station's name.
    users: the number of users, or of sweeps, for each station.
    understood: sentences that say how the source was read.
    origin_deg: for GPS positions, the latitude and longitude of the point x = y = 0.
    """

    name: str
    format: str
    digest: str
    stations: dict[str, np.ndarray | None]
    users: int
    understood: tuple[str, ...] = ()
    frequency_hz: float | None = None
    origin_deg: list[float] | None = None


def block_rows(users: int) -> Iterator[slice]:
    """Slices that divide `users` rows into blocks of `BLOCK_USERS`."""
    return (slice(start, min(start + BLOCK_USERS, users)) for start in range(0, users, BLOCK_USERS))
