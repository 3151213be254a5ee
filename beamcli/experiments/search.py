"""The search that `tune` uses: coordinate descent over a policy's settings."""

import logging
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

import numpy as np

from beamcli.declarations import Setting
from beamcli.errors import BeamcliError
from beamcli.policies.loading.spec import PolicySpec

# Each stage multiplies and divides one setting at a time by this factor and by its square.
_FACTORS = (2.0, 2**0.5, 2**0.25)
# A smaller relative gain is taken for noise.
_LEAST_GAIN = 0.003
# Every value of a whole-number setting is tried if its range lies within these.
_SMALL_NUMBERS = range(-16, 17)
# Multiplying cannot move a setting that is 0, so values in these ranges are tried instead.
_WHOLE_RANGE, _REAL_RANGE = (1, 128), (0.01, 10.0)

Values = dict[str, Any]
# The settings to vary, each with the values that the user listed for it, if any.
Space = dict[str, list[Any]]

_logger = logging.getLogger(__name__)


def search_space(spec: PolicySpec, wanted: dict[str, list[str]]) -> Space:
    """Return the settings to vary, each with any values that --search lists for it.

    Without --search, these are all the policy's settings but seeds and those fixed in --algo.
    """
    if wanted:
        names = [name for name in wanted if name in spec.settings]
    else:
        names = [
            name for name in spec.own_settings if name not in spec.typed and "seed" not in name
        ]
    space: Space = {}
    for name in names:
        setting = spec.settings[name]
        listed = [setting.checked(value, spec.title) for value in wanted.get(name, ())]
        if listed or candidates(setting, spec.values[name], _FACTORS[0]):
            space[name] = listed
        elif wanted or _allows(setting, int) or _allows(setting, float):
            cause = (
                f"{spec.title}: {name} has no number to start from. List its values, as in "
                f"--search {name}=A,B,C, or give it a range with beamcli.declarations.Search."
            )
            if wanted:
                raise BeamcliError(cause)
            _logger.warning("%s It is not searched.", cause)
    if not space:
        raise BeamcliError(f"{spec.title} has no setting left to search. See `beamcli list`.")
    return space


def descend(
    spec: PolicySpec, space: Space, loss: Callable[[Values], float], trials: int
) -> tuple[Values, int]:
    """Return the settings with the least `loss`, and the number of trials made, up to `trials`.

    One setting changes at a time. The steps shrink when a pass over all settings gains nothing. An
    infinite loss marks a trial that failed.
    """
    best = dict(spec.values)
    least = loss(best)
    tried = {repr(best)}
    for factor in _FACTORS:
        start = None
        while start != best:
            start = best
            for name, listed in space.items():
                for value in listed or candidates(spec.settings[name], best[name], factor):
                    values = best | {name: value}
                    if repr(values) not in tried and len(tried) < trials:
                        tried.add(repr(values))
                        found = loss(values)
                        if found < least - _LEAST_GAIN * abs(least):
                            best, least = values, found
    return best, len(tried)


def candidates(setting: Setting, value: Any, factor: float) -> list[Any]:
    """List the valid values to try next: mostly `value` times or over `factor` and its square."""
    if isinstance(value, bool):
        return [not value]
    if get_origin(setting.kind) is Literal:
        return list(get_args(setting.kind))
    search, whole = setting.search, _allows(setting, int)
    if whole and (few := _small_range(setting)):
        return few
    if not (isinstance(value, int | float) or (search and value is None)):
        return []
    scales = [factor**power for power in (-1, 1, -2, 2)]
    near = [*(value * scale for scale in scales), 0] if value else _spread(setting, factor)
    if whole:
        near = [*map(round, near), *([value - 1, value + 1] if value else [])]
    else:
        near = [float(f"{number:.2g}") for number in near]
        if value and 0.5 < value <= 1 and not (search and search.high > 1):
            # This may be a discount factor, for which the distance from 1 is what counts.
            distances = (float(f"{(1 - value or 0.05) * scale:.2g}") for scale in scales)
            near += [round(1 - distance, 9) for distance in distances]
    if search:
        near = [min(max(number, search.low), search.high) for number in near]
    return _valid(setting, dict.fromkeys(near))


def _spread(setting: Setting, factor: float) -> list[float]:
    """List values across the whole range of a setting, for use when its value is 0 or None."""
    whole, refinement = _allows(setting, int), round(1 / math.log2(factor))
    low, high = _WHOLE_RANGE if whole else _REAL_RANGE
    if setting.search:
        low, high = setting.search.low, setting.search.high
    if whole and low >= 0:  # Doubling at first, since small counts often differ the most.
        doublings = math.ceil(math.log2(high / max(low, 1)))
        return [low, *np.geomspace(max(low, 1), high, 1 + doublings * min(refinement, 2))]
    spaced = np.geomspace if low > 0 else np.linspace
    return spaced(low, high, 3 + 2 * refinement if setting.search else 4).tolist()


def _small_range(setting: Setting) -> list[int]:
    """List every allowed value of an integer setting if all lie within -16 to 16, or else none."""
    search, outside = setting.search, (_SMALL_NUMBERS.start - 1, _SMALL_NUMBERS.stop)
    allowed = [
        number
        for number in _valid(setting, sorted([*outside, *_SMALL_NUMBERS]))
        if not search or search.low <= number <= search.high
    ]
    return [] if any(number in allowed for number in outside) else allowed


def _valid(setting: Setting, values: Iterable[Any]) -> list[Any]:
    valid = []
    for value in values:
        with suppress(BeamcliError):
            valid.append(setting.checked(value, ""))
    return valid


def _allows(setting: Setting, kind: type) -> bool:
    return kind in (setting.kind, *get_args(setting.kind))
