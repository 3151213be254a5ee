"""The true RSRP of every beam, from paths or from channels. The code calls it the reward.

With c_p = 10^(gain_p / 20) exp(j phase_p) (w^H a(departure_p)) (f^H a(arrival_p)) for a station
beam w and a user beam f, the mean power over a band B centred on the carrier is

    sum over p, q of c_p conj(c_q) sinc(B (delay_p - delay_q)).

B = 0 gives |sum of c_p|^2. With one antenna at the user, f^H a = 1.
"""

import numpy as np

from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook, batches, squared
from beamcli.radio.paths import Paths

TRANSMIT_DBM = 30.0
REWARD_DEPTH_DB = 100.0

# Paths that cancel leave rounding error, which must not pass for a signal.
_CANCELLED = 1e-12
# Batches of paths of this size stay in the processor's cache.
_VALUES_PER_BATCH = 2**16


def channels(paths: Paths, array: AntennaArray) -> np.ndarray:
    """Return the narrowband channels h (links, elements), summed over the paths in view.

    A path adds 10^(gain_db / 20) exp(j phase) times its steering vector.
    """
    summed = np.empty((len(paths.gain_db), array.elements), complex)
    for rows in batches(len(summed), paths.gain_db.shape[1] * array.elements):
        summed[rows] = array.channels(*_seen_paths(paths.at(rows), array))
    return summed


def band_factors(paths: Paths, array: AntennaArray, bandwidth_hz: float) -> np.ndarray:
    """Return vectors f_k such that a beam w has the mean gain sum_k |w^H f_k|^2 over the band.

    The result is (links, k, elements), with as many vectors as there are paths.

    With the paths' coherence sinc(B (delay_p - delay_q)) = V diag(lambda) V^T, and h_p the channel
    of path p alone, f_k = sqrt(lambda_k) sum over p of V[p, k] h_p.
    """
    amplitudes, directions = _seen_paths(paths, array)
    eigenvalues, eigenvectors = np.linalg.eigh(_coherence(paths, bandwidth_hz))
    roots = np.sqrt(eigenvalues.clip(min=0))[..., None] * eigenvectors.swapaxes(1, 2)
    return (roots * amplitudes[:, None]) @ array.steering(directions)


def in_view(paths: Paths, array: AntennaArray) -> np.ndarray:
    """Return a mask (links, paths) of the paths that exist and lie in the array's field of view."""
    seen = np.isfinite(paths.gain_db)
    if array.field_of_view_deg != AntennaArray.field_of_view_deg:
        seen[seen.copy()] = array.view(paths.azimuth_deg[seen], paths.zenith_deg[seen])[1]
    return seen


