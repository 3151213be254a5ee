"""Timings within one process, on one core. Only public names are used, so any commit can serve.

As a program it answers each line of `Checkout.ask`.
"""

import json
import pickle
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import beamcli
from benchmarks import baselines
from benchmarks.checkouts import Cost
from benchmarks.nr_link import BURST, NrLink

SLOT_US = 125
_RANKINGS = ("n_regret", "within_1db")
_NUMPY_BATCHES = (128, 256, 512, 1024, 2048)


@cache
def _prepared(radio: str) -> str:
    out = f"cache{_prepared.cache_info().currsize}.h5"
    return str(Path(beamcli.prepare(sys.argv[1], out, **json.loads(radio)).path).resolve())


def cache_path(radio: dict[str, Any] | None = None) -> str:
    return _prepared(json.dumps(radio or {}))


def step(radio: dict[str, Any] | None = None, **settings: Any) -> Cost:
    """A reading through the whole loop, with its noise, scoring and resets."""
    with tempfile.TemporaryDirectory() as out:
        (run,) = beamcli.run(data=cache_path(radio), workers=1, out=out, **settings)
        outcomes = [chunk.outcome for chunk in run.chunks()]
    readings = sum(chunk.curves[:, 0].sum() for chunk in outcomes) * settings.get("burst", 1)
    names = run.manifest.metrics
    name = next(wanted for wanted in (*_RANKINGS, names[0]) if wanted in names)
    score = sum(chunk.means[:, -1, names.index(name)].sum() for chunk in outcomes)
    seconds = sum(chunk.cpu_seconds for chunk in outcomes)
    return Cost(1e9 * seconds / readings, "ns", f"{name} {score / run.manifest.links:.4f}")


