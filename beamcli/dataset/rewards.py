"""True RSRP that a cache does not store, computed from its paths or channels.

`rows` are ascending rows of the cache. Every result is for a transmit power of 30 dBm, and includes
the errors of the station's array.
"""

from collections.abc import Iterator

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.radio.channel import (
    REWARD_DEPTH_DB,
    TRANSMIT_DBM,
    band_factors,
    channels,
    matrix_rewards_dbm,
    rewards_dbm,
)
from beamcli.radio.codebook import Codebook, batches


def probe_refusal(cache: Cache) -> str | None:
    """Why the cache cannot give the power of a beam outside its codebook; None if it can."""
    if cache.summary.measured or cache.codebook is None:
        return f"{cache.path} holds measured sweeps, which give no power for any other beam"
    if cache.user_codebook:
        return f"{cache.path} has beam pairs; prepare it without --user-antennas"
    if not cache.codebook.coherent:
        return f"{cache.path} has measured patterns and no array; prepare it without --patterns"
    return None


def probe_rewards_dbm(cache: Cache, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The true RSRP of the beams `weights` (probes, antennas): float32 (links, probes).

    As in the cache, no value is more than 100 dB under the link's best data beam.
    """
    assert cache.codebook is not None
    probes = Codebook(cache.codebook.array, np.asarray(weights, complex))
    if "channels" in cache:
        probes_dbm = np.empty((len(rows), probes.beams), np.float32)
        for part in batches(len(rows), probes.array.elements * cache.shape("channels")[1]):
            matrices = cache.read("channels", rows[part])[..., None]
            probes_dbm[part] = matrix_rewards_dbm(matrices, probes)
    else:
        probes_dbm = _traced_dbm(cache, rows, probes, 0.0, None)
    return np.maximum(probes_dbm, _floor_dbm(cache, rows))


def blocked_rewards_dbm(
    cache: Cache, rows: np.ndarray, blockage_db: float, bearing_deg: np.ndarray | None = None
) -> np.ndarray:
    """The true RSRP (links, beams) with each link's strongest path weakened by `blockage_db`.

    The cache must have paths. `bearing_deg` (links,) replaces the rotations of the users' arrays.
    """
    assert cache.codebook is not None
    blocked_dbm = _traced_dbm(cache, rows, cache.codebook, blockage_db, bearing_deg)
    # The weakened path could cancel another exactly.
    silent = np.isneginf(blocked_dbm[:, 0])
    blocked_dbm[silent] = _floor_dbm(cache, rows[silent]) - blockage_db
    return blocked_dbm


def channel_factors(cache: Cache, rows: np.ndarray) -> np.ndarray:
    """Return vectors f_k (links, rank, antennas) that give a beam w the RSRP sum_k |w^H f_k|^2 mW.

    The rank is 1 unless the RSRP is a mean over a band or over time, and it is never more than the
    number of antennas. `probe_refusal(cache)` must be None.
    """
    assert cache.codebook is not None
    amplitude = 10 ** (TRANSMIT_DBM / 20)
    if "channels" in cache:
        stored = cache.read("channels", rows)
        return amplitude / stored.shape[1] ** 0.5 * stored
    elements, bandwidth_hz = cache.codebook.array.elements, cache.summary.bandwidth_hz
    slots = cache.shape("paths/gain_db")[1]
    rank = min(slots, elements) if bandwidth_hz else 1
    factors = np.empty((len(rows), rank, elements), np.complex64)
    for own, codebook in _by_station(cache, rows, cache.codebook):
        for batch in batches(len(own), slots * max(slots, elements)):
            paths = cache.paths(rows[own[batch]])
            if bandwidth_hz:
                # With F = QR, |F conj(w)| = |R conj(w)| for every beam w.
                band = band_factors(paths, codebook.array, bandwidth_hz)
                terms = np.asarray(np.linalg.qr(band, mode="r"))
            else:
                terms = channels(paths, codebook.array)[:, None]
            factors[own[batch]] = amplitude * terms
    return factors


def link_channels(cache: Cache, rows: np.ndarray) -> np.ndarray | None:
    """Channels h (links, antennas) such that beam w has the RSRP |w^H h|^2 mW.

    The result is None for measured sweeps or patterns, beam pairs, or a mean over a band or time.
    """
    subcarriers = cache.shape("channels")[1] if "channels" in cache else 1
    if probe_refusal(cache) or cache.summary.bandwidth_hz or subcarriers > 1:
        return None
    return channel_factors(cache, rows)[:, 0]


def _traced_dbm(
    cache: Cache,
    rows: np.ndarray,
    codebook: Codebook,
    blockage_db: float,
    bearing_deg: np.ndarray | None,
) -> np.ndarray:
    if bearing_deg is None and cache.user_codebook:
        bearing_deg = cache.read("user_bearing_deg", rows)
    traced_dbm = np.empty((len(rows), codebook.beams * cache.summary.user_beams), np.float32)
    for own, actual in _by_station(cache, rows, codebook):
        traced_dbm[own] = rewards_dbm(
            cache.paths(rows[own]),
            actual,
            blockage_db,
            bandwidth_hz=cache.summary.bandwidth_hz,
            user_codebook=cache.user_codebook,
            user_bearing_deg=None if bearing_deg is None else bearing_deg[own],
        )
    return traced_dbm


def _by_station(
    cache: Cache, rows: np.ndarray, codebook: Codebook
) -> Iterator[tuple[np.ndarray, Codebook]]:
    """Yield each station's indices into `rows`, and `codebook` with its rotation and errors."""
    stations = cache.read("station", rows)
    for station in np.unique(stations):
        x_deg, y_deg, z_deg = cache.summary.station_rotations_deg[station]
        gains = None if cache.element_gains is None else cache.element_gains[station]
        actual = codebook.turned((x_deg, y_deg, z_deg)).with_element_gains(gains)
        yield np.flatnonzero(stations == station), actual


def _floor_dbm(cache: Cache, rows: np.ndarray) -> np.ndarray:
    return cache.read("rewards_dbm", rows).max(axis=1, keepdims=True) - REWARD_DEPTH_DB
