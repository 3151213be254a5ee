"""Policies and environments that Python drives one call at a time."""

import pickle
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np

from beamcli import open_cache, prepare
from beamcli.dataset.links import sample
from beamcli.dataset.rewards import link_channels
from beamcli.live.policy import LivePolicy
from benchmarks.nr_link import BURST, NrLink

SLOT_US = 125
LINKS = 200


def live_latency(cache_path: Path) -> None:
    """From a reading to the next beam, through the Python API."""
    for algo in ("pr-greedy", "pr-bayes"):
        _print_latency(algo, cache_path, horizon=200)
    with open_cache(cache_path) as cache:
        source = cache.summary.location
    wide: dict[str, Any] = {"antennas": 64, "beams": 128, "codebook": "dft"}
    wide_path = prepare(source, "wide.h5", **wide).path
    _print_latency("pr-probe", wide_path, horizon=14, thermal_dbm=-87, probing=True, **wide)


def _print_latency(algo: str, cache_path: Path, horizon: int, **told: Any) -> None:
    policy, timings_us = LivePolicy(algo, horizon, **told), []
    with open_cache(cache_path) as cache:
        channels = link_channels(cache, sample(cache, np.arange(cache.summary.links), LINKS, 0))
    assert channels is not None
    assert policy.problem.codebook is not None
    beams = policy.problem.codebook.weights, policy.probing_beams
    weights = np.vstack([each for each in beams if each is not None])
    random = np.random.default_rng(0)
    thermal_root_mw = (10 ** (told.get("thermal_dbm", -300) / 10) / 2) ** 0.5
    for user, channel in enumerate(channels):
        policy.reset(user=user)
        beam = policy.choose()
        for x, y, z in random.normal(size=(horizon - 1, 3)):
            field = weights[beam].conj() @ channel + thermal_root_mw * (x + 1j * y)
            reading_dbm = float(20 * np.log10(abs(field)) + policy.problem.added_noise_db * z)
            started = time.perf_counter()
            policy.report(reading_dbm)
            beam = policy.choose()
            timings_us.append(1e6 * (time.perf_counter() - started))
    median_us, tail_us = np.quantile(timings_us, [0.5, 0.99])
    share = np.mean(np.array(timings_us) <= SLOT_US)
    print(f"  {algo:12}median {median_us:.1f} us, 99% {tail_us:.1f} us; {share:.2%} in a slot")


def two_million_readings(_cache_path: Path) -> None:
    """pr-track on the simulated NR link, in fifths. A copy is restored from a pickle midway."""
    live = LivePolicy("pr-track", horizon=None, report_step_db=1)
    assert live.problem.codebook is not None
    link, restored, same = NrLink(live.problem.codebook), None, True
    for fifth in range(1, 6):
        seconds, gaps_db, bursts = 0.0, [], 0
        while live.step < 400_000 * fifth:
            if restored is None and live.step >= 1_000_000:
                restored = pickle.loads(pickle.dumps((live, link)))
            started = time.perf_counter()
            sent = link.serve(live, 100)
            seconds, bursts = seconds + time.perf_counter() - started, bursts + 100
            gaps_db.append(link.gap_db(live.best()))
            same &= restored is None or restored[1].serve(restored[0], 100) == sent
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(
            f"  {live.step:9,} readings: {1e6 * seconds / bursts:.0f} us a burst of {BURST}, gap "
            f"{np.mean(gaps_db):.2f} dB, saved {len(pickle.dumps(live)):,} bytes, {peak_mb:.0f} MB"
        )
    print(f"  The restored copy made {'the same' if same else 'OTHER'} choices.")


def gym_steps(cache_path: Path) -> None:
    import gymnasium

    for task in ("static", "track", "probe"):
        many = gymnasium.make_vec(
            "beamcli.gym:BeamAlignment-v0", 64, data=cache_path, task=task, horizon=50, limit=1000
        )
        many.reset(seed=0)
        actions = np.random.default_rng(0).integers(180, size=(5000, 64))
        started = time.perf_counter()
        steps = sum(many.step(each)[4]["_gap_db"].sum() for each in actions)
        print(f"  {task:8}64 environments{steps / (time.perf_counter() - started):12,.0f} steps/s")