def whole_run(**settings: Any) -> Cost:
    """`beamcli.run` and `load_results`, in a process that has imported and compiled."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        beamcli.run(data=cache_path(), out=out, **settings)
        beamcli.load_results(out)
        return Cost(time.perf_counter() - started, "s")


@cache
def predicted(links: int) -> tuple[str, str]:
    """A cache of so many synthetic links, and a file that predicts a beam for each."""
    data = beamcli.prepare("synthetic", Path(f"synthetic{links}.h5").resolve(), links=links).path
    with np.load(beamcli.export(data, "set.npz", horizon=0, repeats=1)) as exported:
        file = beamcli.write_predictions(data.with_suffix(".csv"), exported, exported["best_beam"])
    return str(data), str(file)


def whole_export(links: int) -> Cost:
    data, started = predicted(links)[0], time.perf_counter()
    beamcli.export(data, "set.npz", set_b="even", horizon=14, repeats=1)
    return Cost(time.perf_counter() - started, "s")


@cache
def many_runs() -> str:
    """A folder with 400 runs: 5 policies at 8 noise levels and 10 horizons, on 500 links."""
    algo = ["pr-greedy", "pr-etc", "ucb", "sweep", "random"]
    varied = {"noise_db": list(range(1, 9)), "horizon": list(range(20, 220, 20))}
    beamcli.run(data=cache_path(), algo=algo, limit=500, repeats=1, out="many", **varied)
    return str(Path("many").resolve())


def links_dbm(count: int) -> np.ndarray:
    with beamcli.open_cache(cache_path()) as cache:
        rewards_dbm = cache.column("rewards_dbm")
    return rewards_dbm[np.arange(count) * len(rewards_dbm) // count]


def numpy_step(literal: bool = False) -> Cost:
    """`pr-greedy` in NumPy: batched, at its best batch size, or as the paper writes it."""
    rewards_dbm, horizon = links_dbm(max(_NUMPY_BATCHES)), 200
    weights = beamcli.LivePolicy("random").problem.codebook.weights
    angles_deg = np.arange(180) if literal else 180 * (np.arange(256) + 0.5) / 256
    steering = np.exp(1j * np.pi * np.outer(np.cos(np.radians(angles_deg)), np.arange(16)))
    gains_db = 20 * np.log10(abs(steering @ weights.conj().T) + 1e-5)
    if literal:
        started = time.perf_counter()
        baselines.literal(rewards_dbm[0], gains_db, horizon)
        return Cost(1e9 * (time.perf_counter() - started) / horizon, "ns")
    costs = []
    for size in _NUMPY_BATCHES:
        batches, started = np.split(rewards_dbm, len(rewards_dbm) // size), time.perf_counter()
        beams = [baselines.batched(part, gains_db.astype(np.float32), horizon) for part in batches]
        cost_ns = 1e9 * (time.perf_counter() - started) / horizon / len(rewards_dbm)
        played_dbm = np.take_along_axis(rewards_dbm, np.concatenate(beams), 1).mean(axis=1)
        best_dbm = rewards_dbm.max(axis=1)
        regret = np.mean((best_dbm - played_dbm) / (best_dbm - rewards_dbm.mean(axis=1)))
        costs.append(Cost(cost_ns, "ns", f"n_regret {regret:.4f}, {size} a batch"))
    return min(costs)


def save_links(path: str) -> None:
    np.save(path, links_dbm(30).astype(float))


def live_decision(algo: str, horizon: int, radio: dict[str, Any], **told: Any) -> Cost:
    """From a reading to the next beam. A link is its paths, on the policy's own array."""
    policy, timings_us = beamcli.LivePolicy(algo, horizon, **radio, **told), []
    codebook, random = policy.problem.codebook, np.random.default_rng(0)
    with beamcli.open_cache(cache_path()) as cache:
        paths = cache.paths(np.arange(200) * cache.summary.links // 200)
    gain_db, phase, azimuth, zenith = (np.nan_to_num(part, nan=-999) for part in paths[:4])
    cosines = np.sin(np.radians(zenith)) * np.sin(np.radians(azimuth))
    steering = np.exp(1j * np.pi * cosines[..., None] * np.arange(codebook.array.elements))
    amplitudes = 10 ** ((gain_db + 30) / 20) * np.exp(1j * np.radians(phase))
    weights = np.vstack(
        [beams for beams in (codebook.weights, policy.probing_beams) if beams is not None]
    )
    thermal_root_mw = (10 ** (told.get("thermal_dbm", -300) / 10) / 2) ** 0.5
    for user, channel in enumerate(np.einsum("lp,lpa->la", amplitudes, steering)):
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
    return Cost(median_us, "us", f"99% {tail_us:.0f} us; {share:.1%} in a slot")


def live_round(radio: dict[str, Any]) -> Cost:
    """From the report of a first round of 12 probes to the beams of the second."""
    live = beamcli.LivePolicy("pr-probe", rounds="12,12", thermal_dbm=-87, **radio)
    weights = np.vstack([live.problem.codebook.weights, live.probing_beams])
    timings_us, elements = [], np.arange(weights.shape[1])
    for user, cosine in enumerate(np.linspace(-0.9, 0.9, 200)):
        live.reset(user=user)
        channel = 1e-4 * np.exp(1j * np.pi * cosine * elements)
        readings_dbm = (20 * np.log10(abs(weights[live.next_round()].conj() @ channel))).tolist()
        started = time.perf_counter()
        live.report(readings_dbm)
        live.next_round()
        timings_us.append(1e6 * (time.perf_counter() - started))
    median_us, tail_us = np.quantile(timings_us, [0.5, 0.99])
    return Cost(median_us, "us", f"99% {tail_us:.0f} us")


def live_bursts(bursts: int) -> Cost:
    """`pr-track` on the simulated NR link, the simulation included."""
    live = beamcli.LivePolicy("pr-track", horizon=None, report_step_db=1)
    link, started = NrLink(live.problem.codebook), time.perf_counter()
    link.serve(live, bursts)
    cost_us = 1e6 * (time.perf_counter() - started) / bursts
    return Cost(cost_us, "us", f"a burst of {BURST}; saved {len(pickle.dumps(live)) // 1000:,} kB")


def gym_step(count: int, task: str) -> Cost:
    """One environment's step, resets included. A count of 0 is the form that is no vector."""
    import gymnasium

    name, steps = "beamcli.gym:BeamAlignment-v0", 1010 if count > 100 else 10_100
    settings: dict[str, Any] = {"data": cache_path(), "task": task, "horizon": 100}
    if task == "track":
        settings |= {"limit": 1000, "repeats": 1}
    many: Any = gymnasium.make_vec(name, count, **settings) if count else None
    environment = many or gymnasium.make(name, **settings).unwrapped
    environment.reset(seed=0)
    actions = np.random.default_rng(0).integers(180, size=(steps, count) if count else steps)
    started, played = time.perf_counter(), 0
    for action in actions:
        *_, ended, _, info = environment.step(action)
        played += int(np.count_nonzero(info["_gap_db"])) if count else 1
        if not count and ended:
            environment.reset()
    cost_ns = 1e9 * (time.perf_counter() - started) / played
    return Cost(cost_ns, "ns", f"{1000 / cost_ns:.2f} million steps/s")


def main() -> None:
    for line in sys.stdin:
        function, keywords = json.loads(line)
        answer: tuple[Any, str | None]
        try:
            answer = globals()[function](**keywords), None
        except Exception as error:  # An older commit may fail in any way.
            answer = None, repr(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
