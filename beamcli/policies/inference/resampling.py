"""Systematic resampling (Kitagawa 1996): indices drawn at even quantiles of their weights."""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import total


@kernel
def systematic_sample(weights: np.ndarray, offset: float, sample: np.ndarray) -> None:
    """Fill the integer array `sample` with indices into `weights`, in ascending order.

    Index i appears len(sample) * weights[i] / sum(weights) times, rounded up or down. The weights
    need not sum to 1. `offset` is one number in [0, 1) that shifts all the quantiles.

    >>> sample = np.zeros(4, np.uint32)
    >>> systematic_sample(np.array([3.0, 0.0, 1.0]), 0.5, sample)
    >>> sample.tolist()
    [0, 0, 0, 2]
    """
    for place in range(len(sample)):
        sample[place] = 0
    # Each index marks where its copies start, and a running maximum fills the places between the
    # marks. This avoids a branch that the processor could not predict.
    scale, reached = len(sample) / np.float64(total(weights)), offset
    for index in range(len(weights)):
        if reached < len(sample):
            sample[np.uint32(np.int32(reached))] = index
        reached += scale * weights[index]
    latest = sample[0]
    for place in range(len(sample)):
        latest = max(latest, sample[place])
        sample[place] = latest
