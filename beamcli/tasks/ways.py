"""The two ways in which users move: walks over a traced grid, and replays of measured passes."""

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.instances.cache import Cache
from beamcli.limits import MAX_HORIZON
from beamcli.settings.running import RunSettings
from beamcli.tasks.routes import Routes
from beamcli.tasks.streets import Streets

MOVING_SETTINGS = (
    *("speed_mps", "step_ms", "readings_per_sweep"),
    *("blockage_db", "block_rate_hz", "clear_rate_hz"),
)
NO_FADING = "Power is interpolated between points; fast fading is not modelled."


class Walks:
    """Each point in a large enough patch of the grid starts a route."""

    # A walker then covers 60 m, and so crosses several beams.
    natural_horizon = 2000

    def __init__(self, positions_m: np.ndarray, layers: np.ndarray, settings: RunSettings) -> None:
        settings.refuse(("readings_per_sweep",), "is for measured passes, and this cache has none")
        self._streets, self._settings = Streets.new(positions_m, layers), settings
        self.origins = self._streets.walkable

    def most_points(self, horizon: int) -> int:
        """A bound on the points of one origin's routes, over all repeats."""
        return self._streets.most_points(self._settings, horizon) * self._settings.repeats

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        """A route per origin and repeat, and the points that they visit."""
        return self._streets.routes(origins, keys, self._settings, horizon)


class Passes:
    """Each measured pass is replayed from its first sweep, and ends when it ends."""

    def __init__(self, passes: np.ndarray, layers: np.ndarray, settings: RunSettings) -> None:
        settings.refuse(("speed_mps",), "cannot change a measured pass: use --readings-per-sweep")
        _, firsts, self._passes, sweeps = np.unique(
            np.column_stack([layers, passes]), True, True, True, axis=0
        )
        self._settings, self._longest = settings, int(sweeps.max())
        self.origins = np.sort(firsts)
        self.natural_horizon = min(self._longest * settings.readings_per_sweep, MAX_HORIZON)

    def most_points(self, horizon: int) -> int:
        return self._longest * self._settings.repeats

    def routes(
        self, origins: np.ndarray, keys: np.ndarray, horizon: int
    ) -> tuple[Routes, np.ndarray]:
        pace, repeats = self._settings.readings_per_sweep, self._settings.repeats
        passes = [np.flatnonzero(self._passes == self._passes[origin]) for origin in origins]
        points = [sweeps for sweeps in passes for _ in range(repeats)]
        arrivals = [pace * np.arange(len(sweeps), dtype=float) for sweeps in points]
        return Routes.join(points, arrivals, [pace * len(sweeps) for sweeps in points], repeats)


def ways_through(
    cache: Cache, rows: np.ndarray, layers: np.ndarray, settings: RunSettings
) -> Walks | Passes:
    """The ways through the places of these rows. A way stays within one of the `layers`."""
    if cache.summary.measured:
        numbered = "pass_index" in cache
        passes = cache.column("pass_index")[rows] if numbered else np.zeros(len(rows))
        return Passes(passes, layers, settings)
    if "position_m" not in cache:
        raise BeamcliError(f"A user moves between positions, and {cache.path} has none.")
    return Walks(cache.column("position_m")[rows], layers, settings)