def rewards_dbm(
    paths: Paths,
    codebook: Codebook,
    blockage_db: float = 0.0,
    *,
    bandwidth_hz: float = 0.0,
    user_codebook: Codebook | None = None,
    user_bearing_deg: np.ndarray | None = None,
) -> np.ndarray:
    """The true RSRP in dBm when 30 dBm is sent, as float32 (links, beams).

    No value is more than 100 dB under its link's best, and a link that receives nothing has -inf.
    With a `user_codebook` of U beams, column s U + u is the pair of station beam s and user beam u,
    and `user_bearing_deg` (links,) rotates each user's array about z. `blockage_db` weakens
    each link's strongest path in view. With measured patterns, paths add in power.
    """
    links, slots = paths.gain_db.shape
    arms = codebook.beams * (user_codebook.beams if user_codebook else 1)
    width = codebook.array.elements
    if bandwidth_hz or user_codebook or not codebook.coherent:
        width = max(width, arms + slots if bandwidth_hz else codebook.beams)
    rewards = np.full((links, arms), -np.inf, np.float32)

    # Links with similar numbers of paths share a batch, so that little work goes into padding.
    lengths = (np.isfinite(paths.gain_db) * np.arange(1, slots + 1)).max(axis=1, initial=0)
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        longest = lengths[waiting[0]]
        rows, waiting = np.split(waiting, [1 + _VALUES_PER_BATCH // max(longest * width, arms)])
        batch = paths.at(rows, slice(longest))
        amplitudes, directions = _seen_paths(batch, codebook.array)
        strongest = np.arange(len(rows)), abs(amplitudes).argmax(axis=1)
        amplitudes[strongest] *= 10 ** (-blockage_db / 20)
        at_user = amplitudes[..., None]
        if user_codebook:
            bearing_deg = 0.0 if user_bearing_deg is None else user_bearing_deg[rows, None]
            at_user = at_user * _user_responses(batch, user_codebook, bearing_deg)

        if bandwidth_hz and codebook.coherent:
            power = _band_power(codebook.responses(directions), at_user, batch, bandwidth_hz)
        elif user_codebook:
            power = pair_power(codebook, directions, at_user)
        else:
            power = codebook.power(amplitudes, directions)
        rewards[rows] = _floored_dbm(power, _CANCELLED * squared(amplitudes[strongest]))
    return rewards


def matrix_rewards_dbm(
    matrices: np.ndarray, codebook: Codebook, user_codebook: Codebook | None = None
) -> np.ndarray:
    """The RSRP (links, beams) of channels (links, subcarriers, antennas, user antennas).

    A pair's power is |sum over n, m of conj(w[n]) conj(f[m]) H[n, m]|^2, averaged over subcarriers.
    """
    assert codebook.weights is not None
    user_weights = user_codebook.weights if user_codebook else np.ones((1, 1))
    assert user_weights is not None
    links, subcarriers, antennas, _ = matrices.shape
    user_beams = len(user_weights)
    rewards = np.empty((links, codebook.beams * user_beams), np.float32)
    for rows in batches(links, subcarriers * user_beams * max(antennas, codebook.beams)):
        per_user_beam = np.tensordot(matrices[rows], user_weights.conj(), (3, 1))
        received = np.tensordot(per_user_beam, codebook.weights.conj(), (2, 1))
        power = squared(received).mean(axis=1).swapaxes(1, 2)
        rewards[rows] = _floored_dbm(power.reshape(len(power), -1), 0.0)
    return rewards


def _seen_paths(paths: Paths, array: AntennaArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the paths' complex amplitudes (links, paths) and directions (links, paths, 2).

    The amplitude is 0 where a path is absent or outside the field of view.
    """
    used = np.isfinite(paths.gain_db)
    gain_db, phase_deg = paths.gain_db[used].astype(float), paths.phase_deg[used].astype(float)
    amplitudes, directions = np.zeros(used.shape, complex), np.zeros((*used.shape, 2))
    directions[used], seen = array.view(paths.azimuth_deg[used], paths.zenith_deg[used])
    amplitudes[used] = seen * 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
    return amplitudes, directions


def _user_responses(
    paths: Paths, user_codebook: Codebook, bearing_deg: np.ndarray | float
) -> np.ndarray:
    """Each user beam's amplitude f^H a(arrival) for each path: (links, paths, user beams)."""
    assert paths.arrival_azimuth_deg is not None
    assert paths.arrival_zenith_deg is not None
    azimuth_deg = np.nan_to_num(paths.arrival_azimuth_deg).astype(float) - bearing_deg
    directions, _ = user_codebook.array.view(azimuth_deg, np.nan_to_num(paths.arrival_zenith_deg))
    return user_codebook.responses(directions)


def pair_power(codebook: Codebook, directions: np.ndarray, at_user: np.ndarray) -> np.ndarray:
    """Return the narrowband power gain (links, pairs) of every station beam with every user beam.

    `directions` (links, paths, 2) are those at the station. `at_user` (links, paths, user beams) is
    each path's complex amplitude through each user beam.
    """
    at_station = codebook.responses(directions).swapaxes(1, 2)
    power = squared(at_station @ at_user) if codebook.coherent else at_station**2 @ squared(at_user)
    return power.reshape(len(power), -1)


def _band_power(
    at_station: np.ndarray, at_user: np.ndarray, paths: Paths, bandwidth_hz: float
) -> np.ndarray:
    """Return each beam pair's power gain (links, pairs), averaged over the band.

    `at_station` and `at_user` (links, paths, beams) multiply to give a path's amplitude for a pair.
    """
    coherence = _coherence(paths, bandwidth_hz)
    terms = (at_station[..., None] * at_user[..., None, :]).reshape(*paths.gain_db.shape, -1)
    # The coherence is real and symmetric, so the real and imaginary parts have no cross term.
    parts = np.ascontiguousarray(terms).view(float)
    power = np.einsum("lpa,lpa->la", parts, coherence @ parts)
    return power[:, ::2] + power[:, 1::2]


def _coherence(paths: Paths, bandwidth_hz: float) -> np.ndarray:
    """The correlation sinc(B (delay_p - delay_q)) of paths over a band: (links, paths, paths)."""
    assert paths.delay_s is not None
    cycles = bandwidth_hz * np.nan_to_num(paths.delay_s).astype(float)
    return np.sinc(cycles[:, :, None] - cycles[:, None, :])


def _floored_dbm(power: np.ndarray, silence: np.ndarray | float) -> np.ndarray:
    """Convert linear gains (links, beams) to RSRP in dBm, at most 100 dB under the link's best.

    A link whose highest gain is not above `silence` gets -inf for every beam.
    """
    best = power.max(axis=1)
    heard = best > silence
    floored = np.maximum(power[heard], best[heard, None] * 10 ** (-REWARD_DEPTH_DB / 10))
    rewards = np.full(power.shape, -np.inf, np.float32)
    rewards[heard] = TRANSMIT_DBM + 10 * np.log10(floored)
    return rewards
