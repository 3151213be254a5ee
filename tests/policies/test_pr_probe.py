"""pr-probe against a slow posterior, and what each of its settings promises."""

import numpy as np
import pytest
from scipy import stats

from beamcli import BeamcliError, LivePolicy, open_cache, prepare
from beamcli.policies.inference.observation import relative_variance, rician_log_likelihood
from beamcli.policies.inference.resampling import systematic_sample
from beamcli.policies.pr_probe.constants import FITTED
from beamcli.policies.pr_probe.first_round import phase_gradient
from beamcli.policies.pr_probe.particle_prior import DIFFUSE, LOG_POSTERIOR, MAIN
from beamcli.policies.pr_probe.probe_set import gain_in, spread_in
from beamcli.radio.codebook import Codebook
from tests.playing import play_cache
from tests.policies.probed import measured_sweeps

RADIO = {"antennas": 32, "beams": 64, "codebook": "dft"}
QUIET = {"task": "probe", "thermal_dbm": -87, "snr_db": 30}
SOME = slice(200)


def synthetic(folder, **errors):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return prepare("synthetic", folder / "links.h5", links=200, paths=2, **RADIO, **errors).path


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    return synthetic(tmp_path_factory.mktemp("ideal"))


@pytest.fixture(scope="module")
def faulty_links(tmp_path_factory):
    return synthetic(tmp_path_factory.mktemp("faulty"), phase_error_deg=40, gain_error_db=2)


def within_1db(path, algo, rows=SOME, **settings):
    return play_cache(path, algo, rows, **QUIET | settings).means["within_1db"].mean()


def state_after(played):
    with played.job.runner(played.chunk) as player:
        player.play(0, 1)
        return player.state


def slow_posterior(gains, separation, shares, arms, readings_dbm, count=2_400_000):
    """Channels drawn from the documented prior, and their weights by two likelihoods.

    The first is Rice's exact density, and the second is the shared approximation of it.
    """
    random, beams = np.random.default_rng(0), RADIO["beams"]
    best = gains[:, :beams].argmax(axis=1)
    around = np.exp(-separation[best][:, best] / FITTED.spread_widths) / np.bincount(best)[best]
    spreads = around @ gains / around.sum(axis=1, keepdims=True)

    directions = random.choice(len(gains), (2, count), p=shares)
    snr_db = random.uniform(15, 50, count)
    main = 10 ** (snr_db / 10)
    powers = main * 10 ** (-random.uniform(0, FITTED.second_loss_db, count) * [[0], [1]] / 10)
    means_db = [[FITTED.diffuse_loss_db], [FITTED.spread_loss_db]]
    diffuse_db, spread_db = -random.normal(means_db, FITTED.loss_deviation_db, (2, count))
    spread_db += FITTED.spread_slope * (diffuse_db + FITTED.diffuse_loss_db)
    prior = np.minimum(snr_db - FITTED.usual_snr_db, 0) / FITTED.snr_scale_db
    logs = np.tile(np.where(np.maximum(diffuse_db, spread_db) < 0, prior, -np.inf), (2, 1))
    misfit = relative_variance(FITTED.misfit_db**2)
    for arm, measured in zip(arms, 10 ** ((readings_dbm + 87) / 10), strict=True):
        parts = powers * gains[directions, arm]
        signal, noise = parts.max(axis=0), 1 + parts.min(axis=0) + main * 10 ** (diffuse_db / 10)
        noise += 10 ** (spread_db / 10) * (powers * spreads[directions, arm]).sum(axis=0)
        scale = np.sqrt((noise + misfit * measured) / 2)
        logs[0] += stats.rice.logpdf(np.sqrt(measured), np.sqrt(signal) / scale, scale=scale)
        logs[1] += shared_log_likelihoods(measured, signal, noise, misfit)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    return best[directions[0]], diffuse_db, weights / weights.sum(axis=1, keepdims=True)


def shared_log_likelihoods(measured, signals, noises, relative):
    """`rician_log_likelihood` on arrays. A few values are checked against the kernel itself."""
    variances = noises + relative * np.sqrt(measured * (signals + noises))
    roots = np.sqrt(variances**2 + 4 * measured * signals)
    logs = -np.maximum((measured + signals - roots) / variances + 1, 0)
    logs -= np.log((noises + relative * measured) ** 2 * roots / variances) / 2
    for log, signal, noise in zip(logs[:5], signals, noises, strict=False):
        arguments = map(np.float32, (measured, signal, noise, relative))
        assert rician_log_likelihood(*arguments) == pytest.approx(log, abs=0.01, rel=1e-3)
    return logs


