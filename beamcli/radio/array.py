"""An antenna array, and the directions of paths in the array's own frame.

A direction is the pair of cosines (u, v) = (sin zenith sin azimuth, cos zenith), along the
array's y and z axes.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_SHORTEST_ROW = 16


@dataclass(frozen=True)
class AntennaArray:
    """A uniform array in the y-z plane, such as `AntennaArray((8, 4))`.

    `shape` is (elements along y, along z). Element iy + shape[0] iz sits at (0, iy, iz).

    `element_gains` is each element's complex gain e, or None for an ideal array. It multiplies
    the steering vector. The simulator's array has the true gains. A policy's array has those of a
    calibration, if one was given.
    """

    shape: tuple[int, int] = (16, 1)
    spacing_wavelengths: float = 0.5
    rotation_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)
    field_of_view_deg: tuple[float, float] = (360.0, 180.0)
    element_gains: tuple[complex, ...] | None = None

    @property
    def elements(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def planar(self) -> bool:
        return self.shape[1] > 1

    def steering(self, directions: np.ndarray) -> np.ndarray:
        """The steering vectors (..., elements) of directions (..., 2).

        A direction is its cosines (u, v). The element in column iy and row iz, with complex gain g,
        has the entry g exp(j 2 pi d (iy u + iz v)), where d is the spacing in wavelengths.
        """
        step = np.exp(2j * np.pi * self.spacing_wavelengths * directions)
        steering = _powers(step[..., 0], self.shape[0])
        if self.planar:
            grid = _powers(step[..., 1], self.shape[1])[..., :, None] * steering[..., None, :]
            steering = grid.reshape(*directions.shape[:-1], self.elements)
        if self.element_gains is not None:
            steering *= self.element_gains
        return steering

    def steering_phases(self, directions: np.ndarray) -> np.ndarray:
        """Return the steering vectors with every magnitude set to 1, as phase shifters need.

        As weights, they undo each element's known phase error, but not its gain error.
        """
        steering = self.steering(directions)
        return steering if self.element_gains is None else np.exp(1j * np.angle(steering))

    def effective_weights(self, weights: np.ndarray) -> np.ndarray:
        """Return w conj(e), which forms on an ideal array the beams that w forms on this array."""
        return weights if self.element_gains is None else weights * np.conj(self.element_gains)

    def responses(self, weights: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return w^H a for each beam w and each direction's steering vector a.

        `weights` is (beams, elements), `directions` is (..., 2), and the result is (..., beams).
        """
        flat, shape = directions.reshape(-1, 2), (*directions.shape[:-1], len(weights))
        starts = np.flatnonzero(np.diff(flat[:, 1], prepend=np.nan))
        if not self.planar or len(starts) * _SHORTEST_ROW >= len(flat):
            return (self.steering(flat) @ weights.conj().T).reshape(shape)
        # Along a row of a grid v is constant, so the sum over z is taken once for the whole row.
        step = np.exp(2j * np.pi * self.spacing_wavelengths * flat)
        panels = self.effective_weights(weights).conj().reshape(len(weights), *self.shape[::-1])
        responses = np.empty((len(flat), len(weights)), complex)
        for start, end in pairwise([*starts, len(flat)]):
            lines = _powers(step[start, 1], self.shape[1]) @ panels
            responses[start:end] = _powers(step[start:end, 0], self.shape[0]) @ lines.T
        return responses.reshape(shape)

    def channels(self, amplitudes: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return each link's channel (links, elements), the sum of amplitude x steering vector.

        `amplitudes` is (links, paths), and `directions` is (links, paths, 2).
        """
        return np.einsum("lp,lpn->ln", amplitudes, self.steering(directions))

    def view(
        self, azimuth_deg: np.ndarray, zenith_deg: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return paths' directions (..., 2) in the array's frame, and a mask of those in view.

        The array is rotated by R = Rz Ry Rx, so a path's unit vector p becomes R^T p.
        """
        azimuth, zenith = np.radians(azimuth_deg, dtype=float), np.radians(zenith_deg, dtype=float)
        unit = [np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)]
        for axis in (2, 1, 0):
            if angle := np.radians(self.rotation_deg[axis]):
                first, second = unit[(axis + 1) % 3], unit[(axis + 2) % 3]
                unit[(axis + 1) % 3] = np.cos(angle) * first + np.sin(angle) * second
                unit[(axis + 2) % 3] = np.cos(angle) * second - np.sin(angle) * first
        x, y, z = unit
        # The slack keeps a path that lies exactly on the edge.
        half_width, half_height = np.radians(self.field_of_view_deg) / 2 + 1e-9
        seen = abs(np.arctan2(y, x)) <= half_width
        seen &= abs(np.arcsin(z.clip(-1, 1))) <= half_height
        return np.stack([y, z], axis=-1), seen


def _powers(base: np.ndarray, count: int) -> np.ndarray:
    """base^0 to base^(count - 1) on a new last axis. Products cost less than exponentials."""
    powers = np.ones((*base.shape, count), complex)
    powers[..., 1:] = base[..., None]
    return np.cumprod(powers, axis=-1, out=powers)
