"""The global random generators of NumPy, Python and PyTorch, from which a user's code may draw."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def seed_globally(seed: int) -> None:
    """Seed the global generators of NumPy (which SciPy uses), of Python and of PyTorch."""
    np.random.seed(seed % 2**32)  # noqa: NPY002
    random.seed(seed)
    if torch := sys.modules.get("torch"):
        # Seeding every device is slow, so it is done only where there is an accelerator.
        (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(seed)


@contextmanager
def seeded_globally() -> Iterator[None]:
    """A context in which the global generators are seeded. Their states are restored after it."""
    states = np.random.get_state(), random.getstate()  # noqa: NPY002
    torch = sys.modules.get("torch")
    torch_state = torch and torch.get_rng_state()
    seed_globally(0)
    try:
        yield
    finally:
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])
        if torch:
            torch.set_rng_state(torch_state)


def global_states() -> tuple[bytes, bytes]:
    """The generators' present states, which show whether anything has drawn from them."""
    torch = sys.modules.get("torch")
    states = np.random.get_state(), random.getstate()  # noqa: NPY002
    return pickle.dumps(states), torch.get_rng_state().numpy().tobytes() if torch else b""
