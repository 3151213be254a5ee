"""pr-probe against a slow posterior, and what each of its settings promises."""

import numpy as np
import pytest
from scipy import stats

from beamcli import LivePolicy, open_cache, prepare
from beamcli.policies.inference.rician import _rough_log, log_likelihood
from beamcli.policies.pr_probe import channel_prior
from beamcli.radio.codebook import Codebook
from tests.playing import play_cache

RADIO = {"antennas": 32, "beams": 64, "codebook": "dft"}
QUIET = {"task": "probe", "thermal_dbm": -87, "snr_db": 30}
SOME = slice(200)


@pytest.fixture(scope="module")
def links(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return prepare("synthetic", folder / "links.h5", links=200, paths=2, **RADIO).path


def within_1db(path, algo, rows=SOME, **settings):
    return play_cache(path, algo, rows, **QUIET | settings).means["within_1db"].mean()


def state_after(played):
    with played.job.runner(played.chunk) as player:
        player.play(0, 1)
        return player.state


def rician_log(measured_power, signal, noise):
    """The log density of a power."""
    return stats.ncx2.logpdf(2 * measured_power / noise, 2, 2 * signal / noise) + np.log(2 / noise)


def test_the_likelihood_is_rician_and_a_bound_only_punishes_what_is_over_it():
    for measured_power in np.float32([0.01, 1, 30]):
        signals, noise = np.float32([0.001, 0.5, 2, 25, 60]), np.float32(1.5)
        ours = [
            log_likelihood(measured_power, signal, noise, np.float32(0), True) for signal in signals
        ]
        np.testing.assert_allclose(ours, rician_log(measured_power, signals, noise), atol=0.1)
    threshold, noise = np.float32([100, 1])
    bounds = [
        log_likelihood(threshold, signal, noise, np.float32(0), False)
        for signal in np.float32([0.1, 50, 150, 400])
    ]
    assert bounds[0] == bounds[1] > bounds[2] > bounds[3]


def test_the_rough_log_matches_numpy():
    values = np.logspace(-30, 30, 2001, dtype=np.float32)
    np.testing.assert_allclose([*map(_rough_log, values)], np.log(values), rtol=0, atol=0.006)


def slow_posterior(gains, arms, readings_dbm, count=300_000):
    """Channels drawn from the documented prior: their data beams' powers, and their weights."""
    random, beams = np.random.default_rng(0), RADIO["beams"]
    cosines = np.cos(np.pi * (np.arange(len(gains)) + 0.5) / len(gains))
    shares = gains[:, :beams].max(axis=1) ** 1.5 * (1.001 - cosines**2) ** 0.2
    directions = random.choice(len(gains), (3, count), p=shares / shares.sum())
    peaks = 10 ** (random.normal(28, 15, count) / 10)
    powers = peaks * 10 ** (-random.uniform(0, 60, (3, count)) * [[0], [1], [1]] / 10)
    diffuse, logs = peaks * 10 ** (random.uniform(-60, -28, count) / 10), np.zeros(count)
    for arm, measured_power in zip(arms, 10 ** ((readings_dbm + 87) / 10), strict=True):
        parts = powers * gains[directions, arm]
        signal = parts.max(axis=0)
        noise = 1 + diffuse + parts.sum(axis=0) - signal
        noise += 2 * (1.1 * np.log(10) / 20) ** 2 * np.sqrt(measured_power * (signal + noise))
        logs += rician_log(measured_power, signal, noise)
    kept = np.argsort(-logs)[:30_000]
    weights = np.exp(logs[kept] - logs.max())
    data = np.einsum("pc,pcb->cb", powers[:, kept], gains[directions[:, kept], :beams])
    return data, weights / weights.sum()


@pytest.mark.parametrize("row", [0, 1])
def test_the_cloud_is_the_posterior_that_plain_sampling_gives(row, links):
    settings = QUIET | {"horizon": 4, "snr_db": 20}
    played = play_cache(links, "pr-probe:panels=64,moves=30", [row], **settings)
    policy, trace = state_after(played), played.trace
    assert len(set(trace.arms)) == 4
    with open_cache(links) as cache:
        codebook = cache.codebook
    arms = Codebook(codebook.array, np.vstack([codebook.weights, policy.probing_beams()]))
    gains = abs(arms.responses(codebook.direction_grid(0.5))) ** 2 / RADIO["antennas"]
    powers, weights = slow_posterior(gains, trace.arms, trace.readings_dbm)

    belief = np.bincount(powers.argmax(axis=1), weights, RADIO["beams"])
    assert abs(policy.belief() - belief).sum() / 2 < 0.08
    gaps_db = -10 * np.log10(powers / powers.max(axis=1, keepdims=True))
    chances = weights @ (gaps_db <= 1)
    np.testing.assert_allclose(policy.beam_scores(), chances, atol=0.08)
    assert chances[policy.recommend()] > chances.max() - 0.04


def test_the_next_probe_settles_about_as_much_as_any(links):
    """Over all pairs of particles, where the policy takes a sample."""
    before = state_after(play_cache(links, "pr-probe:panels=1", [3], horizon=2, **QUIET))
    chosen = play_cache(links, "pr-probe:panels=1", [3], horizon=3, **QUIET).trace.arms[2]
    selector = before.selector
    one, other = selector.amplitudes[:, None], selector.amplitudes[None]
    data = selector.amplitudes[:, : RADIO["beams"]]
    fails = data[:, data.argmax(axis=1)] < 10 ** (-1 / 20) * data.max(axis=1, keepdims=True)
    variance = (selector.noises[:, None] + selector.noises)[
        ..., None
    ] + selector.relative * one * other
    settled = (1 - (variance / (variance + (one - other) ** 2)) ** 2)[fails & fails.T].mean(axis=0)
    assert settled[chosen] > 0.9 * settled.max() > 1.5 * np.median(settled)


def test_it_beats_a_binary_search_on_faint_links(links):
    faint = {"horizon": 12, "snr_db": 17}
    ours, theirs = (within_1db(links, algo, **faint) for algo in ("pr-probe", "binary-search"))
    assert ours > theirs + 0.05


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

    fours, eights = ([tuple(probes(burst, row)) for row in range(6)] for burst in (4, 8))
    assert len({arms[:4] for arms in fours}) == len(set(eights)) == 1 < len(set(fours))
    assert len(set(eights[0])) == 8


@pytest.mark.parametrize("burst", [1, 4])
def test_confidence_stops_when_the_beam_is_likely_right(burst, links):
    algo = f"pr-probe:confidence=0.95,burst={burst}"
    means = play_cache(links, algo, SOME, horizon=64, **QUIET).means
    stopped = means["probes"] < 64
    assert stopped.mean() > 0.9
    assert means["within_1db"][stopped].mean() > 0.9
    assert not (means["probes"] % burst).any()


def test_readings_that_are_not_detected_still_rule_directions_out(links):
    deaf = {"horizon": 14, "detect_dbm": -72}
    assert (play_cache(links, "pr-probe", [0], **QUIET | deaf).trace.readings_dbm == -72).any()
    assert within_1db(links, "pr-probe", **deaf) > 0.75


def test_a_panel_is_searched_in_both_angles():
    panel = prepare(antennas="8x4", beams="16x8", codebook="dft").path
    assert within_1db(panel, "pr-probe", slice(None, None, 60), horizon=14) > 0.8


def test_a_prior_of_the_site_helps():
    train, test = (prepare(part=part, **RADIO).path for part in ("train", "test"))
    few = {"rows": slice(None, None, 4), "horizon": 3}
    taught, untaught = (within_1db(test, f"pr-probe:prior={prior}", **few) for prior in (train, ""))
    assert taught > untaught + 0.03


def test_sweeps_are_probed_with_other_sweeps_as_the_prior():
    paths = []
    for seed in (0, 1):
        peaks = np.random.default_rng(seed).uniform(0, 47, (150, 1))
        np.save(
            f"{seed}.npy", -60 + 10 * np.log10(np.sinc((np.arange(48) - peaks) / 6) ** 2 + 0.05)
        )
        paths.append(prepare(f"{seed}.npy", unit="dbm").path)
    clean = {"thermal_dbm": None, "snr_db": None, "noise_db": 0.5, "horizon": 8}
    assert within_1db(paths[0], f"pr-probe:prior={paths[1]}", **clean) > 0.9


def test_live_it_keeps_to_a_mask_and_takes_any_readings_without_end():
    live = LivePolicy("pr-probe", horizon=None, noise_db=1, **RADIO)
    allowed = np.arange(RADIO["beams"]) % 3 == 0
    assert allowed[live.candidates(4, allowed)].all()
    powers_dbm = -60 + 10 * np.log10(live.problem.codebook.gains(np.array([[0.3, 0]]))[0] + 1e-4)
    live.report({0: -250.0})  # Far outside the range of a float32's squares.
    for _ in range(5):
        live.report(dict(enumerate(powers_dbm.tolist())))
    assert live.best() == powers_dbm.argmax()


def test_the_first_channels_are_all_possible(links):
    policy = state_after(play_cache(links, "pr-probe:moves=0", [0], horizon=1, **QUIET))
    assert (policy.posterior.channels[channel_prior.LOG_PRIOR] > -100).all()
