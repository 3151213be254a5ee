"""Checks what an uncompiled policy returns: arms, scores, and the weights of its own beams."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamcli.policies.contract import Can, Problem
from beamcli.radio.designs import quantised_weights

# Inside the loop, this arm stands for the weights that `choose` has just returned.
COMPUTED_PROBE = 2**30

_TOLERANCE = 1e-3


class BadReturnError(Exception):
    """A policy returned a wrong value. The arguments are the method's name and what was wanted."""


def as_array(value: Any) -> np.ndarray:
    """`value` as a NumPy array. A PyTorch tensor may be on any device, and may need a gradient."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    if value.is_floating_point() and value.itemsize < 4:
        value = value.float()  # NumPy has no bfloat16.
    return value.numpy(force=True)


def are_weights(choice: Any) -> bool:
    """Whether `choose` returned complex weights, and not the number of an arm."""
    if type(choice) is int or isinstance(choice, np.integer):  # The usual case is the quickest.
        return False
    return choice.is_complex() if hasattr(choice, "detach") else as_array(choice).dtype.kind == "c"


def whole(arm: Any, method: str) -> int:
    """The arm that `method` returned, as an integer that compiled code can take."""
    try:
        number = operator.index(arm)
    except TypeError:
        raise BadReturnError(method, f"a whole number, not {arm!r}") from None
    if number == COMPUTED_PROBE:
        raise BadReturnError(method, f"the number of a beam, not {number}")
    # Compiled code would drop the high bits of a larger number.
    return max(-(2**62), min(number, 2**62))


def shaped(value: Any, shape: tuple[int, ...], kinds: str, method: str) -> np.ndarray:
    """`value` as an array. It must have this shape, and a `dtype.kind` that is in `kinds`."""
    values = as_array(value)
    if values.shape != shape or values.dtype.kind not in kinds:
        noun = "numbers" if "f" in kinds else "whole numbers"
        wanted = " x ".join(map(str, shape))
        raise BadReturnError(method, f"{wanted} {noun}, not {values.dtype} of shape {values.shape}")
    return values


@dataclass(frozen=True)
class BeamRules:
    """The limits on a policy's own weights. `refusal` says why none are allowed, or is empty."""

    antennas: int
    sets_amplitudes: bool
    phase_bits: int | None
    refusal: str

    @staticmethod
    def of(problem: Problem, abilities: Can) -> "BeamRules":
        antennas = problem.codebook.array.elements if problem.codebook else 0
        sets_amplitudes = Can.SET_AMPLITUDES in abilities
        return BeamRules(antennas, sets_amplitudes, problem.phase_bits, problem.no_own_beams)

    def loaded(self, returned: Any, beams: tuple[int, ...], method: str) -> np.ndarray:
        """Check returned weights (*beams, antennas), and round them as the phase shifters do."""
        weights, shape = as_array(returned), (*beams, self.antennas)
        magnitudes = abs(weights)
        if self.refusal:
            fault = f"no beams of its own, as {self.refusal}"
        elif weights.shape != shape:
            fault = f"weights of shape {shape}, not {weights.shape}"
        elif not _near_one(np.sqrt(np.einsum("...a,...a", magnitudes, magnitudes))):
            fault = "beams of norm 1"
        elif not self.sets_amplitudes and not _near_one(magnitudes * self.antennas**0.5):
            fault = "weights of equal magnitude, unless the policy declares Can.SET_AMPLITUDES"
        else:
            return quantised_weights(weights, self.phase_bits) if self.phase_bits else weights
        raise BadReturnError(method, fault)

    def as_returned(self, weights: np.ndarray, returned: Any) -> Any:
        """Return the rounded `weights` for `update`, as a tensor if `choose` returned a tensor."""
        if not self.phase_bits:
            return returned
        return returned.new_tensor(weights) if hasattr(returned, "new_tensor") else weights


def _near_one(values: np.ndarray) -> bool:
    """Whether every value is within the tolerance of 1. NaN is not."""
    return bool(abs(values - 1).max() <= _TOLERANCE)
