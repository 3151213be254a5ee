"""Five sources forecast each user, and each is trusted as far as it has been right."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.pr_site.forecast import LAYERS, MOMENTS, add_forecast, density

SIGHT, NEIGHBOURS, STATION, ANY_BEAM, ANYTHING = range(5)

_SOURCES = 5
_PRIOR_USERS = 10.0
_KEPT_PER_USER = 0.998
# After a change, this share of the users is taken to be served as well as before.
_UNCHANGED_SHARE = 0.4
_ALARM = 12.0


class Panel(NamedTuple):
    """A source's share of the mixed forecast goes as its claim times (credit + 10) / (due + 10).

    `credits` sums the parts of past outcomes that a source explained, and `dues` the parts that
    its claims promised. So the ratio is a step of expectation-maximisation.

    `now.doubt` is Page's cumulative sum of the evidence that the last two sources, which know no
    direction, explain the users better than the mixture does.

    forecasts: (sources, ...), whose chances add up to `masses`.
    claims: the owner's weights for the present user, and `shares` the trusted ones. Both are
        divided by the trusted total. `parts` is the credit of that user so far.
    """

    forecasts: np.ndarray
    mixed: np.ndarray
    masses: np.ndarray
    claims: np.ndarray
    shares: np.ndarray
    parts: np.ndarray
    fits: np.ndarray
    credits: np.ndarray
    dues: np.ndarray
    now: Scalars

    @staticmethod
    def new(beams: int) -> "Panel":
        return Panel(
            aligned(np.zeros((_SOURCES, LAYERS, MOMENTS, beams))),
            aligned(np.zeros((LAYERS, MOMENTS, beams))),
            *(np.zeros(_SOURCES) for _ in range(7)),
            now=scalars(doubt=0.0),
        )

    def forget(self) -> None:
        self.credits.fill(0)
        self.dues.fill(0)
        self.now.doubt = 0.0

    def clear(self) -> None:
        """Make room for the next user's forecasts."""
        self.forecasts.fill(0)
        self.masses.fill(1)
        self.claims.fill(0)
        self.parts.fill(0)

    def mix(self) -> None:
        total = 0.0
        for source in range(_SOURCES):
            trust = (self.credits[source] + _PRIOR_USERS) / (self.dues[source] + _PRIOR_USERS)
            self.shares[source] = trust * self.claims[source]
            total += self.shares[source]
        self.mixed.fill(0)
        for source in range(_SOURCES):
            self.claims[source] /= total
            self.shares[source] /= total
            add_forecast(
                self.mixed, self.shares[source] / self.masses[source], self.forecasts[source]
            )

    def judge(self, beam: int, level_dbm: float, weight: float) -> None:
        """Share out the credit for one of the present user's outcomes."""
        total = 0.0
        for source in range(_SOURCES):
            fit = density(self.forecasts[source], beam, level_dbm) / self.masses[source]
            # A level that no source foresaw goes to the vaguest.
            self.fits[source] = self.shares[source] * fit + (source == ANYTHING) * 1e-30
            total += self.fits[source]
        for source in range(_SOURCES):
            self.parts[source] += weight * self.fits[source] / total

    def settle(self) -> bool:
        """Close the present user's account. Tells whether the site seems to have changed."""
        for source in range(_SOURCES):
            self.credits[source] = _KEPT_PER_USER * self.credits[source] + self.parts[source]
            self.dues[source] = _KEPT_PER_USER * self.dues[source] + self.claims[source]
        explained = self.parts[ANY_BEAM] + self.parts[ANYTHING]
        odds = explained / (self.shares[ANY_BEAM] + self.shares[ANYTHING])
        evidence = math.log(_UNCHANGED_SHARE + (1 - _UNCHANGED_SHARE) * odds)
        self.now.doubt = max(self.now.doubt + evidence, 0.0)
        return self.now.doubt > _ALARM
