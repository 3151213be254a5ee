"""Time gymnax's Gaussian bandit, stepped from Python. This runs in that library's environment."""

import os
import sys
import time
from typing import Any

if hasattr(os, "sched_setaffinity"):  # One core, as beamcli's environments have.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import gymnax
import jax
import numpy as np

STEPS = 1000


def main() -> None:
    count = int(sys.argv[1])
    environment, parameters = gymnax.make("GaussianBandit-misc")

    @jax.jit
    def step(key: Any, states: Any, actions: Any) -> tuple[Any, ...]:
        keys = jax.random.split(key, count + 1)
        stepped = jax.vmap(environment.step, (0, 0, 0, None))(keys[1:], states, actions, parameters)
        return keys[0], *stepped

    key = jax.random.key(0)
    _, states = jax.vmap(environment.reset, (0, None))(jax.random.split(key, count), parameters)
    actions, timings = np.random.default_rng(0).integers(2, size=(STEPS, count), dtype=np.int32), []
    for _ in range(4):
        started = time.perf_counter()
        for beams in actions:
            key, observations, states, *_ = step(key, states, beams)
        observations.block_until_ready()
        timings.append(time.perf_counter() - started)
    print(1e9 * min(timings) / STEPS / count)


if __name__ == "__main__":
    main()
