"""Any policy, driven one reading at a time by someone with a radio."""

from typing import Any

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.instances.cache import open_cache
from beamcli.instances.codebooks import make_codebook
from beamcli.instances.links import link_keys
from beamcli.instances.prior import read_prior
from beamcli.kernels.compiler import compile_for
from beamcli.kernels.extensions import borrow
from beamcli.kernels.random import POLICY, Stream
from beamcli.policies.contract import Policy, Problem, Turn
from beamcli.policies.loading.choice import choose_policy
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import RunSettings

_RESET, _CHOOSE, _UPDATE, _RECOMMEND = range(4)
_LARGEST_READING_DB = 1000.0


class LivePolicy:
    """The compiled policy of `beamcli run`, with you in place of the simulated link.

    `algo` is as for --algo. The other keywords describe the radio as they do for `prepare`
    (antennas, beams, weights, patterns, ...). For a handover, give `stations` instead.
    """

    def __init__(
        self,
        algo: str,
        horizon: int = 200,
        noise_db: float = 3.6,
        seed: int = 0,
        stations: int | None = None,
        switch_cost_db: float = 0.0,
        **radio: Any,
    ) -> None:
        settings = RunSettings.of({"horizon": horizon, "noise_db": noise_db, "seed": seed})
        self._choice, self._seed = choose_policy(algo), settings.seed
        codebook, prior_dbm = None, None
        if self._choice.prior_path:
            with open_cache(self._choice.prior_path) as prior:
                prior_dbm, codebook = read_prior(prior).rewards_dbm, prior.codebook
        if not stations and (radio or prior_dbm is None):
            codebook = make_codebook(PrepareSettings.of(radio))
        prior_beams = 0 if prior_dbm is None else prior_dbm.shape[1]
        arms = stations or (codebook.beams if codebook else prior_beams)
        if prior_beams not in (0, arms):
            raise BeamcliError(f"The prior has {prior_beams} beams, and the radio {arms}.")
        context_size = 2 if stations else 0
        self.problem = Problem(
            arms, horizon, settings.told_noise_db, codebook, prior_dbm, switch_cost_db, context_size
        )
        on_beams = "track" if "track" in self._choice.traits.tasks else "static"
        self._choice.check(self.problem, "handover" if stations else on_beams)
        self._policy = self._choice.build(self.problem)
        self.random = Stream.new()
        self._turn = Turn(0, self.random, np.ones(arms, bool), np.zeros(context_size))
        try:
            self._act = compile_for(_act, self._policy, self._turn, 0, 0, 0, 0.0)
        except Exception as error:
            raise self._choice.explained(error) from error
        self.reset()

    def reset(self, bs: str = "BS1", user: int = 0, repeat: int = 0) -> None:
        """Start a new episode, with the random stream that a run gives that link and repeat."""
        key = link_keys(self._seed, [bs], np.array([0]), np.array([user]))[0]
        with np.errstate(over="ignore"):
            self.random.restart(key, repeat, POLICY)
        self.step = 0
        self._waiting: int | None = None
        self._ask(_RESET)

    def choose(self, available: Any = True, position: Any = 0.0) -> int:
        """The beam to read next; the same one until its power is reported.

        In a handover, `available` marks the stations, and `position` lies in the unit disc.
        """
        if self._waiting is not None:
            return self._waiting
        if self.step >= self.problem.horizon:
            raise BeamcliError(f"All {self.step} steps are used: reset, or give a longer horizon.")
        if self.problem.context_size:
            if not np.any(available) or not np.isfinite(position).all():
                raise BeamcliError("A step needs an available station and a finite position.")
            self._turn.available[:], self._turn.context[:] = available, position
        self._waiting = self._checked(self._ask(_CHOOSE), "choose")
        return self._waiting

    def report(self, reading_dbm: float) -> None:
        """Give the power read on the chosen beam. A refused reading changes nothing."""
        if self._waiting is None:
            raise BeamcliError("No beam is waiting for a reading: call choose first.")
        if not abs(reading_dbm) <= _LARGEST_READING_DB:
            raise BeamcliError(f"A reading must be a finite power in dBm, not {reading_dbm}.")
        self._ask(_UPDATE, self._waiting, float(reading_dbm))
        self.step += 1
        self._waiting = None

    def skip(self) -> None:
        """In a handover, let a step pass in which no station is available."""
        self.step += self._waiting is None

    def best(self) -> int:
        """The beam that the policy recommends so far."""
        if self.step == 0:
            raise BeamcliError("There is no best beam before the first reading.")
        return self._checked(self._ask(_RECOMMEND), "recommend")

    def _ask(self, action: int, arm: int = 0, reading_dbm: float = 0.0) -> int:
        return self._act(self._policy, self._turn, action, self.step, arm, reading_dbm)

    def _checked(self, arm: int, method: str) -> int:
        if not 0 <= arm < self.problem.arms:
            last = self.problem.arms - 1
            raise BeamcliError(f"{self._choice.place(method)} returned {arm}, outside 0 to {last}.")
        return int(arm)


def _act(policy: Policy, first: Turn, action: int, step: int, arm: int, reading_dbm: float) -> int:
    policy, first = borrow((policy, first))
    turn = Turn(step, first.random, first.available, first.context)
    if action == _CHOOSE:
        return policy.choose(turn)
    if action == _RECOMMEND:
        return policy.recommend()
    if action == _UPDATE:
        policy.update(turn, arm, reading_dbm)
    else:
        policy.reset(turn.random)
    return 0