@pytest.mark.slow
@pytest.mark.parametrize("row", [0, 1])
def test_the_particles_are_the_posterior_that_plain_sampling_gives(row, links):
    unknown_level = {
        "task": "probe",
        "thermal_dbm": -87,
        "transmit_dbm": power_for_30_db(links, row),
    }
    played = play_cache(links, "pr-probe:panels=64,moves=200", [row], horizon=4, **unknown_level)
    policy, trace = state_after(played), played.trace
    assert len(set(trace.arms)) == 4
    with open_cache(links) as cache:
        codebook = cache.codebook
    arms = Codebook(codebook.array, np.vstack([codebook.weights, policy.probing_beams()]))
    gains = abs(arms.responses(codebook.direction_grid(0.5))) ** 2 / RADIO["antennas"]
    prior, particles = policy.posterior.prior, policy.posterior.particles
    shares = np.exp(prior.main_logs[0].astype(float))
    best, diffuse_db, (exact, shared) = slow_posterior(
        gains, codebook.separation, shares / shares.sum(), trace.arms, trace.readings_dbm
    )
    best_beams = policy.selector.panel.peak_beams[particles[0].astype(int)]
    ours = np.bincount(best_beams, minlength=RADIO["beams"]) / len(best_beams)
    assert abs(ours - np.bincount(best, exact, RADIO["beams"])).sum() / 2 < 0.1
    # With the likelihood that the filter uses, only sampling error is left. The diffuse power has a
    # deviation near 12 dB, so 1 dB is three standard errors of 1,300 independent draws.
    assert abs(np.mean(particles[DIFFUSE] - particles[MAIN]) - shared @ diffuse_db) < 1


def power_for_30_db(links, row):
    with open_cache(links) as cache:
        return 30 + (-87 + 30) - float(cache.read("rewards_dbm", np.array([row])).max())


def test_resampling_gives_each_particle_its_share():
    weights, parents = np.random.default_rng(0).exponential(size=200) ** 3, np.zeros(200, np.uint32)
    systematic_sample(weights, 0.3, parents)
    assert abs(np.bincount(parents, minlength=200) - 200 * weights / weights.sum()).max() < 1


@pytest.mark.parametrize("row", range(4))
def test_the_next_probe_settles_about_as_much_as_any(links, row):
    """This sums over all pairs of the panel, where the policy takes a sample of them."""
    played = play_cache(links, "pr-probe", [row], horizon=3, **QUIET)
    with played.job.runner(played.chunk) as player:
        policy, turn = player.state, player.simulation.shown
        policy.reset(turn.random)
        for arm, reading_dbm in zip(played.trace.arms[:2], played.trace.readings_dbm, strict=False):
            policy.update(turn, arm, reading_dbm)
        chosen, selector = policy.choose(turn), policy.selector
    panel, amplitudes = selector.panel, selector.panel.amplitudes[:, : policy.usable_probes]
    one, other = amplitudes[:, None], amplitudes[None]
    fails = amplitudes[:, panel.best_beams] < panel.bars[:, None]
    noises = FITTED.margin * (panel.noises[:, None] + panel.noises) / 2
    variance = noises[..., None] + selector.relative * abs(one * other)
    settled = (1 - (variance / (variance + (one - other) ** 2)) ** 2)[fails & fails.T].mean(axis=0)
    assert settled[chosen] > 0.9 * settled.max() > 1.2 * np.median(settled)


@pytest.mark.slow
def test_it_beats_a_binary_search_on_faint_links(links):
    faint = {"horizon": 12, "snr_db": 17}
    ours, theirs = (within_1db(links, algo, **faint) for algo in ("pr-probe", "binary-search"))
    assert ours > theirs + 0.05


@pytest.mark.slow
def test_its_readings_tell_it_that_the_array_is_faulty(links, faulty_links):
    def diffuse_db(path, row):
        played = play_cache(path, "pr-probe", [row], horizon=24, **QUIET | {"snr_db": 45})
        particles = state_after(played).posterior.particles
        return np.median(particles[DIFFUSE] - particles[MAIN])

    ideal, faulty = ([diffuse_db(path, row) for row in range(7)] for path in (links, faulty_links))
    assert np.median(ideal) + 8 < np.median(faulty)
    assert within_1db(faulty_links, "pr-probe", horizon=14) > 0.75


