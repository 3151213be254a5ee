"""What a policy written in Python may return: arms, scores, and the weights of its own beams."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamcli.policies.contract import Can, Problem
from beamcli.radio.designs import quantised_weights

# The arm that stands for "read the weights that were just loaded".
COMPUTED_PROBE = 2**30

_TOLERANCE = 1e-3


class BadReturnError(Exception):
    """Its arguments are the method, and what the method should have returned."""


def as_array(value: Any) -> np.ndarray:
    """A tensor may be on any device, and may carry a gradient."""
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def are_weights(choice: Any) -> bool:
    if type(choice) is int or isinstance(choice, np.integer):  # By far the most usual.
        return False
    return choice.is_complex() if hasattr(choice, "detach") else np.iscomplexobj(choice)


def whole(arm: Any, method: str) -> int:
    try:
        # Compiled code would drop the high bits of a larger number.
        return max(-(2**62), min(operator.index(arm), 2**62))
    except TypeError:
        raise BadReturnError(method, f"a whole number, not {arm!r}") from None


def shaped(value: Any, shape: tuple[int, ...], kinds: str, method: str) -> np.ndarray:
    """`value` as an array of that shape, whose dtype is of one of NumPy's `kinds`."""
    values = as_array(value)
    if values.shape != shape or values.dtype.kind not in kinds:
        noun = "numbers" if "f" in kinds else "whole numbers"
        wanted = " x ".join(map(str, shape))
        raise BadReturnError(method, f"{wanted} {noun}, not {values.dtype} of shape {values.shape}")
    return values


@dataclass(frozen=True)
class BeamRules:
    """What the radio can load. `refusal` says why it takes no beams of a policy's own, if so."""

    antennas: int
    sets_amplitudes: bool
    phase_bits: int | None
    refusal: str

    @staticmethod
    def of(problem: Problem, abilities: Can, no_own_beams: str) -> "BeamRules":
        antennas = problem.codebook.array.elements if problem.codebook else 0
        refusal = "" if problem.own_beams_allowed else no_own_beams or "they are not allowed here"
        return BeamRules(antennas, Can.SET_AMPLITUDES in abilities, problem.phase_bits, refusal)

    def loaded(self, returned: Any, beams: tuple[int, ...], method: str) -> np.ndarray:
        """The weights (*beams, antennas) as the phase shifters hold them."""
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
        """The loaded weights for `update`: a tensor, if the policy gave one."""
        if not self.phase_bits:
            return returned
        return returned.new_tensor(weights) if hasattr(returned, "new_tensor") else weights


def _near_one(values: np.ndarray) -> bool:
    """False if any is NaN."""
    return bool(abs(values - 1).max() <= _TOLERANCE)
