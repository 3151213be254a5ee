"""Another cache's links as a policy's hypotheses, refused where they would give the answer away."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary, open_cache
from beamcli.dataset.links import evenly
from beamcli.dataset.rewards import link_channels
from beamcli.declarations import flag_of, shown
from beamcli.errors import BeamcliError
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import batches

LEAK_DISTANCE_M = 10.0

_MOST_REWARDS = 2**22
_SAME_MAST_M = 0.1
# The azimuths and zeniths of x, y and z.
_AXES_DEG = np.array([[0, 90, 0], [90, 90, 0]])
# The statistical tests for a leak judge this many links.
_FEWEST_LINKS, _SAMPLED_LINKS = 5, 256
# On the tuning links, parts of one station's grid have over 0.4, and other stations under 0.15.
_ALIKE_COSINE = 0.3
# Copies are suspected if these shares of links have a ratio of distances under these.
_COPIED_SHARES, _COPY_RATIOS = np.array([0.1, 0.5]), np.array([0.02, 0.2])


class Prior(NamedTuple):
    """Links that a policy may learn from, thinned evenly to at most 2^22 rewards.

    rewards_dbm: float32 (links, arms).
    positions_m: float32 (links, 3), or None.
    stations: (links,), the index among the scored cache's stations, or -1 for another site's.
    channels: complex (links, antennas), in the unit that makes a beam's reward 10 log10 |w^H h|^2
    dBm when 30 dBm is sent. None if the rewards do not come from one such vector a link.
    Like the rewards, they are as the prior's own array received them, errors included.
    probes_dbm: float32 (links, probes), if the prior measured the scored cache's probing beams.
    passes: (links,), the measured pass of each link, if known.
    """

    rewards_dbm: np.ndarray
    positions_m: np.ndarray | None
    stations: np.ndarray
    channels: np.ndarray | None
    digest: str
    lineage: str
    probes_dbm: np.ndarray | None = None
    passes: np.ndarray | None = None
    path: Path | None = None


def read_prior(cache: Cache) -> Prior:
    """A cache as a prior, unchecked. `stations` index its own stations."""
    summary = cache.summary
    rows = evenly(summary.links, _MOST_REWARDS // summary.beams)
    return Prior(
        cache.read("rewards_dbm", rows),
        cache.read("position_m", rows) if "position_m" in cache else None,
        cache.read("station", rows),
        link_channels(cache, rows),
        summary.digest,
        summary.lineage,
        cache.read("probes_dbm", rows) if summary.probing_beams else None,
        cache.read("pass_index", rows) if "pass_index" in cache else None,
        cache.path,
    )


def load_prior(path: Path, scored: Cache) -> Prior:
    """The cache at `path`, if it is a fair prior for `scored`."""
    with open_cache(path) as cache:
        if not _same_arms(cache, scored):
            raise BeamcliError(
                f"The prior {path} has another codebook than {scored.path}: "
                "prepare both with the same antennas and beams."
            )
        prior = read_prior(cache)
        if not _same_probes(cache, scored):
            prior = prior._replace(probes_dbm=None)
        matches = _matching_stations(cache.summary, scored.summary)
        if difference := _other_orientation(cache.summary, scored.summary, matches):
            raise BeamcliError(
                f"The prior {path} was prepared with {difference}, so its beams point elsewhere "
                f"than those of {scored.path}. Prepare both alike."
            )
        if leak := _leak(cache, prior, scored, matches):
            raise BeamcliError(
                f"The prior {path} would leak the answer: {leak}. Use another site, or cut this "
                "one with `prepare --part train` and `--part test`, or with `prepare --region`, "
                f"leaving over {LEAK_DISTANCE_M:g} m between parts."
            )
    scored_stations = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
    return prior._replace(stations=scored_stations[prior.stations])


def _same_arms(first: Cache, second: Cache) -> bool:
    """A cache of sweeps may have no codebook, and then only the counts can be compared."""
    ends = (first.codebook, second.codebook), (first.user_codebook, second.user_codebook)
    counts = {(cache.summary.beams, cache.summary.user_beams) for cache in (first, second)}
    return len(counts) == 1 and all(len({each.digest for each in end if each}) < 2 for end in ends)


def _same_probes(first: Cache, second: Cache) -> bool:
    digests = {each.digest for each in (first.probing_codebook, second.probing_codebook) if each}
    return first.summary.probing_beams == second.summary.probing_beams and len(digests) < 2


def _matching_stations(prior: CacheSummary, scored: CacheSummary) -> np.ndarray:
    """Which of the prior's stations are which of the scored ones: bool (prior's, scored)."""
    # Format 1 does not say where its source lay, which leaves only the name to go by.
    same_source = prior.source_digest == scored.source_digest or (
        prior.origin == scored.origin
        if prior.origin and scored.origin
        else prior.scenario == scored.scenario
    )
    named_alike = np.array(prior.stations)[:, None] == np.array(scored.stations)
    # A renamed copy in another format is still known by where its mast stands.
    their_m, our_m = (
        np.array([place_m or [np.nan] * 3 for place_m in summary.station_positions_m])
        for summary in (prior, scored)
    )
    same_mast = (abs(their_m[:, None] - our_m) <= _SAME_MAST_M).all(axis=-1)
    return (same_source & named_alike) | same_mast


def _other_orientation(
    prior: CacheSummary, scored: CacheSummary, matches: np.ndarray
) -> str | None:
    """How a station that both caches hold has its beams pointing elsewhere in the prior."""
    for theirs, ours in np.argwhere(matches):
        rotations_deg = prior.station_rotations_deg[theirs], scored.station_rotations_deg[ours]
        # Several triples of angles give one rotation, so compare what each does to directions.
        their_view, our_view = (
            AntennaArray(rotation_deg=(x_deg, y_deg, z_deg)).view(*_AXES_DEG)[0]
            for x_deg, y_deg, z_deg in rotations_deg
        )
        if not np.allclose(their_view, our_view, atol=1e-4):
            their_text, our_text = map(shown, rotations_deg)
            return f"--rotation {their_text} for {scored.stations[ours]}, and not {our_text}"
        for name in ("conjugate", "reverse_beams"):
            if prior.settings.get(name, False) != scored.settings.get(name, False):
                return f"another choice of {flag_of(name)}"
    return None


def _leak(cache: Cache, prior: Prior, scored: Cache, matches: np.ndarray) -> str | None:
    first, second = cache.summary, scored.summary
    # Passes all cover one street, and stretches have no positions, so distance cannot judge them.
    same_division = first.division and first.division == second.division
    if same_division and first.settings["part"] != second.settings["part"]:
        return None
    leak = _near_links(cache, scored, matches)
    masts_known = None not in first.station_positions_m + second.station_positions_m
    if leak or masts_known or first.location == second.location == "synthetic":
        return leak
    # Sweeps and matrices have no mast to go by, so only their rewards can relate them.
    return (
        _copies(prior, scored)
        or _shifted_copies(prior, scored)
        or _near_and_alike_links(cache, scored)
    )


def _near_links(prior: Cache, scored: Cache, matches: np.ndarray) -> str | None:
    for theirs, ours in np.argwhere(matches):
        if "position_m" not in prior or "position_m" not in scored:
            return "it comes from the same scenario, which has no positions to keep links apart"
        if len(distances_m := _near_pairs(prior, theirs, scored, ours)[2]):
            name = scored.summary.stations[ours]
            return f"it holds a link of {name} that is {distances_m.min():.1f} m from a scored one"
    return None


def _near_and_alike_links(prior: Cache, scored: Cache) -> str | None:
    """Two sites may share coordinates by chance, but then their rewards do not vary together.

    So near pairs of links are compared with the same links paired at random.
    """
    if "position_m" not in prior or "position_m" not in scored:
        return None
    for theirs, ours in np.ndindex(len(prior.summary.stations), len(scored.summary.stations)):
        their_rows, our_rows, _ = _near_pairs(prior, theirs, scored, ours)
        if len(our_rows) < _FEWEST_LINKS:
            continue
        kept = evenly(len(our_rows), _SAMPLED_LINKS)
        rows, repeats = np.unique(their_rows[kept], return_inverse=True)
        known = _centred_profiles(prior.read("rewards_dbm", rows)[repeats])
        asked = _centred_profiles(scored.read("rewards_dbm", our_rows[kept]))
        cosines = known @ asked.T
        excess = np.diag(cosines) - cosines.mean(axis=0)
        if excess.mean() > max(_ALIKE_COSINE, 4 * excess.std() / np.sqrt(len(kept))):
            return (
                f"it holds links within {LEAK_DISTANCE_M:g} m of scored links of "
                f"{scored.summary.stations[ours]}, and their rewards are alike"
            )
    return None


def _near_pairs(
    prior: Cache, theirs: int, scored: Cache, ours: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scored links and their nearest in the prior, if near: (its rows, their rows, metres)."""
    from scipy.spatial import KDTree  # Slow to import, and most runs have no prior.

    their_rows = np.flatnonzero(prior.column("station") == theirs)
    our_rows = np.flatnonzero(scored.column("station") == ours)
    distances_m, nearest = KDTree(prior.read("position_m", their_rows)).query(
        scored.read("position_m", our_rows), distance_upper_bound=2 * LEAK_DISTANCE_M
    )
    near = distances_m <= LEAK_DISTANCE_M
    return their_rows[nearest[near]], our_rows[near], distances_m[near]


