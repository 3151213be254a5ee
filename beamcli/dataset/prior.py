"""A cache as a policy's training set, which `prior=` names."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.identity import record_of
from beamcli.dataset.links import evenly
from beamcli.dataset.rewards import link_channels
from beamcli.provenance.training_record import Comparison, TrainingRecord, check_record, in_frame_of

_MOST_REWARDS = 2**22


class Prior(NamedTuple):
    """The links that a policy may learn from, thinned evenly to at most 2^22 values of RSRP.

    rewards_dbm: float32 (links, beams), the true RSRP.
    positions_m: float32 (links, 3), or None. GPS positions are in the scored cache's frame.
    stations: (links,), each link's station as an index in the scored cache, or -1 if absent there.
    channels: complex (links, antennas), such that a beam's RSRP is 10 log10 |w^H h|^2 dBm when
        30 dBm is sent. They include the element errors of the training set's array. The field is
        None for measured sweeps, measured patterns, beam pairs, or a mean over a band.
    probes_dbm: float32 (links, probes), the RSRP of probing beams, if both caches have the same.
    passes: (links,), the measured pass of each link, if known.
    record: the array, the codebook and the identities of these links.
    overlaps: whether the links overlap the scored ones, which only `allow_overlap` permits.
    """

    rewards_dbm: np.ndarray
    positions_m: np.ndarray | None
    stations: np.ndarray
    channels: np.ndarray | None
    digest: str
    probes_dbm: np.ndarray | None = None
    passes: np.ndarray | None = None
    path: Path | None = None
    record: TrainingRecord | None = None
    overlaps: bool = False


def read_prior(cache: Cache, rows: np.ndarray | None = None) -> Prior:
    """Read a cache, or its `rows`, as a training set. `stations` then index this same cache."""
    summary = cache.summary
    if rows is None:
        rows = evenly(summary.links, _MOST_REWARDS // summary.beams)
    record = record_of(cache).take(rows)
    return Prior(
        rewards_dbm=cache.read("rewards_dbm", rows),
        positions_m=record.links.get("position_m"),
        stations=record.links["station"],
        channels=link_channels(cache, rows),
        digest=summary.digest,
        probes_dbm=cache.read("probes_dbm", rows) if summary.probing_beams else None,
        passes=record.links.get("pass_index"),
        path=cache.path,
        record=record,
    )


def load_prior(path: Path, scored: Cache, allow_overlap: bool = False) -> Prior:
    """Read the cache at `path` as a training set for a run on the cache `scored`.

    It is refused if its array or codebook differs, or if its links overlap the scored ones without
    `allow_overlap`.
    """
    scored_record = record_of(scored)
    with open_cache(path) as cache:
        record = record_of(cache)
        overlaps = check_record(record, scored_record, f"The training set {path}", allow_overlap)
        prior = read_prior(cache)
        if not _same_probing_beams(cache, scored):
            prior = prior._replace(probes_dbm=None)
    if prior.positions_m is not None:
        prior = prior._replace(positions_m=in_frame_of(scored_record, record, prior.positions_m))
    same = Comparison(record, scored_record).same_stations()
    scored_stations = np.where(same.any(axis=1), same.argmax(axis=1), -1)
    return prior._replace(stations=scored_stations[prior.stations], overlaps=overlaps)


def _same_probing_beams(first: Cache, second: Cache) -> bool:
    codebooks = filter(None, (first.probing_codebook, second.probing_codebook))
    same_weights = len({codebook.digest for codebook in codebooks}) < 2
    return same_weights and first.summary.probing_beams == second.summary.probing_beams
