"""A codebook, which gives each beam's response in any direction, and where the beams point."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.radio.array import AntennaArray

VALUES_PER_BATCH = 2**20

# A uniform array's half-power width is this share of its peak-to-null width, 1 / (N d).
_HALF_POWER_SHARE = 0.886
_FITTED_DEPTH_DB = 25.0


@dataclass(frozen=True, eq=False)
class Codebook:
    """A set of beams: complex `weights` on an array, or measured patterns without phase.

    weights: (beams, elements), each row of norm 1.
    pattern_angles_deg: (angles,), ascending, from the array's axis.
    pattern_gains_db: (angles, beams).
    aims: (beams, 2), the directions that the beams were designed for, if known.

    A direction is a pair of cosines (u, v) along y and z. The NumPy arrays are read-only, because
    all policies and threads share one codebook.
    """

    array: AntennaArray
    weights: np.ndarray | None = None
    pattern_angles_deg: np.ndarray | None = None
    pattern_gains_db: np.ndarray | None = None
    aims: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray):
                object.__setattr__(self, name, _read_only(values.view()))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle without the cached properties, and so that unpickled arrays are read-only too."""
        patterns = self.pattern_angles_deg, self.pattern_gains_db
        return Codebook, (self.array, self.weights, *patterns, self.aims)

    def turned(self, rotation_deg: tuple[float, float, float]) -> "Codebook":
        return replace(self, array=replace(self.array, rotation_deg=rotation_deg))

    def with_element_gains(self, gains: np.ndarray | None) -> "Codebook":
        """The same weights on an array whose elements have these complex gains (elements,)."""
        element_gains = None if gains is None else tuple(map(complex, gains))
        return replace(self, array=replace(self.array, element_gains=element_gains))

    def part(self, beams: slice) -> "Codebook":
        if self.weights is None:
            return replace(self, pattern_gains_db=self._patterns[1][:, beams])
        aims = None if self.aims is None else self.aims[beams]
        return replace(self, weights=self.weights[beams], aims=aims)

    @property
    def coherent(self) -> bool:
        """Whether the beams have weights, so that paths add as amplitudes and not in power."""
        return self.weights is not None

    @property
    def beams(self) -> int:
        return len(self.weights) if self.weights is not None else self._patterns[1].shape[1]

    @property
    def digest(self) -> str:
        """A hash of the nominal beams, whatever the array's rotation and element gains."""
        parts = [self.weights] if self.weights is not None else self._patterns
        # Rounding hides the last bits, which differ between machines; adding 0 drops signed zeros.
        values = b"".join((np.round(part, 6) + 0.0).tobytes() for part in parts)
        geometry = repr((self.array.shape, self.array.spacing_wavelengths)).encode()
        return hashlib.sha256(geometry + values).hexdigest()

    @property
    def _patterns(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.pattern_angles_deg is not None
        assert self.pattern_gains_db is not None
        return self.pattern_angles_deg, self.pattern_gains_db

    def responses(self, directions: np.ndarray) -> np.ndarray:
        """Return each beam's amplitude (..., beams) for a unit path in each direction (..., 2).

        With weights w, that is w^H a for the steering vector a. Measured patterns are interpolated
        in dB, and keep their first or last value outside the measured angles.
        """
        if self.weights is not None:
            return self.array.responses(self.weights, directions)
        angles_deg, gains_db = self._patterns
        angle_deg = np.degrees(np.arccos(directions[..., 0].clip(-1, 1)))
        place = np.interp(angle_deg, angles_deg, np.arange(len(angles_deg)))
        below = np.minimum(place.astype(int), len(angles_deg) - 2)
        share = (place - below)[..., None]
        return 10 ** (((1 - share) * gains_db[below] + share * gains_db[below + 1]) / 20)

    def power(self, amplitudes: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return each beam's linear power (links, beams), given the paths of each link.

        `amplitudes` (links, paths) are complex, and `directions` is (links, paths, 2).
        """
        if self.weights is None:
            return np.einsum("lp,lpb->lb", abs(amplitudes) ** 2, self.responses(directions) ** 2)
        return squared(self.array.channels(amplitudes, directions) @ self.weights.conj().T)

    def gains(self, directions: np.ndarray) -> np.ndarray:
        """Each beam's power gain in each of some directions (count, 2): float32 (count, beams)."""
        gains = np.empty((len(directions), self.beams), np.float32)
        for rows in batches(len(directions), max(self.beams, self.array.elements)):
            gains[rows] = squared(self.responses(directions[rows]))
        return gains

    def fit(self, sweeps_dbm: np.ndarray) -> np.ndarray:
        """Return a score from -1 to 1 for how well one path explains each row of `sweeps_dbm`.

        That is the highest correlation, over all directions, between the sweep and the beams' gains
        in that direction. Both are in dB, and are floored 25 dB under their peak.
        """
        gains = self.gains(self.direction_grid(0.5 if self.array.planar else 1))
        sweeps, fits = _standardised(sweeps_dbm), np.full(len(sweeps_dbm), -1.0)
        for rows in batches(len(gains), max(self.beams, len(sweeps))):
            patterns = _standardised(10 * np.log10(gains[rows] + 1e-30))
            fits = np.maximum(fits, (sweeps @ patterns.T).max(axis=1))
        return fits

    def direction_grid(self, density: float = 1.0) -> np.ndarray:
        """A grid of directions (count, 2), evenly spaced in angle, over all that the beams cover.

        A linear array of 16 elements gets 256 directions, at 180 (j + 0.5) / 256 degrees from its
        axis. The half step avoids exact nulls. The count grows with the aperture and `density`.
        """
        if self.weights is None:
            first_deg, last_deg = self._patterns[0][[0, -1]].clip(0, 180)
            return directions_at(_middles(first_deg, last_deg, 256 * density), np.array([90.0]))
        across, up = (
            np.array(self.array.shape) * max(1, 2 * self.array.spacing_wavelengths) * density
        )
        if self.array.planar:
            columns, rows = 8 * across, 8 * up
        else:
            columns, rows = max(16 * across, 256 * density), 1
        size = int(columns * rows) * max(self.weights.shape)
        check_limit("Values in a policy's table of directions by beams", size, MAX_TABLE_VALUES)
        return directions_at(_middles(0, 180, columns), _middles(0, 180, rows))

    @cached_property
    def directions(self) -> np.ndarray:
        """Each beam's direction (beams, 2): the one it was designed for, else that of its peak."""
        if self.aims is not None:
            return self.aims
        grid = self.direction_grid(1 if self.array.planar else 2)
        peaks, highest = np.zeros((self.beams, 2)), np.full(self.beams, -1.0)
        for rows in batches(len(grid), self.beams):
            gains = squared(self.responses(grid[rows]))
            higher = gains.max(axis=0) > highest
            peaks[higher] = grid[rows][gains.argmax(axis=0)[higher]]
            highest = np.maximum(highest, gains.max(axis=0))
        return _read_only(peaks)

    @cached_property
    def widths(self) -> np.ndarray:
        """Each beam's peak-to-null width along u and v, (beams, 2).

        A beam with a design direction has 1 / (N d), for N elements d wavelengths apart. For any
        other beam, the width is the half-power width of its pattern divided by 0.886.
        """
        steered = 1 / (np.array(self.array.shape) * self.array.spacing_wavelengths)
        widths = np.tile(steered, (self.beams, 1))
        if self.aims is not None:
            return _read_only(widths)
        for axis in range(1 + self.array.planar):
            cosines, gains = self._cuts(axis)
            for beam, peak in enumerate(self.directions[:, axis]):
                weak = gains[:, beam] < gains[:, beam].max() / 2
                lobe = _lobe_width(self._wrapped(cosines - peak), weak)
                widths[beam, axis] = lobe / _HALF_POWER_SHARE
        return _read_only(widths)

    def _cuts(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Cut each beam's pattern through its peak, along u (`axis` 0) or v (`axis` 1).

        The result is the sampled cosines, and the linear gains (cosines, beams) at them.
        """
        line = self
        if self.array.planar:
            # With the other cosine fixed at the peak, a planar array acts as a linear array.
            assert self.weights is not None
            spacing, shape = self.array.spacing_wavelengths, self.array.shape
            other = AntennaArray((shape[1 - axis], 1), spacing)
            steering = other.steering(self.directions[:, [1 - axis, axis]]).conj()
            panels = self.array.effective_weights(self.weights).reshape(self.beams, *shape[::-1])
            weights = np.einsum(("bzy,bz->by", "bzy,by->bz")[axis], panels, steering)
            line = Codebook(AntennaArray((shape[axis], 1), spacing), weights)
        grid = line.direction_grid(2)
        return grid[:, 0], line.gains(grid)

    @cached_property
    def separation(self) -> np.ndarray:
        """The distance (beams, beams) between beams' directions, over each pair's mean width."""
        separation = np.empty((self.beams, self.beams))
        for rows in batches(self.beams, 2 * self.beams):
            offsets = self._wrapped(self.directions[rows, None] - self.directions)
            offsets /= (self.widths[rows, None] + self.widths) / 2
            separation[rows] = np.sqrt(offsets[..., 0] ** 2 + offsets[..., 1] ** 2)
        return _read_only(separation)

    @property
    def in_line(self) -> bool:
        """Whether the array is linear and its beams are numbered in order of their direction."""
        if self.array.planar:
            return False
        steps = self._wrapped(np.diff(self.directions, axis=0))[:, 0] / self.widths[1:, 0]
        # Measured peaks jitter, and a measured sweep may start with a stray beam.
        backwards = min(np.mean(steps > 0.25), np.mean(steps < -0.25)) if len(steps) else 0.0
        return bool(backwards <= 0.1)

    def _wrapped(self, offsets: np.ndarray) -> np.ndarray:
        """Wrap differences of cosines into +-1 / (2 d), as steering vectors have period 1 / d."""
        if self.weights is None:
            return offsets
        period = 1 / self.array.spacing_wavelengths
        return (offsets + period / 2) % period - period / 2


def directions_at(axis_angles_deg: np.ndarray, zeniths_deg: np.ndarray) -> np.ndarray:
    """Return the cosines (u, v), as (count, 2), of every pair of a zenith and an angle.

    The angles are measured from the array's y axis, and vary fastest.
    """
    angle, zenith = np.meshgrid(np.radians(axis_angles_deg), np.radians(zeniths_deg))
    return np.column_stack([(np.sin(zenith) * np.cos(angle)).ravel(), np.cos(zenith).ravel()])


def batches(rows: int, values_per_row: int) -> Iterator[slice]:
    """Slices that divide `rows` rows into batches of about a million values, or of one row."""
    size = max(1, VALUES_PER_BATCH // max(1, values_per_row))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def squared(amplitudes: np.ndarray) -> np.ndarray:
    """|amplitudes|^2, without taking a root."""
    return amplitudes.real**2 + amplitudes.imag**2


def _standardised(rows_db: np.ndarray) -> np.ndarray:
    """Floor each row 25 dB under its peak, then shift it to mean 0 and scale it to norm 1."""
    floored_db = np.maximum(rows_db, rows_db.max(axis=1, keepdims=True) - _FITTED_DEPTH_DB)
    centred_db = floored_db - floored_db.mean(axis=1, keepdims=True)
    return centred_db / (np.linalg.norm(centred_db, axis=1, keepdims=True) + 1e-9)


def _read_only(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values


def _middles(first: float, last: float, count: float) -> np.ndarray:
    cells = max(1, round(count))
    return first + (last - first) * (np.arange(cells) + 0.5) / cells


def _lobe_width(offsets: np.ndarray, weak: np.ndarray) -> float:
    """Return a main lobe's width: twice the mean distance from the peak to its two edges.

    `offsets` are the samples' signed distances from the peak. On each side, the edge is where the
    mask `weak` first becomes true.
    """
    edges = []
    for side in (offsets, -offsets):
        if np.isfinite(first_weak := side[weak & (side > 0)].min(initial=np.inf)):
            edges.append((first_weak + side[side < first_weak].max(initial=0)) / 2)
    return 2 * float(np.mean(edges)) if edges else 2.0
