"""The action is a beam, and the reward is its reading in dBm. Only `info` holds the true gap.

An observation is (steps taken, last beam, its reading, whether that was detected), and then the
reported x, y and z if `position_error_m` is given. Before the first step the last beam is -1.
"""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from beamcli.errors import BeamcliError
from beamcli.gym.stages import GAP_DB, LAST_STEP, READING_DBM, STEPS, X_M, Stages

_LARGEST_READING_DB = 1e4
_FARTHEST_M = 1e8

Options = dict[str, Any] | None


def _observation_space(stages: Stages) -> Box:
    axes = 0 if stages.problem.position_error_m is None else 3
    low = [0, -1, -_LARGEST_READING_DB, 0, *[-_FARTHEST_M] * axes]
    high = [stages.longest, stages.problem.arms - 1, _LARGEST_READING_DB, 1, *[_FARTHEST_M] * axes]
    return Box(np.array(low, np.float32), np.array(high, np.float32))


def _observed(stages: Stages) -> np.ndarray:
    columns = X_M if stages.problem.position_error_m is None else GAP_DB
    return stages.results[:, :columns].astype(np.float32)


class BeamAlignment(gymnasium.Env):
    """One link at a time. The keywords are the settings of `beamcli run`."""

    def __init__(
        self, data: Path | str | None = None, render_mode: None = None, **settings: Any
    ) -> None:
        self._stages = Stages(1, data, settings)
        self.problem = self._stages.problem
        self.action_space = Discrete(self.problem.arms)
        self.observation_space = _observation_space(self._stages)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[np.ndarray, dict]:
        """`options` may name an episode of a run by `bs`, `user` and `repeat`."""
        super().reset(seed=seed)
        self._stages.begin(0, self.np_random, options)
        return _observed(self._stages)[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        result = self._stages.results[0]
        if result[STEPS] == result[LAST_STEP]:
            raise BeamcliError("No episode is in progress: call reset.")
        self._stages.step(action)
        ended, info = bool(result[STEPS] == result[LAST_STEP]), {"gap_db": float(result[GAP_DB])}
        return _observed(self._stages)[0], float(result[READING_DBM]), ended, False, info


class BeamAlignmentVector(VectorEnv):
    """`num_envs` links in one compiled call. The step after an episode's last starts another."""

    def __init__(self, num_envs: int, data: Path | str | None = None, **settings: Any) -> None:
        self.num_envs, self._stages = num_envs, Stages(num_envs, data, settings)
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.problem = self._stages.problem
        self.single_action_space = Discrete(self.problem.arms)
        self.single_observation_space = space = _observation_space(self._stages)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(space, num_envs)

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        for slot in range(self.num_envs):
            self._stages.begin(slot, self.np_random, options)
        return _observed(self._stages), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        results = self._stages.results
        if not results[0, LAST_STEP]:
            raise BeamcliError("No episode is in progress: call reset.")
        playing = results[:, STEPS] < results[:, LAST_STEP]
        self._stages.step(actions)
        for slot in np.flatnonzero(~playing).tolist():
            self._stages.begin(slot, self.np_random, None)
        return (
            _observed(self._stages),
            results[:, READING_DBM].copy(),
            results[:, STEPS] == results[:, LAST_STEP],
            np.zeros(self.num_envs, bool),
            {"gap_db": results[:, GAP_DB].copy(), "_gap_db": playing},
        )