@pytest.mark.parametrize(("burst", "faulty"), [(1, False), (4, False), (1, True)])
def test_confidence_stops_when_the_beam_is_likely_right(burst, faulty, links, faulty_links):
    algo = f"pr-probe:confidence=0.95,burst={burst}"
    means = play_cache(faulty_links if faulty else links, algo, SOME, horizon=64, **QUIET).means
    stopped = means["probes"] < 64
    assert stopped.mean() > 0.9
    assert means["within_1db"][stopped].mean() > 0.9
    assert not (means["probes"] % burst).any()


def test_told_to_it_reads_data_beams_alone(links):
    wide, narrow = (
        play_cache(links, f"pr-probe:wide={wide}", horizon=12, **QUIET) for wide in (True, False)
    )
    assert narrow.trace.arms.max() < RADIO["beams"] <= wide.trace.arms.max()
    coarse = {"thermal_dbm": None, "snr_db": None, "report_step_db": 1, "horizon": 16}
    assert within_1db(links, "pr-probe:wide=false", **coarse) > 0.75


def test_a_burst_is_chosen_before_its_readings(links):
    def probes(burst, row):
        return play_cache(links, f"pr-probe:burst={burst}", [row], horizon=8, **QUIET).trace.arms

    fours, eights = ([tuple(probes(burst, row)) for row in range(3)] for burst in (4, 8))
    assert len({arms[:4] for arms in fours}) == len(set(eights)) == 1 < len(set(fours))
    assert len(set(eights[0])) == 8


@pytest.mark.slow
def test_a_designed_first_round_beats_boxes(links, monkeypatch):
    designed = within_1db(links, "pr-probe", rounds="10", repeats=3)
    monkeypatch.setattr("beamcli.policies.pr_probe.probe_set._FEWEST_DESIGNED", 99)
    assert designed > within_1db(links, "pr-probe", rounds="10", repeats=3) + 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"set_b": "wide"}, {"set_b": "even"}, {"report_top": 2}], ids=str
)
def test_in_two_rounds_it_beats_two_tier(settings, links):
    ours, theirs = (
        within_1db(links, algo, rounds="8,6", **settings) for algo in ("pr-probe", "two-tier")
    )
    assert ours > max(theirs, 0.75)


@pytest.mark.slow
def test_a_known_snr_keeps_it_from_chasing_noise(links):
    faint = {"horizon": 16, "snr_db": 3}
    assert within_1db(links, "pr-probe", **faint) > within_1db(links, "subset", **faint) + 0.05


@pytest.mark.slow
def test_it_reads_the_data_beams_when_only_side_lobes_reach_the_user():
    coarse = prepare(antennas=64, beams=16).path
    noisy = {"thermal_dbm": None, "snr_db": None, "horizon": 16, "rows": slice(None, None, 30)}
    assert within_1db(coarse, "pr-probe", **noisy) >= within_1db(coarse, "gp-ucb", **noisy)


def test_the_gradient_of_the_first_round_matches_differences():
    random = np.random.default_rng(0)
    steering = np.exp(1j * np.pi * np.outer(np.linspace(-1, 1, 20), np.arange(8))) / 8**0.5
    alike = abs(np.arange(20)[:, None] - np.arange(20)) < 2
    phases, change = random.uniform(0, 6, (2, 3, 8))

    def objective(phases):
        amplitudes = np.sqrt(abs(steering @ np.exp(-1j * phases).T) ** 2 + 0.3 / 8)
        lengths = np.linalg.norm(amplitudes, axis=1, keepdims=True)
        rescaled = amplitudes / lengths * lengths[:, None]
        kernel = (1 + np.sum((amplitudes[:, None] - rescaled) ** 2, axis=2) / (3 * 0.3)) ** -3
        return np.log((kernel * alike).sum(axis=1) / kernel.sum(axis=1)).sum()

    slope = (objective(phases + 1e-6 * change) - objective(phases - 1e-6 * change)) / 2e-6
    assert np.sum(
        phase_gradient(np.exp(1j * phases), steering, alike, 0.3) * change
    ) == pytest.approx(slope, rel=1e-4)


@pytest.mark.usefixtures("uncompiled")
def test_it_models_the_beams_that_the_phase_shifters_load():
    live = LivePolicy("pr-probe:burst=6", antennas=16, beams=16, codebook="dft", phase_bits=2)
    codebook, words = live.problem.codebook, live._stepper.built.state.posterior.history.gains.T
    loaded = Codebook(codebook.array, np.vstack([codebook.weights, live.probing_beams]))
    gains = loaded.gains(codebook.direction_grid(0.5))
    np.testing.assert_allclose(gain_in(words), gains / gains.max(), rtol=0.005, atol=1e-9)
    assert spread_in(words).max() < 0.5


