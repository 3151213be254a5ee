"""pr-bayes against a twin that has its own table and solves each Gaussian process afresh."""

import numpy as np
import pytest
from scipy.stats import ncx2, norm

from beamcli import LivePolicy
from beamcli.policies.contract import Problem
from beamcli.policies.pr_bayes import policy as optimist
from beamcli.policies.pr_bayes.evidence import Evidence, Hearing, as_value, moment_match
from beamcli.policies.pr_bayes.residual import ResidualProcess, prior_covariance
from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from tests.policies.lines import decibels, responses, separation

HORIZON = 80
# (antennas, beams) at each end.
LINE, PAIRS = [(16, 60)], [(8, 16), (2, 4)]


def channels_db(ends, count, random):
    """Two paths each, with the best arm at 0 dB."""
    amplitudes = np.array([1, 0.4])[:, None] * np.exp(2j * np.pi * random.random((count, 2, 1)))
    for antennas, beams in ends:
        at_end = responses(antennas, beams, random.uniform(-1, 1, (count, 2)))
        amplitudes = (amplitudes[..., None] * at_end[:, :, None]).reshape(count, 2, -1)
    gains_db = decibels(amplitudes.sum(axis=1))
    return np.maximum(gains_db - gains_db.max(axis=1, keepdims=True), -51)


def twin_covariance(ends):
    covariance = 2.5**2
    for end in ends:
        widths = separation(*end)
        bumps = np.exp(-((widths / 0.8) ** 2)) * (widths < 1.8)
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
        covariance = np.kron(covariance, bumps @ bumps.T)
    return covariance


def solved(covariance, beams, noise_variances):
    """Each reading's weight in the estimate at each beam, and the estimate's variances."""
    observed = covariance[np.ix_(beams, beams)] + np.diag(noise_variances)
    influence = np.linalg.solve(observed, covariance[beams])
    return influence, covariance.diagonal() - (influence * covariance[beams]).sum(axis=0)


def likelihood(evidence, rewards_dbm):
    bump = np.exp(-((rewards_dbm - evidence.value_dbm) ** 2) / (2 * evidence.variance))
    step = norm.cdf(evidence.bound_dbm, rewards_dbm, np.sqrt(evidence.bound_variance))
    return evidence.heard * bump + (1 - evidence.heard) * step


def by_quadrature(evidence, means_dbm, variances):
    """-2 log of the evidence's chance under each Gaussian belief, and its new mean and variance."""
    scores = np.linspace(-9, 9, 1201)
    rewards_dbm = means_dbm[:, None] + np.sqrt(variances)[:, None] * scores
    shares = likelihood(evidence, rewards_dbm) * norm.pdf(scores) * (scores[1] - scores[0])
    chances = shares.sum(axis=1)
    moved_dbm = (shares * rewards_dbm).sum(axis=1) / chances
    spreads = (shares * (rewards_dbm - moved_dbm[:, None]) ** 2).sum(axis=1) / chances
    return -2 * np.log(chances), moved_dbm, spreads


class Twin:
    """`readings` holds (beam, value, noise variance) for all that entered the residual."""

    def __init__(self, gains_db, covariance, level_dbm, level_variance):
        self.gains_db, self.covariance, self.readings = gains_db, covariance, []
        self.levels_dbm = np.full(len(gains_db), level_dbm)
        self.level_variances = np.full(len(gains_db), level_variance)
        self.deviances, self.tolerance = np.zeros(len(gains_db)), 18.0

    def residual(self, least_influence=0.0):
        """Each hypothesis's curve less its level's part, that part's factor, and the variances."""
        beams, values_dbm, noises = np.reshape(self.readings, (-1, 3)).T
        beams = beams.astype(int)
        influence, variances = solved(self.covariance, beams, noises)
        influence *= abs((beams[:, None] == beams) @ influence) > least_influence
        shapes_dbm = self.gains_db + (values_dbm - self.gains_db[:, beams]) @ influence
        return shapes_dbm, 1 - influence.sum(axis=0), variances

    def weigh(self, beam, evidence, sample, weights):
        shapes_dbm, lean, variance = (part[..., beam] for part in self.residual(0.03))
        expected_dbm = shapes_dbm + lean * self.levels_dbm
        shared = lean * self.level_variances
        spreads = variance + lean * shared
        if evidence.heard == 1:
            spreads = spreads + evidence.variance
            pulls, shrinking = (evidence.value_dbm - expected_dbm) / spreads, 1 / spreads
            least = self.deviances.min()
            self.deviances += pulls**2 * spreads + np.log(spreads / spreads.min())
            self.tolerance += 0.55 * (self.deviances.min() - least)
        else:
            deviances, moved_dbm, narrowed = by_quadrature(evidence, expected_dbm, spreads)
            pulls, shrinking = (
                (moved_dbm - expected_dbm) / spreads,
                (spreads - narrowed) / spreads**2,
            )
            self.deviances += deviances
        self.levels_dbm += shared * pulls
        self.level_variances -= shared**2 * shrinking.clip(0)
        value_dbm, noise = evidence.value_dbm, evidence.variance
        if evidence.heard < 1:
            agreed_dbm = weights @ (shapes_dbm + lean * self.levels_dbm)[sample]
            value_dbm, noise = as_value(evidence, agreed_dbm, variance)
        if evidence.heard == 1 or noise <= 1.5 * evidence.bound_variance:
            self.readings.append((beam, value_dbm, noise))


