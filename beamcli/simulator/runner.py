"""Runs one copy of a policy on one simulation, and turns any fault into a clear message."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, global_generators, needs_compiling
from beamcli.kernels.extensions import DEBUG, JIT, Checked
from beamcli.policies.loading.batched import SingleEpisode
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.explanations import line_with
from beamcli.policies.loading.global_generators import global_states, seeded_globally
from beamcli.provenance.fingerprint import fingerprint
from beamcli.simulator.batch import BatchLoop
from beamcli.simulator.episode import BAD_CHOICE, FINISHED, STOPPED, play_episodes
from beamcli.simulator.impairments import BuiltImpairment
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import probe_weights

USE_THE_STREAM = "Draw from `turn.random`, or from the `random` that `reset` is given."
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random

# Plain policies use the global random generators, so only one may run at a time in a process.
_one_plain_policy = threading.RLock()


class EpisodeRunner:
    """Runs a policy through the compiled loop or, if the policy is batched, through `BatchLoop`.

    A batched policy gets one episode at a time where episodes cannot go side by side: on the site
    and handover tasks, and inside `TopBeams`.

    state: the policy's own object.
    policy: what the loop calls, which may be an adapter or a wrapper around `state`.
    """

    def __init__(
        self, built: BuiltPolicy, simulation: Simulation, impairment: BuiltImpairment | None = None
    ) -> None:
        self.built, self.simulation, self.state = built, simulation, built.unused()
        self._impairment = impairment
        self._checked: Checked = built.checked or (impairment is not None and "users")
        self._batch: BatchLoop | None = None
        one_at_a_time = simulation.lifelong or simulation.among_stations or built.top_beams_from
        if built.batched and not one_at_a_time:
            self._batch = BatchLoop(
                self.state, built.period, built.rules, simulation, self._checked
            )
        weights = probe_weights(simulation.environment)
        self.policy, self._adapter = built.for_loop(self.state, simulation.shown, weights)

    @property
    def single(self) -> Any:
        """The policy with its single-episode interface, on which optional methods can be called."""
        return self._adapter.policy if self._adapter else self.state

    @property
    def computed_probes(self) -> list[np.ndarray]:
        source = self._batch or self._adapter
        return source.computed if source else []

    def code_to_compile(self) -> str | None:
        """Return the name of the episode loop if it still has to be compiled, or else None."""
        if self._batch:
            return None
        return needs_compiling(play_episodes, *self.arguments, checked=self._checked)

    @contextmanager
    def ready(self) -> Iterator[Self]:
        """The context in which `play` may be called. Entering it compiles the loop."""
        built = self.built
        if not self._batch:
            with built.compiling():
                self._loop = compile_for(play_episodes, *self.arguments, checked=self._checked)
        # Random streams overflow on purpose, which NumPy warns of when they run uncompiled.
        with np.errstate(over="ignore"), self._explaining_wide_beams(), ExitStack() as contexts:
            if built.plain:
                contexts.enter_context(_one_plain_policy)
                contexts.enter_context(seeded_globally())
            if built.plain or not JIT:
                contexts.enter_context(built.calling())
            yield self

    @contextmanager
    def _explaining_wide_beams(self) -> Iterator[None]:
        """Add the likely cause to the IndexError of a user's policy that gets a wide Set B."""
        try:
            yield
        except BeamcliError as error:
            is_wide = self.simulation.rounds.fixed_beam(0) >= len(self.simulation.shown.available)
            if not (is_wide and isinstance(error.__cause__, IndexError)):
                raise
            hint = "`update` is also given the wide beams of Set B, numbered from `problem.arms`."
            raise BeamcliError(f"{error} {hint}") from error

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.policy, self.simulation, 0, 0

    def play(self, first: int, count: int) -> None:
        """Simulate `count` episodes from number `first` on, into the first rows of the trace."""
        states_before = self.built.checked and _global_generators()
        try:
            with self.built.checking_returns():
                if self._batch:
                    ending, arm = self._batch.play(first, count)
                else:
                    ending, arm = self._loop(self.policy, self.simulation, first, count)
        except Exception as error:
            if self._impairment:
                self._blame_the_impairment(self._impairment, first, count)
            if JIT and not self.built.plain and (self.built.checked or DEBUG):
                self._find_the_line(error)
            raise
        self.built.check_calls(self._adapter)
        if ending == STOPPED:
            raise InterruptedError
        if ending != FINISHED:
            raise self._refusal_of(arm, chosen=ending == BAD_CHOICE)
        if states_before and states_before != _global_generators():
            assert self.built.code is not None
            where = line_with(r"(?<!turn\.)(?<!import )\brandom\.", self.built.code.path)
            raise BeamcliError(
                f"{where}: {self.built.spec.name} draws from a global random generator, so its "
                f"numbers would not repeat. {USE_THE_STREAM}"
            )
        if self.built.beams_repeat and not self.built.has_its_beams(self.state):
            raise BeamcliError(
                f"{self.built.place('probing_beams')} gives other weights after an episode than "
                "before it, but they are loaded only once. To compute a probe while playing, "
                "return its weights from `choose`."
            )

    def _refusal_of(self, arm: int, chosen: bool) -> BeamcliError:
        simulation = self.simulation
        method, arms = "choose", simulation.readable
        if not chosen:
            predicts = simulation.predicting and hasattr(self.state, "recommend_at")
            method = "recommend_at" if predicts else "recommend"
            arms = len(simulation.shown.available)
        return self.built.refusal_of(method, arm, arms)

    def _blame_the_impairment(self, impairment: BuiltImpairment, first: int, count: int) -> None:
        """Repeat the traced readings in Python, so that a failing impairment names its line."""
        simulation = self.simulation
        failed = range(count) if self._batch else [int(simulation.state.episode) - first]
        for row in failed:
            with impairment.debugging():
                simulation.repeat_readings(first + row, row)

    def _find_the_line(self, error: Exception) -> None:
        """Repeat the failed episode in Python, because machine code cannot say where it failed."""
        episode = int(self.simulation.state.episode)
        again = EpisodeRunner(self.built, self.simulation)
        if self.simulation.lifelong:
            for earlier in range(episode):
                self._loop(again.policy, self.simulation, earlier, 1)
        with self.built.debugging():
            play_episodes(again.policy, self.simulation, episode, 1)
            # A fresh copy did not fail, so the failure needs the state that other episodes left.
            play_episodes(self.policy, self.simulation, episode, 1)
            raise error

    def first_episode(self) -> tuple[bytes, int]:
        """Return the choices, as bytes, and the recommendation of the trace's first episode."""
        trace = self.simulation.trace
        steps, readings = trace.steps[0], trace.steps[0] * self.simulation.rounds.readings_per_step
        choices = trace.arms[0, :steps], trace.read_arms[0, :readings], trace.gaps_db[0, :steps]
        return b"".join(map(np.ndarray.tobytes, choices)), int(trace.recommended[0])

    def draws(self) -> str:
        """A digest of the states of all the random generators that the policy may draw from."""
        fields = getattr(self.state, "__dict__", {}).values()
        own = [value for value in fields if isinstance(value, _GENERATORS)]
        shared = global_states() if self.built.plain else ()
        stream = (self._batch or self).simulation.shown.random
        return fingerprint((stream.state, own, shared))

    def check_forgets(self, opening: tuple[bytes, int] | None) -> None:
        """Check that `reset` forgets everything, by simulating the chunk's first episode again.

        `opening` is what `first_episode` returned the first time. Any difference raises an error.
        """
        self.play(0, 1)
        if self._batch and self.first_episode() != opening:
            # A library may round differently in a batch of another size.
            self.play(0, len(self.simulation.trace.steps))
        if self.first_episode() != opening:
            fields = self._remembered_fields()
            hint = f" These fields outlast it: {', '.join(fields)}." if fields else ""
            raise BeamcliError(
                f"{self.built.place('reset')} does not forget everything: the same episode went "
                f"differently after others.{hint} Set all that the policy learns back in `reset`."
            )

    def _remembered_fields(self) -> list[str]:
        """The fields in which the used policy differs from an unused one, after both are reset."""
        digests = []
        with suppress(Exception), self.built.calling():
            for state in (self.built.unused(), self.state):
                self.simulation.shown.random.restart(np.uint64(0), 0, 0)
                policy = SingleEpisode(state) if self.built.batched else state
                policy.reset(self.simulation.shown.random)
                fields = vars(state) if self.built.plain else state._asdict()
                digests.append({name: fingerprint(value) for name, value in fields.items()})
            return [name for name in digests[1] if digests[0].get(name) != digests[1][name]]
        return []


def _global_generators() -> tuple[Any, ...]:
    return global_generators() if JIT else global_states()
