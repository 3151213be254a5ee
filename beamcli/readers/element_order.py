"""The two ways to number the elements of a planar array: along its rows, or down its columns."""

import numpy as np

from beamcli.errors import BeamcliError

_ORDER_SAMPLES = 100
# Numbering by columns must raise the best beam's mean share of the power by at least this much.
_CLEARER_FOCUS = 0.03


def element_numbers(shape: tuple[int, int], order: str | None) -> np.ndarray:
    """Return the number that each element has in the numbering `order`, listed in beamcli's order.

    `shape` is (elements across, elements up). beamcli numbers along each row, from the bottom row
    up. The order "columns" numbers down each column from the top, so `element_numbers((2, 2),
    "columns")` is [1, 3, 0, 2].
    """
    across, up = shape
    numbers = np.arange(across * up)
    return numbers.reshape(across, up).T[::-1].ravel() if order == "columns" else numbers


def check_element_order(vectors: np.ndarray, shape: tuple[int, int], label: object) -> None:
    """Refuse channels or weights (count, elements) that seem to be numbered down the columns.

    A vector's focus is the share of its power that the best steered beam collects. On a square
    array the other order is a rotation by 90 degrees, which keeps the focus. Such an array is
    refused if its best beams spread far more up and down than from side to side.
    """
    across, up = shape
    if min(shape) == 1:
        return
    vectors = vectors[:: 1 + len(vectors) // _ORDER_SAMPLES]

    def peak(vector: np.ndarray) -> tuple[float, ...]:
        """Return the focus, and the best beam's phase step per row and per column, in cycles."""
        panel = (vector / np.linalg.norm(vector)).reshape(up, across)
        gains = abs(np.fft.fft2(panel, (8 * up, 8 * across))) ** 2 / len(vector)
        return gains.max(), *np.divide(np.unravel_index(gains.argmax(), gains.shape), gains.shape)

    ours = np.array([peak(vector) for vector in vectors])
    theirs = np.array([peak(vector) for vector in vectors[:, element_numbers(shape, "columns")]])
    gain = theirs[:, 0] - ours[:, 0]
    sharper = gain.mean() > max(_CLEARER_FOCUS, 3 * gain.std() / np.sqrt(len(gain)))
    spread_up, spread_across = 1 - abs(np.exp(2j * np.pi * ours[:, 1:]).mean(axis=0))
    if sharper or (across == up and len(gain) >= 8 and spread_up > 2 * spread_across + 0.1):
        raise BeamcliError(
            f"{label} fits an array of {across}x{up} clearly better if its elements are numbered "
            "down each column, as Sionna and MATLAB do. Give --element-order columns, or "
            "--element-order rows if they do run along the rows."
        )
