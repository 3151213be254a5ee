"""The division of a source's users into training, validation and test parts.

Neighbouring users have nearly the same channel, so whole groups of users go to each part. A group
is a measured pass if there are three or more. Otherwise it is a square of the map or, without
positions, a stretch of consecutive users. The test part takes about 30% of each station's links.
Where the groups are squares, the users within 10 m of the test part belong to no part. A validation
part is held out of the remaining users in the same way.
"""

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
# The best of this many random divisions is kept. Each is judged on a sample of the links.
_TRIALS, _TRIAL_LINKS = 64, 5_000


class Part(NamedTuple):
    """The training, validation or test part of a source, described by the users that it omits.

    users: the numbers of all the source's users, ascending.
    left_out: for each reason to omit a user, a mask over `users`.
    """

    users: np.ndarray
    left_out: dict[str, np.ndarray]

    def faults(self, users: np.ndarray) -> dict[str, np.ndarray]:
        """Return, for each reason to omit a user, a mask of the `users` that it applies to."""
        rows = np.searchsorted(self.users, users).clip(max=len(self.users) - 1)
        return {cause: applies[rows] for cause, applies in self.left_out.items()}


def choose_part(
    name: str, places: Iterable[Iterable[Columns]], part: str, val_share: float | None
) -> Part:
    """The users of the part "train", "val" or "test" of the source called `name`.

    `places` holds, for each station, blocks of the columns `user`, `position_m` and `pass_index`.
    """
    blocks = [(station, block) for station, own in enumerate(places) for block in own]
    stations = np.concatenate([np.full(len(block["user"]), index) for index, block in blocks])
    links = {key: np.concatenate([block[key] for _, block in blocks]) for key in blocks[0][1]}
    users, first_links, user_of_link = np.unique(
        links["user"], return_index=True, return_inverse=True
    )
    if len(users) < 2:
        raise BeamcliError(f"{name} has too few links for --part to divide.")
    groups, ground_m = _groups(links, first_links)

    left_out: dict[str, np.ndarray] = {}
    remaining = np.ones(len(users), bool)
    for held_part, share in {"test": TEST_SHARE, "val": val_share}.items():
        if share is None:
            break
        kept = remaining[user_of_link]
        held = remaining & _best_division(
            groups, ground_m, stations[kept], user_of_link[kept], share
        )
        strip = remaining & _near(ground_m, held)
        remaining &= ~(held | strip)
        if not remaining.any():
            remedy = "Give a smaller --val-share" if left_out else "Train on another site"
            raise BeamcliError(
                f"{name} covers too little ground for a {held_part} part and a training part, "
                f"which are other passes or else {LEAK_DISTANCE_M:g} m apart. {remedy}."
            )
        if part == held_part:
            return Part(users, {f"outside the {part} part": ~held})
        left_out[f"in the {held_part} part"] = held
        left_out[f"within {LEAK_DISTANCE_M:g} m of the {held_part} part"] = strip
    return Part(users, left_out)


def _groups(links: Columns, first_links: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each user's group number, and the users' x and y if the groups are map squares."""
    ground_m = None
    if len(np.unique(links.get("pass_index", []))) >= _FEWEST_PASSES:
        groups = links["pass_index"][first_links]
    elif "position_m" in links:
        ground_m = links["position_m"][first_links, :2].astype(float)
        side_m = min(SQUARE_M, (np.ptp(ground_m, axis=0).max() + 0.01) / _FEWEST_SQUARES_ACROSS)
        column, row = ((ground_m - ground_m.min(axis=0)) // side_m).astype(np.int64).T
        groups = column * (row.max() + 1) + row
    else:
        groups = np.arange(len(first_links)) * _STRETCHES // len(first_links)
    return np.unique(groups, return_inverse=True)[1], ground_m


def _best_division(
    groups: np.ndarray,
    ground_m: np.ndarray | None,
    stations: np.ndarray,
    user_of_link: np.ndarray,
    share: float,
) -> np.ndarray:
    """Return a mask of the users to hold out, from the best of up to 64 seeded random choices.

    `stations` and `user_of_link` have a row for each link to divide. A station's cost is 2 |h -
    `share`| + s, where h is the share of its links held out, and s the share dropped for lying
    within 10 m of those. The choice whose worst station has the least cost wins.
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
        return float((2 * abs(shares[chosen].sum(axis=0) - share) + lost).max())

    # With very many groups, any division is as good as another.
    trials = _TRIALS if len(shares) < _TRIAL_LINKS else 1
    divisions = (_draw_groups(shares, share, random) for _ in range(trials))
    return min(divisions, key=cost)[groups]


def _draw_groups(shares: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Return a mask of groups that hold about `share` of each station's links.

    Groups are tried in random order, and each is taken if it brings the totals nearer to `share`.

    `shares` (groups, stations) is the share of each station's links that lies in each group.
    """
    chosen, missing = np.zeros(len(shares), bool), np.full(shares.shape[1], share)
    for group in random.permutation(np.flatnonzero(shares.any(axis=1))):
        if not chosen.any() or shares[group] @ (2 * missing - shares[group]) > 0:
            chosen[group] = True
            missing -= shares[group]
    return chosen


def _near(ground_m: np.ndarray | None, held: np.ndarray) -> np.ndarray:
    """Return a mask of the users who are not `held` out, but lie within 10 m of one who is."""
    near = np.zeros(len(held), bool)
    if ground_m is not None:
        from scipy.spatial import KDTree  # SciPy is slow to import, and only --part needs it.

        reach_m = LEAK_DISTANCE_M + 1e-3
        distances_m, _ = KDTree(ground_m[held]).query(ground_m[~held], distance_upper_bound=reach_m)
        near[~held] = np.isfinite(distances_m)
    return near
