"""The cost of one step, on one core. Every timing is the best of several."""

import subprocess
import sys
import time
import timeit
import venv
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from beamcli import open_cache, prepare
from beamcli.experiments.plan import RunPlan
from beamcli.policies.inference import hypotheses
from beamcli.policies.loading.spec import parse_policy
from beamcli.settings.running import RunSettings
from beamcli.simulator.benchmark import Benchmark
from benchmarks import baselines

HORIZON = 200
LINKS = 2048
BATCHES = (32, 64, 128, 256, 512, 1024, 2048)
ROUNDS = 7
TURN_SECONDS = 0.3

IDLE_POLICY = """
class Idle:
    def __init__(self, problem): pass
    def reset(self, random): pass
    def choose(self, turn): return 0
    def update(self, turn, arm, reading_dbm): pass
    def recommend(self): return 0
"""

# Measures the cost of a step once more, in ns.
Timer = Callable[[], float]

_HERE = Path(__file__).resolve().parent
_SMPYBANDITS = _HERE.parents[1] / ".venv" / "smpybandits"


def best_ns(timers: dict[str, Timer]) -> dict[str, float]:
    """The timers take turns, so that a slow spell of the machine meets them all alike."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    return {name: min(timings[name] for timings in rounds) for name in timers}


def timer_of(work: Callable[[], Any], steps: int) -> Timer:
    def timer() -> float:
        timings: list[float] = []
        deadline = time.perf_counter() + TURN_SECONDS
        while len(timings) < 2 or time.perf_counter() < deadline:
            timings.append(timeit.timeit(work, number=1))
        return 1e9 * min(timings) / steps

    return timer


def policy_timer(cache_path: Path, algo: str, **settings: Any) -> Timer:
    """Wall time of a step through the whole loop, with its noise, scoring and resets."""
    with open_cache(cache_path) as cache:
        benchmark = Benchmark(cache, RunSettings.of({"limit": LINKS, "repeats": 1} | settings))
        plan = RunPlan(benchmark, parse_policy(algo))
        job, chunk = plan.job, plan.chunk_of(benchmark.rows)
    job.play(chunk)
    return timer_of(lambda: job.play(chunk), len(benchmark.rows) * benchmark.horizon)


def against_baselines(cache_path: Path) -> None:
    with open_cache(cache_path) as cache:
        links_dbm = cache.read("rewards_dbm", Benchmark(cache, RunSettings(limit=LINKS)).rows)
        paper_db, fine_db = (
            hypotheses.paper_table(cache.codebook),
            hypotheses.fine_table(cache.codebook),
        )

    def batched(size: int) -> np.ndarray:
        batches = np.array_split(links_dbm, max(1, len(links_dbm) // size))
        return np.concatenate([baselines.batched(batch, fine_db, HORIZON) for batch in batches])

    literal = partial(baselines.literal, links_dbm[0], paper_db.astype(float), HORIZON)
    timers = {
        "pr-greedy": policy_timer(cache_path, "pr-greedy"),
        "pr-greedy, T = 2,000": policy_timer(cache_path, "pr-greedy", horizon=2000),
        "pr-greedy:grid=paper": policy_timer(cache_path, "pr-greedy:grid=paper"),
        "(a) equation 3 in NumPy": timer_of(literal, HORIZON),
    }
    for size in BATCHES:
        steps = len(links_dbm) * HORIZON
        timers[f"(b) NumPy, {size} links a batch"] = timer_of(partial(batched, size), steps)
    _print_costs(best_ns(timers))
    rival = _smpybandits_timer(links_dbm)
    _print_costs(best_ns({"ucb": policy_timer(cache_path, "ucb"), "(c) UCB in SMPyBandits": rival}))

    best_dbm = links_dbm.max(axis=1)
    played_dbm = np.take_along_axis(links_dbm, batched(BATCHES[0]), axis=1).mean(axis=1)
    regret = np.mean((best_dbm - played_dbm) / (best_dbm - links_dbm.mean(axis=1)))
    print(f"  (b) is the same policy: its normalised regret is {regret:.3f}")


def _print_costs(costs_ns: dict[str, float]) -> None:
    """Each also as a multiple of the first."""
    first_ns = next(iter(costs_ns.values()))
    for name, cost_ns in costs_ns.items():
        print(f"  {name:40}{cost_ns:12,.0f} ns a step{cost_ns / first_ns:12,.2f} x")


def _smpybandits_timer(links_dbm: np.ndarray) -> Timer:
    python = _SMPYBANDITS / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    if not _SMPYBANDITS.exists():
        venv.create(_SMPYBANDITS, with_pip=True)
    wanted = ["SMPyBandits==0.9.7", "scipy==1.13.*", "numpy==1.26.*"]
    subprocess.run([python, "-m", "pip", "install", *wanted], check=True, capture_output=True)
    np.save("links.npy", links_dbm[:30].astype(float))
    command = [str(python), str(_HERE / "smpybandits_ucb.py"), "links.npy", str(HORIZON)]
    return lambda: float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])


def cost_of_policies(cache_path: Path) -> None:
    Path("idle.py").write_text(IDLE_POLICY)
    moving = {"task": "track", "horizon": 2000, "limit": 50}
    cases: list[tuple[str, dict[str, Any]]] = [
        ("pr-greedy", {}),
        ("random", {}),
        ("idle.py:Idle", {"limit": 64}),
        ("gp-ucb", {"limit": 512}),
        ("pr-bayes", {"limit": 512}),
        ("pr-bayes", {"limit": 512, "horizon": 50}),
        ("pr-greedy:paths=2", {"limit": 512}),
        ("pr-greedy:forget=0.9", moving),
        ("pr-track", moving),
    ]
    timers = {}
    for algo, settings in cases:
        name = f"{algo}, {settings.get('task', 'static')}, T = {settings.get('horizon', HORIZON)}"
        timers[name] = policy_timer(cache_path, algo, **settings)
    _print_costs(best_ns(timers))


def site_over_users(cache_path: Path) -> None:
    """One station, whose users come round again and again on fresh noise."""
    with open_cache(cache_path) as cache:
        settings = {"task": "site", "horizon": 50, "position_error_m": 5, "repeats": 1}
        plan = RunPlan(Benchmark(cache, RunSettings.of(settings)), parse_policy("pr-site"))
        chunk = plan.chunk(0)
    episodes = np.arange(50_500)
    schedule = chunk.schedule.part(episodes % chunk.links)._replace(repeats=episodes // chunk.links)
    timer, costs_ns = policy_timer(cache_path, "pr-bayes", horizon=50, limit=512), {}
    with plan.job.runner(chunk._replace(schedule=schedule)) as player:
        for first in range(0, len(episodes), 500):
            started = time.perf_counter()
            player.play(first, 500)
            if first in (1000, 50_000):
                cost_ns = 1e9 * (time.perf_counter() - started) / 500 / 50
                costs_ns[f"pr-bayes, just after user {first:,}"] = timer()
                costs_ns[f"pr-site, 500 users from user {first:,}"] = cost_ns
    _print_costs(costs_ns)


def cost_on_pairs(cache_path: Path) -> None:
    with open_cache(cache_path) as cache:
        source = cache.summary.location
    pairs_path = prepare(source, "pairs.h5", beams=64, user_antennas=4, user_beams=16).path
    for horizon, receiver in product((50, 200), ({}, {"thermal_dbm": -87})):
        print(f"  pr-bayes, T = {horizon}{', thermal noise' * bool(receiver)}")
        timers = {
            name: policy_timer(path, "pr-bayes", limit=256, horizon=horizon, **receiver)
            for name, path in {"180 beams": cache_path, "64 x 16 pairs": pairs_path}.items()
        }
        _print_costs(best_ns(timers))
