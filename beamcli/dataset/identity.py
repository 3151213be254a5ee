"""The identity of a cache's links, as a `TrainingRecord`.

Within one source, a link is known by its station and its user's number. Between sources it is
known by its fingerprint: a 64-bit hash of its paths, its channel or its sweep, as the source holds
them. A fingerprint does not depend on the codebook, the array's errors or the part that was kept.
"""

from functools import lru_cache

import numpy as np

from beamcli.dataset.cache import Cache
from beamcli.declarations import flag_of
from beamcli.provenance.training_record import BeamSetup, TrainingRecord
from beamcli.radio.codebook import batches
from beamcli.radio.paths import BASIC_FIELDS

# Unrelated sweeps with fewer readings can be equal by chance, so they get no fingerprint.
_FEWEST_READINGS, _FEWEST_ROUNDED_READINGS = 4, 16


@lru_cache(maxsize=2)
def record_of(cache: Cache) -> TrainingRecord:
    """Build the `TrainingRecord` of a cache: its antenna array, its codebook and all its links."""
    summary = cache.summary
    names = ("station", "user", "position_m", "pass_index")
    links = {name: cache.column(name) for name in names if name in cache}
    links["best_beam"] = np.empty(summary.links)
    links["fingerprint"] = np.empty(summary.links, np.uint64)
    for batch in batches(summary.links, summary.beams):
        rows = np.arange(batch.start, batch.stop)
        rewards_dbm = cache.read("rewards_dbm", rows)
        station_beams = rewards_dbm.argmax(axis=1) // summary.user_beams
        links["best_beam"][rows] = station_beams * summary.user_beams / summary.beams
        links["fingerprint"][rows] = _fingerprints(cache, rows, rewards_dbm)
    return TrainingRecord(
        BeamSetup.of(summary.beams, cache.codebook, summary.user_beams, cache.user_codebook),
        summary.source_digest,
        summary.stations,
        summary.station_positions_m,
        summary.station_rotations_deg,
        [flag_of(name) for name in ("conjugate", "reverse_beams") if summary.settings.get(name)],
        summary.origin_deg,
        links,
    )


def channel_fingerprints(channels: np.ndarray) -> np.ndarray:
    """Hash each channel (links, antennas) to a uint64, ignoring element order and conjugation."""
    parts = abs(np.hstack([channels.real, channels.imag]))
    return _hashed(_bits(np.sort(parts, axis=1), dropped=8))


def _fingerprints(cache: Cache, rows: np.ndarray, rewards_dbm: np.ndarray) -> np.ndarray:
    summary = cache.summary
    if "fingerprint" in cache:
        return cache.read("fingerprint", rows)
    if summary.measured:
        probes_dbm = [cache.read("probes_dbm", rows)] if summary.probing_beams else []
        return _sweep_fingerprints(np.hstack([rewards_dbm, *probes_dbm]), summary.detect_dbm)
    if "channels" in cache:
        # Formats 2 and 3 store no fingerprints, and their channels include the array's errors.
        channels = cache.read("channels", rows)[:, 0]
        if cache.element_gains is not None:
            gains = cache.element_gains[cache.read("station", rows)]
            channels = channels / np.where(gains == 0, 1, gains)
        return channel_fingerprints(channels)
    if "paths" in cache and summary.location != "synthetic":
        first_paths = [cache.read(f"paths/{name}", rows)[:, 0] for name in BASIC_FIELDS]
        fingerprints = _hashed(_bits(np.column_stack(first_paths), dropped=0))
        return np.where(np.isnan(first_paths[0]), 0, fingerprints)
    return np.zeros(len(rows), np.uint64)


def _sweep_fingerprints(sweeps_dbm: np.ndarray, detect_dbm: float | None) -> np.ndarray:
    """Hash each sweep's detected readings to a uint64, which reversing the beams does not change.

    A sweep with too few detected readings gets 0, which means no fingerprint.
    """
    detected = sweeps_dbm >= (-np.inf if detect_dbm is None else detect_dbm)
    readings_dbm = np.where(detected, sweeps_dbm, 0)
    in_tenths_of_db = (abs(readings_dbm - readings_dbm.round(1)) < 1e-4).all(axis=1)
    fewest = np.where(in_tenths_of_db, _FEWEST_ROUNDED_READINGS, _FEWEST_READINGS)
    bits = _bits(readings_dbm, dropped=6)
    fingerprints = np.minimum(_hashed(bits), _hashed(bits[:, ::-1]))
    return np.where(detected.sum(axis=1) >= fewest, fingerprints, 0)


def _bits(values: np.ndarray, dropped: int) -> np.ndarray:
    """Return each value's float32 bits without the `dropped` lowest, which saving may change."""
    return (values.astype(np.float32).view(np.uint32) >> dropped).astype(np.uint64)


def _hashed(bits: np.ndarray) -> np.ndarray:
    """The multilinear hash of each row: its dot product with fixed odd numbers, modulo 2^64."""
    return bits @ (np.random.PCG64(0).random_raw(bits.shape[1]) | np.uint64(1))
