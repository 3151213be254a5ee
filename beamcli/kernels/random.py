"""Random streams that compiled code can seed, from a 64-bit key, and draw from.

A NumPy Generator per episode would cost more than the episode. These are SplitMix64 (Steele, Lea
and Flood 2014), with normals by the ziggurat method (Marsaglia and Tsang 2000).
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import aligned

# What a stream is for. Each purpose has a stream of its own in every episode.
NOISE, POLICY, WORLD, ROUTE, THERMAL, POSITION, ARRIVALS, IMPAIRMENT = range(8)

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_LAYERS = 256
_TAIL_START = 3.6541528853610088
_LAYER_AREA = 4.92867323399e-3


def _ziggurat_edges() -> np.ndarray:
    """Right edges of layers of equal area under exp(-x^2 / 2), from the base to the top."""
    edges = [_LAYER_AREA / math.exp(-(_TAIL_START**2) / 2), _TAIL_START]
    while len(edges) < _LAYERS:
        height = _LAYER_AREA / edges[-1] + math.exp(-(edges[-1] ** 2) / 2)
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@kernel
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def combine(key: np.uint64, number: int) -> np.uint64:
    """Hash a 64-bit key and a number into a new key. Either may be an array of uint64."""
    return _mix(_mix(key + _INCREMENT) ^ np.uint64(number))


@kernel
def _ziggurat_draw(word: np.uint64) -> tuple[np.uint64, float]:
    """From 64 random bits, a layer of the ziggurat and a point x that is uniform across it."""
    layer = word & np.uint64(_LAYERS - 1)
    return layer, (float(np.int64(word >> np.uint64(11))) * 2.0**-52 - 1) * _EDGES[layer]


class Stream(NamedTuple):
    """A sequence of random numbers, which depends only on the arguments of its last `restart`.

    Example: `turn.random.below(4)` is 0, 1, 2 or 3, each with the same probability.
    """

    state: np.ndarray

    @staticmethod
    def new() -> "Stream":
        return Stream(aligned(np.zeros(1), np.uint64))

    def restart(self, key: np.uint64, repeat: int, purpose: int) -> None:
        self.state[0] = combine(combine(key, repeat), purpose)

    def bits(self) -> np.uint64:
        self.state[0] += _INCREMENT
        return _mix(self.state[0])

    def uniform(self) -> float:
        """Draw a float uniformly from [0, 1)."""
        return float(np.int64(self.bits() >> np.uint64(11))) * 2.0**-53

    def below(self, limit: int) -> int:
        """Draw an integer uniformly from 0 to `limit` - 1."""
        return int(self.uniform() * limit)

    def normal(self) -> float:
        """Draw a Gaussian number with mean 0 and standard deviation 1."""
        while True:
            layer, value = _ziggurat_draw(self.bits())
            above = layer + np.uint64(1)
            if abs(value) < _EDGES[above]:
                return value
            if layer == 0:
                return math.copysign(self.normal_tail(), value)
            height = _HEIGHTS[layer] + self.uniform() * (_HEIGHTS[above] - _HEIGHTS[layer])
            if height < math.exp(-value * value / 2):
                return value

    @bulky_kernel
    def fill_normal(self, values: np.ndarray, deviation: float) -> None:
        """Set each of `values` to `deviation * normal()`, more quickly than a loop of calls."""
        state = self.state[0]
        for place in range(len(values)):
            layer, value = _ziggurat_draw(_mix(state + _INCREMENT))
            if abs(value) < _EDGES[layer + np.uint64(1)]:
                state += _INCREMENT
            else:
                self.state[0] = state
                value, state = self.normal(), self.state[0]
            values[place] = deviation * value
        self.state[0] = state

    def normal_tail(self) -> float:
        """Draw from the Gaussian's tail beyond 3.654, by Marsaglia's method."""
        while True:
            excess = -math.log(1 - self.uniform()) / _TAIL_START
            if -2 * math.log(1 - self.uniform()) > excess * excess:
                return _TAIL_START + excess

    def shuffled(self, order: np.ndarray) -> None:
        """Fill `order` with 0 .. len(order) - 1 in random order."""
        for place in range(len(order)):
            other = self.below(place + 1)
            order[place] = order[other]
            order[other] = place
