"""pr-track against a twin made of whole matrices in float64, and what it is for."""

import numpy as np
import pytest
from scipy.stats import norm

from beamcli import LivePolicy
from beamcli.policies.pr_track import beam_map as pr_track_map
from beamcli.policies.pr_track import path_filter as pr_track_path
from beamcli.policies.pr_track import tracker as pr_track
from beamcli.policies.pr_track.path_filter import MOTIONS
from tests.playing import play_cache


def transitions(count, row):
    """The chance of going from each (motion, direction) to each other, as one matrix."""
    _, _, _, _, changes = np.array(MOTIONS).T
    switching = np.diag(1 - changes) + changes[:, None] / len(MOTIONS)
    moves = []
    for motion in MOTIONS:
        chances = {
            1: motion.wander + max(motion.drift, 0),
            -1: motion.wander - min(motion.drift, 0),
        }
        chances |= {row: motion.wander, -row: motion.wander} if row < count else {}
        chances[0] = 1 - sum(chances.values())
        moves.append(sum(chance * np.eye(count, k=shift) for shift, chance in chances.items()))
    return np.einsum("ab,bjk->ajbk", switching, moves).reshape(len(MOTIONS) * count, -1)


def gaussian(weight, mean, variance):
    return np.array(np.broadcast_arrays(weight, weight * mean, weight * (mean**2 + variance)))


def observed(weight, mean, variance, seen, noise):
    deviation = np.sqrt(variance + noise)
    farthest = np.sqrt(-2 * pr_track_path.LEAST_EXPONENT)
    density = norm.pdf(np.minimum(abs(seen - mean) / deviation, farthest)) / deviation
    after = 1 / (1 / variance + 1 / noise)
    return gaussian(weight * density, after * (mean / variance + seen / noise), after)


class TwinPath:
    def __init__(self, gains_db, row, noise):
        count = len(gains_db)
        self.gains_db, self.noise, self.moves = gains_db, noise, transitions(count, row)
        weights = np.full((len(MOTIONS), count), 1 / (len(MOTIONS) * count))
        self.moments = gaussian(weights, 0, pr_track_path.JUMP_VARIANCE)
        self.habit = weights.sum(axis=0)

    def add(self, beam, reading_db):
        constants, gains_db = pr_track_path, self.gains_db[:, beam]
        _, _, growths, jumps, _ = np.array(MOTIONS).T[:, :, None]
        shares, last_db = self.moments[0].sum(axis=1, keepdims=True), self.moments[1].sum()
        weights, *sums = (self.moments.reshape(3, -1) @ self.moves).reshape(self.moments.shape)
        means_db = sums[0] / weights
        variances = sums[1] / weights - means_db**2 + growths

        landing = constants.RETURN_SHARE * self.habit + (1 - constants.RETURN_SHARE) / len(gains_db)
        ramp = (0.5 + (means_db - reading_db) / constants.OTHER_PATH_EDGE_DB).clip(0, 1)
        other = constants.OTHER_PATH_DENSITY * ramp * (gains_db < constants.MAIN_LOBE_DB)
        seen = reading_db - gains_db, self.noise
        self.moments = (
            observed((1 - jumps) * weights, means_db, variances, *seen)
            + observed(jumps * shares * landing, last_db, constants.JUMP_VARIANCE, *seen)
            + gaussian(weights * other, means_db, variances)
        )
        self.moments /= self.moments[0].sum()
        self.habit += constants.HABIT_RATE * (self.moments[0].sum(axis=0) - self.habit)

    def forecast(self):
        weights, firsts, _ = self.moments.sum(axis=1)
        curves_db = (firsts / weights)[:, None] + self.gains_db
        kept = weights * (weights > pr_track_path.LEAST_SHARE * weights.max())
        means_db = np.average(curves_db, 0, kept)
        return means_db, np.average((curves_db - means_db) ** 2, 0, kept)


