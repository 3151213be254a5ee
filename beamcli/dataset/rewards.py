"""Rewards that a cache does not store, worked out from its paths or channels.

`rows` are ascending rows of the cache. Everything is at the 30 dBm that the cache assumes.
"""

from collections.abc import Iterator

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.radio.channel import (
    REWARD_DEPTH_DB,
    TRANSMIT_DBM,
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
        return f"the arms of {cache.path} are beam pairs; prepare it without --user-antennas"
    if not cache.codebook.coherent:
        return f"{cache.path} has measured patterns and no array; prepare it without --patterns"
    return None


def probe_rewards_dbm(cache: Cache, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rewards of beams `weights` (probes, antennas): float32 (links, probes).

    As in the cache, none is more than 100 dB under the link's best data beam.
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
    """The rewards with each link's strongest path weakened: float32 (links, arms). Needs paths.

    `bearing_deg` (links,) turns the users' arrays otherwise than the cache does.
    """
    assert cache.codebook is not None
    blocked_dbm = _traced_dbm(cache, rows, cache.codebook, blockage_db, bearing_deg)
    # The weakened path could cancel another exactly.
    silent = np.isneginf(blocked_dbm[:, 0])
    blocked_dbm[silent] = _floor_dbm(cache, rows[silent]) - blockage_db
    return blocked_dbm


def link_channels(cache: Cache, rows: np.ndarray) -> np.ndarray | None:
    """h (links, antennas) such that any beam's reward is 10 log10 |w^H h|^2 dBm, if there is one.

    There is none for sweeps, measured patterns, pairs, or a mean over a band.
    """
    if probe_refusal(cache) or cache.summary.bandwidth_hz:
        return None
    assert cache.codebook is not None
    amplitude = 10 ** (TRANSMIT_DBM / 20)
    if "channels" in cache:
        narrowband = cache.shape("channels")[1] == 1
        return amplitude * cache.read("channels", rows)[:, 0] if narrowband else None
    summed = np.empty((len(rows), cache.codebook.array.elements), np.complex64)
    for own, codebook in _by_rotation(cache, rows, cache.codebook):
        summed[own] = amplitude * channels(cache.paths(rows[own]), codebook.array)
    return summed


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
    for own, turned in _by_rotation(cache, rows, codebook):
        traced_dbm[own] = rewards_dbm(
            cache.paths(rows[own]),
            turned,
            blockage_db,
            bandwidth_hz=cache.summary.bandwidth_hz,
            user_codebook=cache.user_codebook,
            user_bearing_deg=None if bearing_deg is None else bearing_deg[own],
        )
    return traced_dbm


def _by_rotation(
    cache: Cache, rows: np.ndarray, codebook: Codebook
) -> Iterator[tuple[np.ndarray, Codebook]]:
    """For each station, which of `rows` are its own, and the codebook turned as it is."""
    stations = cache.read("station", rows)
    for station in np.unique(stations):
        x_deg, y_deg, z_deg = cache.summary.station_rotations_deg[station]
        yield stations == station, codebook.turned((x_deg, y_deg, z_deg))


def _floor_dbm(cache: Cache, rows: np.ndarray) -> np.ndarray:
    return cache.read("rewards_dbm", rows).max(axis=1, keepdims=True) - REWARD_DEPTH_DB