def twin_delegates(bank, uniforms):
    """From the kernel's own misfits, as a draw can turn on their last digits."""
    excess = bank.deviances.astype(float) - bank.deviances.min()
    weights = ((1 / (1 + excess / bank.tolerance()) + 1e-3) ** 8).reshape(-1, 256)
    totals, sample = np.zeros(256), np.arange(256)
    for place, lot in enumerate(uniforms):
        totals += weights[place]
        sample = np.where(weights[place] > lot * totals, 256 * place + np.arange(256), sample)
    kept = totals >= 1.6e-3 * totals.sum()
    return sample[kept], totals[kept] / totals[kept].sum()


def with_own_table(monkeypatch, ends, receiver):
    """A live policy on the twin's table, and that table in the policy's order and rounding."""
    own_db = channels_db(ends, 512, np.random.default_rng(3))
    monkeypatch.setattr(optimist, "table_of_gains_db", lambda *_: own_db.copy())
    names = "antennas", "beams", "user_antennas", "user_beams"
    live = LivePolicy(
        "pr-bayes", HORIZON, **dict(zip(names, np.ravel(ends).tolist(), strict=False)), **receiver
    )
    policy = live._stepper.built.state
    rounded_db = -0.2 * np.rint(own_db / -0.2)
    stored_db = -policy.posterior.step_db * policy.posterior.depths_by_beam.T
    order = [abs(rounded_db - row_db).sum(axis=1).argmin() for row_db in stored_db]
    assert sorted(order) == list(range(512))
    return live, policy, rounded_db[order]


@pytest.mark.parametrize(
    ("ends", "receiver"),
    [(LINE, {}), (PAIRS, {}), (LINE, {"detect_dbm": -78}), (PAIRS, {"thermal_dbm": -84})],
    ids=["line", "pairs", "a threshold", "thermal pairs"],
)
def test_the_twin_makes_the_same_decisions(monkeypatch, ends, receiver):
    live, policy, gains_db = with_own_table(monkeypatch, ends, receiver)
    hearing, bank, random = (
        policy.hearing,
        policy.posterior.bank,
        np.random.default_rng(4),
    )
    rewards_dbm, floor_dbm = (
        channels_db(ends, 1, random)[0] - 66,
        max(receiver.values(), default=-1e4),
    )

    def read(beam):
        if "thermal_dbm" in receiver:
            noise = 10 ** (floor_dbm / 20) * random.normal(size=2) @ [1, 1j] / np.sqrt(2)
            return 20 * np.log10(abs(10 ** (rewards_dbm[beam] / 20) + noise))
        return rewards_dbm[beam] + 3.6 * random.normal()

    twin, hold, weak_readings, longest_hold = None, 1, 0, 0
    while live.step < HORIZON:
        beam, held_dbm, seen = live.choose(), [], []
        while len(held_dbm) < hold and not seen:
            assert live.choose() == beam
            live.report(reading_dbm := read(beam))
            if reading_dbm >= floor_dbm + 12 * ("thermal_dbm" in receiver):
                held_dbm.append(reading_dbm)
            else:
                detected = "thermal_dbm" in receiver
                seen = [hearing.evidence(reading_dbm if detected else floor_dbm, 1, detected)]
        weak_readings, longest_hold = weak_readings + len(seen), max(longest_hold, len(held_dbm))
        if twin is None:
            start = max(reading_dbm, floor_dbm) + 18.0, (12.0 if seen else 300.0) ** 2
            twin = Twin(gains_db, twin_covariance(ends), *start)
        if held_dbm:
            seen.insert(0, hearing.evidence(np.mean(held_dbm), len(held_dbm), True))
        sample, weights = twin_delegates(bank, policy.posterior.sample.uniforms)
        for evidence in seen:
            twin.weigh(beam, evidence, sample, weights)

        excess = twin.deviances - twin.deviances.min()
        likely = excess < 12
        found = bank.deviances - bank.deviances.min()
        np.testing.assert_allclose(found[likely], excess[likely], atol=0.2)
        np.testing.assert_allclose(bank.levels_dbm[likely], twin.levels_dbm[likely], atol=0.15)
        if not receiver:
            assert bank.tolerance() == pytest.approx(twin.tolerance, rel=0.01)

        shapes_dbm, leans, variances = twin.residual()
        curves_dbm = shapes_dbm[sample] + bank.levels_dbm[sample, None] * leans
        means_dbm = weights @ curves_dbm
        np.testing.assert_allclose(policy.fitted_dbm(), means_dbm, atol=0.05)
        assert means_dbm[live.best()] == pytest.approx(means_dbm.max(), abs=0.05)
        if live.step < HORIZON:
            level_variances = bank.level_variances[sample]
            hopes_dbm = (
                curves_dbm + np.sqrt(variances) + 0.7 * np.sqrt(level_variances)[:, None] * leans
            )
            gap_db = max(floor_dbm - 2 - means_dbm.max(), 0)
            upsides_db = (hopes_dbm - means_dbm.max() - gap_db).clip(0)
            exploration_weight = 0.09 * (HORIZON - live.step)
            scores = (
                means_dbm
                - means_dbm.max()
                + exploration_weight * weights @ (upsides_db * (upsides_db + gap_db))
            )
            beam = live.choose()
            assert scores[beam] == pytest.approx(scores.max(), rel=0.01, abs=0.03), live.step
            doubt = variances[beam] + leans[beam] ** 2 * weights @ level_variances
            known = hearing.variance(means_dbm[beam]) / doubt
            hold = min(int(1 + 0.28 * known), HORIZON - live.step)
    assert longest_hold > 3
    assert (weak_readings > 2) == bool(receiver)