class TwinMap:
    def __init__(self, prior, noise):
        self.prior, self.noise = prior, noise
        self.covariance, self.means_db = prior.copy(), np.zeros(len(prior))

    def add(self, beam, reading_db, fading):
        gains = self.covariance[beam] / (self.covariance[beam, beam] + self.noise)
        self.means_db += gains * (reading_db - self.means_db[beam])
        self.covariance -= np.outer(gains, self.covariance[beam])
        self.means_db += fading * (self.means_db.max() - pr_track_map.DEPTH_DB - self.means_db)
        self.covariance += fading * (self.prior - self.covariance)


def rewards_dbm(codebook, cosines, losses_db):
    directions = np.column_stack([cosines, np.zeros(len(cosines))])
    amplitudes = 10 ** (-np.array(losses_db) / 20)
    return 10 * np.log10(codebook.power(amplitudes[None], directions[None])[0] + 1e-5) - 70


@pytest.mark.parametrize("radio", [{"beams": 60}, {"antennas": "4x4", "beams": 64}], ids=str)
def test_the_twin_makes_the_same_decisions(radio):
    live, random = LivePolicy("pr-track", 300, **radio), np.random.default_rng(0)
    built, noise = pr_track.PrTrack.build(live.problem), 3.6**2 + pr_track.MISFIT_VARIANCE
    features = built.beam_map.features.astype(float)
    path = TwinPath(built.path.gains_db.astype(float), built.path.row, noise)
    beam_map, beam, readings_dbm = TwinMap(features.T @ features, noise), live.choose(), []
    for step in range(299):
        losses_db = [20 * (100 < step < 180), 8]
        row_dbm = rewards_dbm(live.problem.codebook, [step / 600, -0.6], losses_db)
        readings_dbm.append(row_dbm[beam] + random.normal(0, 3.6))
        live.report(readings_dbm[-1])

        path.add(beam, readings_dbm[-1] - readings_dbm[0])
        shares = path.moments[0].sum(axis=1)
        beam_map.add(beam, readings_dbm[-1] - readings_dbm[0], shares @ pr_track.FADING)
        means_db, variances = path.forecast()
        path_db = means_db + 0.8 * np.sqrt(variances + pr_track.MISFIT_VARIANCE)
        map_db = beam_map.means_db + 3 * np.sqrt(beam_map.covariance.diagonal())
        scores = map_db + shares @ pr_track.TRUST * path_db
        beam = live.choose()
        assert scores[beam] == pytest.approx(scores.max(), abs=0.05), step


def median_gaps_db(algo, world, steps):
    """Per step, over 15 episodes. `world(step)` gives each path's cosine and loss in dB."""
    live, random = LivePolicy(algo, steps), np.random.default_rng(0)
    rows_dbm = [rewards_dbm(live.problem.codebook, *world(step)) for step in range(steps)]
    gaps_db = np.zeros((15, steps))
    for user in range(len(gaps_db)):
        live.reset(user=user)
        for step, row_dbm in enumerate(rows_dbm):
            gaps_db[user, step] = row_dbm.max() - row_dbm[live.choose()]
            live.report(row_dbm[live.choose()] + random.normal(0, 3.6))
    return np.median(gaps_db, axis=0)


def test_it_keeps_up_with_a_path_that_drifts_across_ten_beam_widths():
    gaps_db = median_gaps_db("pr-track", lambda step: ([step / 400 - 0.6], [step / 50]), 500)
    assert gaps_db[50:].mean() < 1.5


def test_it_leaves_a_blocked_path_at_once_and_finds_it_again_in_time():
    def world(step):
        return [0.3, -0.4], [25 * (200 <= step < 400), 8]

    gaps_db = median_gaps_db("pr-track", world, 1300)
    assert gaps_db[200] > 10
    assert gaps_db[240:400].mean() < 1.5
    assert gaps_db[400] > 5
    assert gaps_db[1100:].mean() < 1.5


@pytest.mark.parametrize(("speed_mps", "forget"), [(1.5, 0.93), (15, 0.85)])
def test_it_beats_tuned_forgetting_in_the_bundled_city(munich, speed_mps, forget):
    settings = {"task": "track", "speed_mps": speed_mps, "horizon": 1000, "limit": 60}
    ours, theirs = (
        play_cache(munich, algo, slice(None), **settings).means["mean_gap_db"].mean()
        for algo in ("pr-track", f"pr-greedy:forget={forget}")
    )
    assert ours < 0.8 * theirs
