"""pr-track against its twin, and what it is for."""

import numpy as np
import pytest
from scipy.stats import ncx2, norm

from beamcli import LivePolicy, prepare
from beamcli.policies.pr_track.likelihood import ObservationModel
from tests.playing import play_cache
from tests.policies import track_twin

PAIRS = {"antennas": 8, "beams": 16, "user_antennas": 2, "user_beams": 4}
RADIOS = {
    "line": ({"beams": 60}, lambda: track_twin.line_radio(60)),
    "panel": ({"antennas": "4x4", "beams": 64}, track_twin.panel_radio),
    "pairs": (PAIRS, track_twin.paired_radio),
}


def rewards_dbm(problem, cosines, losses_db):
    directions = np.column_stack([cosines, np.zeros(len(cosines))])
    amplitudes = problem.codebook.responses(directions) * 10 ** (-np.array(losses_db)[:, None] / 20)
    if problem.user_codebook:
        amplitudes = amplitudes[:, :, None] * problem.user_codebook.responses(-directions)[:, None]
    return 10 * np.log10(abs(amplitudes.sum(axis=0).ravel()) ** 2 + 1e-5) - 70


@pytest.mark.parametrize(
    ("radio", "receiver"),
    [
        ("line", {}),
        ("panel", {}),
        ("pairs", {}),
        ("line", {"detect_dbm": -70, "report_step_db": 1}),
        ("line", {"thermal_dbm": -70}),
        ("pairs", {"thermal_dbm": -70, "detect_dbm": -72, "noise_db": 1}),
    ],
    ids=str,
)
def test_the_twin_makes_the_same_decisions(radio, receiver):
    settings, tables = RADIOS[radio]
    live, random = LivePolicy("pr-track", 300, **settings, **receiver), np.random.default_rng(0)
    problem, twin, arm = live.problem, None, live.choose()
    for step in range(299):
        # The level also falls far enough for the filter to move its reference.
        losses_db = np.array([20 * (100 < step < 180), 8]) + 30 * (step > 240)
        amplitude = 10 ** (rewards_dbm(problem, [step / 600, -0.6], losses_db)[arm] / 20)
        if problem.thermal_dbm:
            amplitude += 10 ** (problem.thermal_dbm / 20) * random.normal(0, 0.5**0.5, 2) @ [1, 1j]
        reading_dbm = 20 * np.log10(abs(amplitude)) + random.normal(0, problem.added_noise_db)
        live.report(reading_dbm)

        bound_dbm = problem.detect_dbm or -np.inf
        twin = twin or track_twin.TwinTracker(problem, tables(), float(max(reading_dbm, bound_dbm)))
        twin.add(arm, max(reading_dbm, bound_dbm), reading_dbm >= bound_dbm)
        advice, scores, arm = twin.scores(0, 0), twin.scores(3, 0.8), live.choose()
        assert advice[live.best()] == pytest.approx(advice.max(), abs=0.05), step
        assert scores[arm] == pytest.approx(scores.max(), abs=0.05), step


@pytest.mark.parametrize("snr_db", [-20, -5, 0, 3, 6, 10, 20])
@pytest.mark.parametrize("detected", [True, False])
def test_evidence_has_the_shape_of_the_rician_law(snr_db, detected):
    powers_db = np.linspace(-30, 30, 601)
    law = ncx2(2, 2 * 10 ** (powers_db / 10))
    exact = (law.pdf if detected else law.cdf)(2 * 10 ** (snr_db / 10))
    said = ObservationModel(0.0, 1.0).evidence(snr_db, detected)
    fitted = said.bump * norm.pdf(powers_db, said.value_dbm, said.variance**0.5)
    fitted += said.step * norm.cdf(said.edge_dbm, powers_db, said.edge_variance**0.5)
    assert fitted / fitted.max() == pytest.approx(exact / exact.max(), abs=0.25)


def episode_gaps_db(world, steps, lost=lambda step, random: False):
    """(15 episodes, steps). `world(step)` gives each path's cosine and loss in dB."""
    live, random = LivePolicy("pr-track", steps), np.random.default_rng(0)
    rows_dbm = [rewards_dbm(live.problem, *world(step)) for step in range(steps)]
    gaps_db = np.zeros((15, steps))
    for user in range(len(gaps_db)):
        live.reset(user=user)
        for step, row_dbm in enumerate(rows_dbm):
            gaps_db[user, step] = row_dbm.max() - row_dbm[live.choose()]
            reading_dbm = row_dbm[live.choose()] + random.normal(0, 3.6)
            live.report(None if lost(step, random) else reading_dbm, under_dbm=-156)
    return gaps_db


def drifting(step):
    return [step / 400 - 0.6], [step / 50]


def test_it_keeps_up_with_a_path_that_drifts_across_ten_beam_widths():
    assert np.median(episode_gaps_db(drifting, 500), axis=0)[50:].mean() < 1.5


def test_it_leaves_a_blocked_path_at_once_and_finds_it_again_in_time():
    def world(step):
        return [0.3, -0.4], [25 * (200 <= step < 400), 8]

    gaps_db = np.median(episode_gaps_db(world, 1300), axis=0)
    assert gaps_db[200] > 10
    assert gaps_db[240:400].mean() < 1.5
    assert gaps_db[400] > 5
    assert gaps_db[1100:].mean() < 1.5


def test_lost_reports_cost_little_even_if_the_first_is_one():
    lossy_db = episode_gaps_db(
        drifting, 500, lambda step, random: random.random() < 0.05 or not step
    )
    assert lossy_db.mean() < episode_gaps_db(drifting, 500).mean() + 0.5


def test_it_finds_the_path_again_after_a_long_silence():
    gaps_db = episode_gaps_db(lambda step: ([0.3], [0]), 1500, lambda step, _: 100 <= step < 1300)
    assert np.median(gaps_db, axis=0)[1400:].mean() < 1.5


def test_it_keeps_to_a_mask_and_plays_the_best_beam_in_it():
    live = LivePolicy("pr-track", None)
    row_dbm, allowed = rewards_dbm(live.problem, [0.5, -0.4], [0, 6]), np.arange(180) > 90
    beams = []
    for _ in range(300):
        beams.append(live.choose(allowed))
        live.report(row_dbm[beams[-1]])
    assert allowed[beams].all()
    assert np.median(row_dbm[beams[100:]]) > row_dbm[allowed].max() - 1


@pytest.mark.parametrize(
    ("radio", "speed_mps", "forget", "routes"),
    [
        ({}, 1.5, 0.93, 60),
        ({}, 15, 0.85, 60),
        ({"antennas": 64, "rotation": "90,0,0"}, 15, 0.85, 30),
        ({"antennas": "8x8", "beams": 256}, 15, 0.85, 30),
        ({"antennas": "16x16", "beams": 1024}, 1.5, 0.95, 30),
    ],
    ids=str,
)
def test_it_beats_tuned_forgetting_in_the_bundled_city(munich, radio, speed_mps, forget, routes):
    cache = prepare(out="other.h5", **radio).path if radio else munich
    settings = {"task": "track", "speed_mps": speed_mps, "horizon": 1000, "limit": routes}
    ours, theirs = (
        play_cache(cache, algo, slice(None), **settings).means["mean_gap_db"].mean()
        for algo in ("pr-track", f"pr-greedy:forget={forget}")
    )
    assert ours < 0.9 * theirs
