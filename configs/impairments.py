"""The two impairments of docs/guides/scores-and-impairments.md, for impairments.toml."""

# ruff: noqa: ANN001, ANN201, ANN205
import math
from typing import NamedTuple

from beamcli.kernels.state import scalars


def complex_normal(random):
    return complex(random.normal(), random.normal()) / math.sqrt(2)


class RicianFading(NamedTuple):
    """Flat fading whose scattered part has this correlation from one step to the next."""

    direct_share: float
    correlation: float
    state: object

    @staticmethod
    def build(problem, k_db=6.0, correlation=0.9):
        direct_share = 1 / (1 + 10 ** (-k_db / 10))
        return RicianFading(direct_share, correlation, scalars(scattered=0j, step=0))

    def reset(self, random):
        self.state.scattered = complex_normal(random)
        self.state.step = 0

    def apply(self, arm, step, power_dbm, random):
        state = self.state
        kept = self.correlation ** (step - state.step)  # This is 1 within a burst.
        state.scattered = kept * state.scattered + math.sqrt(1 - kept**2) * complex_normal(random)
        state.step = step
        gain = math.sqrt(self.direct_share) + math.sqrt(1 - self.direct_share) * state.scattered
        return power_dbm + 20 * math.log10(abs(gain))


class Interference(NamedTuple):
    """An interferer that is on for `share` of the time, for `length` steps on average."""

    power_mw: float
    share: float
    memory: float
    state: object

    @staticmethod
    def build(problem, power_dbm=-60.0, share=0.1, length=3.0):
        memory = 1 - 1 / (length * (1 - share))
        return Interference(10 ** (power_dbm / 10), share, memory, scalars(on=False, step=0))

    def reset(self, random):
        self.state.on = random.uniform() < self.share
        self.state.step = 0

    def apply(self, arm, step, power_dbm, random):
        state = self.state
        if random.uniform() >= self.memory ** (step - state.step):
            state.on = random.uniform() < self.share
        state.step = step
        if not state.on:
            return power_dbm
        return 10 * math.log10(10 ** (power_dbm / 10) + self.power_mw)
