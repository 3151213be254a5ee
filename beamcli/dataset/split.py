"""A division of a source's users into a training part and a test part, about 70 to 30.

Neighbouring users have nearly the same channel, so users are divided in groups: by measured pass,
else by square of the map, else by stretch of consecutive users.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from beamcli.dataset.sources import Columns
from beamcli.errors import BeamcliError
from beamcli.provenance.training_record import LEAK_DISTANCE_M

TEST_SHARE = 0.3
SQUARE_M = 25.0

_FEWEST_PASSES = 3
_FEWEST_SQUARES_ACROSS = 3
_STRETCHES = 20
_TRIALS = 64
_TRIAL_LINKS = 5_000


class Parts(NamedTuple):
    """`test` and `strip` are masks over `users`, which ascend. The strip belongs to neither part.

    digest: names a division that positions cannot vouch for, or is None.
    """

    users: np.ndarray
    test: np.ndarray
    strip: np.ndarray
    digest: str | None

    def faults(self, users: np.ndarray, keep_test: bool) -> dict[str, np.ndarray]:
        """Which of `users` are outside the part that is kept, and why."""
        rows = np.searchsorted(self.users, users).clip(max=len(self.users) - 1)
        if keep_test:
            return {"outside the test part": ~self.test[rows]}
        near = f"within {LEAK_DISTANCE_M:g} m of the test part"
        return {"in the test part": self.test[rows], near: self.strip[rows]}


def split_users(name: str, places: Iterable[Iterable[Columns]]) -> Parts:
    """`places` holds, for each station, blocks of who and where its links are."""
    blocks = [(station, block) for station, own in enumerate(places) for block in own]
    stations = np.concatenate([np.full(len(block["user"]), index) for index, block in blocks])
    links = {key: np.concatenate([block[key] for _, block in blocks]) for key in blocks[0][1]}
    users, first, user_of_link = np.unique(links["user"], return_index=True, return_inverse=True)
    if len(users) < 2:
        raise BeamcliError(f"{name} has too few links for --part to divide.")

    ground_m = None
    if len(np.unique(links.get("pass_index", []))) >= _FEWEST_PASSES:
        groups = links["pass_index"][first]
    elif "position_m" in links:
        ground_m = links["position_m"][first, :2].astype(float)
        side_m = min(SQUARE_M, (np.ptp(ground_m, axis=0).max() + 0.01) / _FEWEST_SQUARES_ACROSS)
        column, row = ((ground_m - ground_m.min(axis=0)) // side_m).astype(np.int64).T
        groups = column * (row.max() + 1) + row
    else:
        groups = np.arange(len(users)) * _STRETCHES // len(users)
    groups = np.unique(groups, return_inverse=True)[1]

    test = _best_division(groups, ground_m, stations, user_of_link)
    strip = _near(ground_m, test)
    if not test.any() or (test | strip).all():
        raise BeamcliError(
            f"{name} covers too little ground for --part, which keeps the two parts "
            f"{LEAK_DISTANCE_M:g} m apart. Take a prior from another site."
        )
    digest = hashlib.sha256(users[test].tobytes()).hexdigest() if ground_m is None else None
    return Parts(users, test, strip, digest)


def _best_division(
    groups: np.ndarray, ground_m: np.ndarray | None, stations: np.ndarray, user_of_link: np.ndarray
) -> np.ndarray:
    """Which users are for testing: of some seeded divisions, the best for the worst-off station.

    A station is well off if the test part has near 30% of its links, and the strip takes few.
    """
    stations = np.unique(stations, return_inverse=True)[1]
    shares = np.zeros((groups.max() + 1, stations.max() + 1))
    np.add.at(shares, (groups[user_of_link], stations), 1)
    shares /= shares.sum(axis=0)
    random = np.random.default_rng(0)
    judged = random.permutation(len(stations))[:_TRIAL_LINKS]
    users, stations = user_of_link[judged], stations[judged]
    judged_m = None if ground_m is None else ground_m[users]
    counts = np.bincount(stations, minlength=shares.shape[1]).clip(min=1)

    def cost(chosen: np.ndarray) -> float:
        strip = _near(judged_m, chosen[groups[users]])
        lost = np.bincount(stations, strip, len(counts)) / counts
        return float((2 * abs(shares[chosen].sum(axis=0) - TEST_SHARE) + lost).max())

    # With very many groups, any division is as good as another.
    trials = _TRIALS if len(shares) < _TRIAL_LINKS else 1
    divisions = (_draw_test_groups(shares, random) for _ in range(trials))
    return min(divisions, key=cost)[groups]


def _draw_test_groups(shares: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Take groups in random order, each if it brings the stations' shares nearer to 30%."""
    chosen, missing = np.zeros(len(shares), bool), np.full(shares.shape[1], TEST_SHARE)
    for group in random.permutation(len(shares)):
        if not chosen.any() or shares[group] @ (2 * missing - shares[group]) > 0:
            chosen[group] = True
            missing -= shares[group]
    return chosen


def _near(ground_m: np.ndarray | None, test: np.ndarray) -> np.ndarray:
    """Which of the other users are so near a test user that a prior may not hold them."""
    near = np.zeros(len(test), bool)
    if ground_m is not None:
        from scipy.spatial import KDTree  # Slow to import, and only --part needs it.

        reach_m = LEAK_DISTANCE_M + 1e-3
        distances_m, _ = KDTree(ground_m[test]).query(ground_m[~test], distance_upper_bound=reach_m)
        near[~test] = np.isfinite(distances_m)
    return near