def _copies(prior: Prior, scored: Cache) -> str | None:
    known = {row.tobytes() for row in prior.rewards_dbm}
    rows = np.arange(scored.summary.links)
    for batch in batches(len(rows), scored.summary.beams):
        if any(row.tobytes() in known for row in scored.read("rewards_dbm", rows[batch])):
            noun = "sweeps" if scored.summary.measured else "links"
            return f"it holds some of the very {noun} that are scored"
    return None


def _shifted_copies(prior: Prior, scored: Cache) -> str | None:
    """Scored links at another level, perhaps rounded: Lowe's ratio test on their profiles.

    A copy is far nearer to its original than to the next nearest link. Even if profiles vary along
    one dimension only, chance gives a ratio under r to just a share r of links.
    """
    if len(prior.rewards_dbm) < _FEWEST_LINKS:
        return None
    rows = evenly(scored.summary.links, _SAMPLED_LINKS)
    asked_db, known_db = map(_profiles_db, (scored.read("rewards_dbm", rows), prior.rewards_dbm))
    known_squares, copies = (known_db**2).sum(axis=1), np.zeros(len(_COPY_RATIOS))
    for batch in batches(len(rows), len(known_db)):
        own_db = asked_db[batch]
        squares = known_squares - 2 * own_db @ known_db.T + (own_db**2).sum(axis=1)[:, None]
        nearest, next_nearest = np.partition(squares, 1, axis=1)[:, :2].T.clip(min=1e-9)
        copies += (np.sqrt(nearest / next_nearest)[:, None] < _COPY_RATIOS).sum(axis=0)
    if (copies >= np.maximum(_FEWEST_LINKS, _COPIED_SHARES * len(rows))).any():
        return "it holds links that are scored ones at another level of power"
    return None


def _profiles_db(rewards_dbm: np.ndarray) -> np.ndarray:
    """Each link's rewards under its best. Weak beams are levelled, as noise and nulls rule them."""
    relative_db = rewards_dbm.astype(float) - rewards_dbm.max(axis=1, keepdims=True)
    beams = relative_db.shape[1]
    strong = min(beams, max(8, beams // 4))
    return np.maximum(relative_db, np.sort(relative_db, axis=1)[:, [-strong]])


def _centred_profiles(rewards_dbm: np.ndarray) -> np.ndarray:
    """Unit vectors (links, arms) of how each link's profile differs from the mean of them all."""
    profiles_db = _profiles_db(rewards_dbm)
    profiles_db -= profiles_db.mean(axis=1, keepdims=True)
    profiles_db -= profiles_db.mean(axis=0)
    return profiles_db / np.linalg.norm(profiles_db, axis=1, keepdims=True).clip(min=1e-9)
