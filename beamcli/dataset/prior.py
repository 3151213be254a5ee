"""Another cache's links as a policy's hypotheses, refused where they would give the answer away."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, CacheSummary, open_cache
from beamcli.dataset.rewards import link_channels
from beamcli.errors import BeamcliError

LEAK_DISTANCE_M = 10.0

_MOST_REWARDS = 2**22
_SAME_MAST_M = 0.1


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


def read_prior(cache: Cache) -> Prior:
    """A cache as a prior, unchecked. `stations` index its own stations."""
    summary = cache.summary
    count = min(summary.links, _MOST_REWARDS // summary.beams)
    rows = np.arange(count) * summary.links // count
    return Prior(
        cache.read("rewards_dbm", rows),
        cache.read("position_m", rows) if "position_m" in cache else None,
        cache.read("station", rows),
        link_channels(cache, rows),
        summary.digest,
        summary.lineage,
        cache.read("probes_dbm", rows) if summary.probing_beams else None,
        cache.read("pass_index", rows) if "pass_index" in cache else None,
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
        if leak := _leak(cache, prior.rewards_dbm, scored, matches):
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


def _leak(prior: Cache, prior_dbm: np.ndarray, scored: Cache, matches: np.ndarray) -> str | None:
    first, second = prior.summary, scored.summary
    # Passes all cover one street, and stretches have no positions, so distance cannot judge them.
    same_division = first.division and first.division == second.division
    if same_division and first.settings["part"] != second.settings["part"]:
        return None
    return _neighbours(prior, scored, matches) or _copies(prior, prior_dbm, scored)


def _neighbours(prior: Cache, scored: Cache, matches: np.ndarray) -> str | None:
    for theirs, ours in np.argwhere(matches):
        if "position_m" not in prior or "position_m" not in scored:
            return "it comes from the same scenario, which has no positions to keep links apart"
        from scipy.spatial import KDTree  # Slow to import, and most runs have no prior.

        known_m = prior.column("position_m")[prior.column("station") == theirs]
        asked_m = scored.column("position_m")[scored.column("station") == ours]
        distances_m, _ = KDTree(known_m).query(asked_m, distance_upper_bound=2 * LEAK_DISTANCE_M)
        if (nearest_m := distances_m.min(initial=np.inf)) <= LEAK_DISTANCE_M:
            name = scored.summary.stations[ours]
            return f"it holds a link of {name} that is {nearest_m:.1f} m from a scored one"
    return None


def _copies(prior: Cache, prior_dbm: np.ndarray, scored: Cache) -> str | None:
    """Sweeps and matrices have no mast to go by, but a renamed copy repeats their very rows."""
    if None not in prior.summary.station_positions_m + scored.summary.station_positions_m:
        return None
    known = {row.tobytes() for row in prior_dbm}
    rows = np.arange(scored.summary.links)
    for block in np.array_split(rows, 1 + len(rows) * scored.summary.beams // _MOST_REWARDS):
        if any(row.tobytes() in known for row in scored.read("rewards_dbm", block)):
            return f"it holds some of the very {_noun(scored)} that are scored"
    return None


def _noun(cache: Cache) -> str:
    return "sweeps" if cache.summary.measured else "links"