@pytest.mark.parametrize("heard", [0, 0.6, 0.999, 1])
def test_a_verdict_moves_a_belief_as_quadrature_does(heard):
    evidence = Evidence(*np.float32([heard, -80, 6, -78, 9]))
    means_dbm, variances = np.meshgrid([-110.0, -86, -79, -72, -66], [4.0, 40, 400])
    expected = by_quadrature(evidence, means_dbm.ravel(), variances.ravel())
    for mean_dbm, variance, deviance, moved_dbm, narrowed in zip(
        means_dbm.flat, variances.flat, *expected, strict=True
    ):
        if deviance < 25:
            verdict = moment_match(evidence, np.float32(mean_dbm), np.float32(variance))
            assert verdict.deviance == pytest.approx(deviance, abs=0.02)
            assert mean_dbm + variance * verdict.slope == pytest.approx(moved_dbm, abs=0.1)
            assert variance - variance**2 * verdict.curvature == pytest.approx(narrowed, rel=0.05)


@pytest.mark.parametrize("detected", [True, False])
@pytest.mark.parametrize("snr_db", [-20, -3, 0, 3, 6, 9, 15, 25])
def test_evidence_is_close_to_rices_likelihood(snr_db, detected):
    hearing = Hearing(added_variance=0.0, thermal_dbm=-87.0, floor_dbm=-87.0)
    rewards_db, power = np.linspace(-30, 35, 400), 10 ** (snr_db / 10)
    exact = (ncx2.pdf if detected else ncx2.cdf)(2 * power, 2, 2 * 10 ** (rewards_db / 10))
    ours = likelihood(hearing.evidence(snr_db - 87.0, 1, detected), rewards_db - 87)
    assert abs(ours / ours.max() - exact / exact.max()).max() < 0.25


def test_rounding_counts_as_noise():
    hearing = Hearing.of(Problem(8, 10, added_noise_db=2.0, report_step_db=6.0))
    assert hearing.evidence(-60.0, 1, True).variance == pytest.approx(4 + 3)


def test_a_full_residual_forgets_its_weakest_beam_exactly():
    covariance, random = twin_covariance([(16, 24)]), np.random.default_rng(5)
    residual = ResidualProcess.new(covariance)
    residual = residual._replace(beams=residual.beams[:6])
    residual.reset()
    beams, readings_dbm = np.array([3, 4, 9, 4, 5, 10, 11, 2]), random.normal(-70, 5, 8)
    readings_dbm[[1, 3, 5]] -= 30
    for beam, reading_dbm in zip(beams, readings_dbm, strict=True):
        residual.add(beam, reading_dbm, 4.0)
    kept = ~np.isin(beams, [4, 10])
    influence, variances = solved(covariance, beams[kept], np.full(5, 4.0))
    np.testing.assert_allclose(residual.variances, variances, atol=1e-3)
    np.testing.assert_allclose(residual.smoothed_dbm, readings_dbm[kept] @ influence, atol=1e-2)
    np.testing.assert_allclose(residual.unexplained, 1 - influence.sum(axis=0), atol=1e-4)
    slots = residual.influence[:5][np.argsort(residual.beams[:5])]
    np.testing.assert_allclose(slots, influence[np.argsort(beams[kept])], atol=1e-4)


@pytest.mark.parametrize("antennas", [2, 4, 16])
def test_the_residual_has_a_valid_covariance_where_directions_wrap(antennas):
    problem = Problem(60, 10, codebook=paper_codebook(AntennaArray((antennas, 1)), 60))
    assert np.linalg.eigvalsh(prior_covariance(problem, 2.5)).min() > -1e-4
