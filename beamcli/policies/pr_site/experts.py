"""Five sources forecast each user, and each is trusted as far as it has been right."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.pr_site.forecast import LAYERS, MOMENTS, add_forecast, density

SIGHT, NEIGHBOURS, STATION, ANY_BEAM, ANYTHING = range(5)

_SOURCES = 5
_PRIOR_USERS = 4.0
_KEPT_PER_USER = 0.998
# In nats: the excess over the usual surprise that counts for nothing, and the most that counts.
_SLACK, _MOST_EXCESS = 0.7, 4.0
_ALARM = 20.0
_USUAL_USERS = 200


class ExpertMixture(NamedTuple):
    """A source's share of the mixed forecast goes as its claim times (credit + 4) / (due + 4).

    `credits` sums the parts of past outcomes that a source explained, and `dues` the parts that
    its claims promised. So the ratio is a step of expectation-maximisation.

    `state.surprise` is -log of the mixture's density at this user's outcomes. `state.doubt` is
    Page's cumulative sum of its excess over the usual, which grows once the site has changed.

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
    state: Scalars

    @staticmethod
    def new(beams: int) -> "ExpertMixture":
        return ExpertMixture(
            aligned(np.zeros((_SOURCES, LAYERS, MOMENTS, beams))),
            aligned(np.zeros((LAYERS, MOMENTS, beams))),
            masses=np.zeros(_SOURCES),
            claims=np.zeros(_SOURCES),
            shares=np.zeros(_SOURCES),
            parts=np.zeros(_SOURCES),
            fits=np.zeros(_SOURCES),
            credits=np.zeros(_SOURCES),
            dues=np.zeros(_SOURCES),
            state=scalars(surprise=0.0, usual=0.0, doubt=0.0, users=0),
        )

    def forget(self) -> None:
        self.credits.fill(0)
        self.dues.fill(0)
        self.state.usual, self.state.doubt, self.state.users = 0.0, 0.0, 0

    def clear(self) -> None:
        """Make room for the next user's forecasts."""
        self.forecasts.fill(0)
        self.masses.fill(1)
        self.claims.fill(0)
        self.parts.fill(0)
        self.state.surprise = 0.0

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

    def moment_match(self, beam: int, level_dbm: float, weight: float) -> None:
        """Share out the credit for one of this user's outcomes."""
        total = 0.0
        for source in range(_SOURCES):
            fit = density(self.forecasts[source], beam, level_dbm) / self.masses[source]
            # A level that no source foresaw goes to the vaguest.
            self.fits[source] = self.shares[source] * fit + (source == ANYTHING) * 1e-30
            total += self.fits[source]
        for source in range(_SOURCES):
            self.parts[source] += weight * self.fits[source] / total
        self.state.surprise -= weight * math.log(total)

    def settle(self) -> bool:
        """Close the present user's account. Tells whether the site seems to have changed."""
        for source in range(_SOURCES):
            self.credits[source] = _KEPT_PER_USER * self.credits[source] + self.parts[source]
            self.dues[source] = _KEPT_PER_USER * self.dues[source] + self.claims[source]
        state = self.state
        excess = min(state.surprise - state.usual, _MOST_EXCESS) if state.users else state.surprise
        state.doubt = max(state.doubt + excess - _SLACK, 0.0) if state.users else 0.0
        state.users += 1
        state.usual += excess / min(state.users, _USUAL_USERS)
        return state.doubt > _ALARM