def test_a_panel_too_large_for_wide_beams_names_the_remedy(monkeypatch):
    monkeypatch.setattr("beamcli.policies.pr_probe.probe_set.MAX_TABLE_VALUES", 10_000)
    with pytest.raises(BeamcliError, match="pr-probe:wide=false"):
        LivePolicy("pr-probe", antennas="4x4", beams=16)


def test_readings_that_are_not_detected_still_rule_directions_out(links):
    deaf = {"horizon": 14, "detect_dbm": -72}
    assert (play_cache(links, "pr-probe", [0], **QUIET | deaf).trace.readings_dbm == -72).any()
    assert within_1db(links, "pr-probe", **deaf) > 0.75


def test_it_reads_measured_probing_beams():
    path, clean = measured_sweeps(), {"task": "probe", "noise_db": 0.5, "horizon": 8}
    wide, narrow = (
        play_cache(path, f"pr-probe:wide={wide}", slice(100), **clean) for wide in (True, False)
    )
    assert narrow.trace.arms.max() < 32 <= wide.trace.arms.max()
    assert wide.means["within_1db"].mean() > 0.9


@pytest.mark.slow
def test_a_panel_is_searched_in_both_angles():
    panel = prepare(antennas="8x4", beams="16x8", codebook="dft").path
    assert within_1db(panel, "pr-probe", slice(None, None, 60), horizon=14) > 0.8


@pytest.mark.slow
def test_a_training_set_helps_where_the_users_share_a_sector():
    sector = {"links": 400, "angles_deg": "10,30", **RADIO}
    train, test = (prepare("synthetic", part=part, **sector).path for part in ("train", "test"))
    few = {"rows": slice(None), "horizon": 3}
    taught, untaught = (within_1db(test, f"pr-probe:prior={prior}", **few) for prior in (train, ""))
    assert taught > untaught + 0.1


@pytest.mark.slow
def test_a_training_set_from_other_streets_does_no_harm():
    train, test = (prepare(part=part, **RADIO).path for part in ("train", "test"))
    few = {"rows": slice(None), "horizon": 3}
    taught, untaught = (within_1db(test, f"pr-probe:prior={prior}", **few) for prior in (train, ""))
    assert taught > untaught


@pytest.mark.parametrize("probing_beams", [0, 6])
def test_sweeps_are_probed_with_other_sweeps_as_the_prior(probing_beams):
    paths, places = [], np.r_[:48, np.arange(probing_beams) * 8 + 4]
    widths = np.where(np.arange(len(places)) < 48, 6, 20)
    for seed in (0, 1):
        peaks = np.random.default_rng(seed).uniform(0, 47, (150, 1))
        gains = np.sinc((places - peaks) / widths) ** 2 * 6 / widths
        np.save(f"{seed}.npy", -60 + 10 * np.log10(gains + 0.05))
        paths.append(
            prepare(f"{seed}.npy", unit="dbm", data_beams=48 if probing_beams else None).path
        )
    clean = {"thermal_dbm": None, "snr_db": None, "noise_db": 0.5, "horizon": 8}
    assert within_1db(paths[0], f"pr-probe:prior={paths[1]}", **clean) > 0.9


@pytest.mark.slow
def test_live_it_keeps_to_a_mask_takes_any_readings_and_grows_sure():
    live = LivePolicy("pr-probe", horizon=None, noise_db=1, **RADIO)
    allowed = np.arange(RADIO["beams"]) % 3 == 0
    assert allowed[live.candidates(4, allowed)].all()
    powers_dbm = -60 + 10 * np.log10(live.problem.codebook.gains(np.array([[0.31, 0]]))[0] + 1e-4)
    live.report({0: -250.0})  # Far outside the range of a float32's squares.
    assert 0 < live.chance_within_1db() < 0.2
    for _ in range(5):
        live.report(dict(enumerate(powers_dbm.tolist())))
    assert live.best() == powers_dbm.argmax()
    assert 0.9 < live.chance_within_1db() <= 1


def test_the_first_particles_are_all_possible(links):
    policy = state_after(play_cache(links, "pr-probe:moves=0", [0], horizon=1, **QUIET))
    assert (policy.posterior.particles[LOG_POSTERIOR] > -100).all()
