"""What the benchmark measures. A section gives groups of cases, and a group takes turns."""

import os
import subprocess
import tempfile
import venv
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import sources
from benchmarks.checkouts import ROOT, Case, Checkout, Cost

Groups = Iterator[dict[str, Case]]

_HERE = Path(__file__).resolve().parent
_WIDE = {"antennas": 64, "beams": 128, "codebook": "dft"}
_PAIRS = {"beams": 64, "user_antennas": 4, "user_beams": 16}
_TRACK = {"task": "track", "horizon": 2000, "limit": 100}
_OURS: dict[str, list[Any]] = {
    "pr-greedy": [],
    "pr-bayes": [],
    "pr-probe": ["--task", "probe"],
    "pr-site": ["--task", "site", "--position-error-m", 5],
    "pr-track": ["--task", "track"],
}
_PEERS = {
    "smpybandits_ucb": ["SMPyBandits==0.9.7", "scipy==1.13.*", "numpy==1.26.*"],
    "gymnax_bandit": ["gymnax==1.1.*"],
}
# On one worker, about 20 s of `pr-greedy` and of a plain policy.
_LONG_RUNS = {"pr-greedy": 3_000_000, f"{_HERE / 'idle.py'}:Idle": 30_000}


def _asking(function: str, **keywords: Any) -> Case:
    return lambda checkout: Cost(*checkout.ask(function, **keywords))


def _step(algo: str, **settings: Any) -> Case:
    return _asking("step", algo=algo, **{"repeats": 1, "limit": 2000} | settings)


def _run(algo: str, *flags: Any, cold: bool = False, radio: dict[str, Any] | None = None) -> Case:
    def case(checkout: Checkout) -> Cost:
        words = ["run", "--data", checkout.ask("cache_path", radio=radio), "--algo", algo]
        if not cold:
            _compile(checkout, *words, *flags)
        return checkout.commands([*words, *flags], cold=cold)

    return case


@cache
def _compile(checkout: Checkout, *words: Any) -> None:
    limited = [*words[: words.index("--limit")]] if "--limit" in words else [*words]
    checkout.commands([*limited, "--limit", 1])


def steps() -> Groups:
    yield {
        "random": _step("random", repeats=10),
        "pr-greedy": _step("pr-greedy", repeats=10),
        "pr-greedy, T = 2,000": _step("pr-greedy", horizon=2000),
        "pr-greedy:paths=2": _step("pr-greedy:paths=2", limit=500),
        "gp-ucb": _step("gp-ucb"),
        "pr-bayes": _step("pr-bayes"),
        "pr-bayes, T = 50": _step("pr-bayes", horizon=50),
        "pr-bayes, thermal noise": _step("pr-bayes", thermal_dbm=-87, limit=500),
        "pr-bayes, 64 x 16 pairs": _step("pr-bayes", radio=_PAIRS, limit=500),
        "pr-probe, set-up wide": _step(
            "pr-probe", task="probe", radio=_WIDE, thermal_dbm=-87, horizon=14, limit=500
        ),
        "pr-site, T = 50": _step("pr-site", task="site", position_error_m=5),
        "pr-track, tracking": _step("pr-track", **_TRACK),
        "pr-track, predicting": _step("pr-track", task="predict", burst=8, limit=200),
        "strongest, handover": _step("strongest", **_TRACK | {"task": "handover", "repeats": 10}),
    }


def baselines() -> Groups:
    """Every untrained baseline, on the task that it is meant for."""
    groups: dict[str, dict[str, Any]] = {
        "sweep two-stage ucb lse ub3 bisection hba osub uba compressive pr-etc": {},
        "imed-mb exp3 sliding-ucb mamba": {"limit": 200},
        "one-end-at-a-time": {"radio": _PAIRS},
        "brew survey-ucb auer batch-ucb linucb myopic": _TRACK | {"task": "handover"},
        "binary-search two-tier tree-search hiepm subset": {"task": "probe"},
        "fingerprint fml point": {"task": "site", "position_error_m": 5},
        "hold extrapolate kalman": {"task": "predict", "limit": 200},
    }
    for names, settings in groups.items():
        yield {name: _step(name, **settings) for name in names.split()}


def rounds() -> Groups:
    wide = partial(_step, task="probe", radio=_WIDE, thermal_dbm=-87, limit=500)
    yield {
        "pr-probe, rounds of 12 and 12": wide("pr-probe", rounds="12,12"),
        "pr-probe, an even Set B of 16": wide("pr-probe", set_b="even", horizon=16),
        "two-tier, rounds of 12 and 12": wide("two-tier", rounds="12,12"),
        "pr-probe, planning a live round of 12": _asking("live_round", radio=_WIDE),
    }


def users_code() -> Groups:
    idle = _HERE / "idle.py"
    impairment, score = f"{idle}:NoImpairment", f"{idle}:last_gap_db"
    yield {
        "pr-greedy": _step("pr-greedy", repeats=10),
        "with an impairment": _step("pr-greedy", repeats=10, impairment=impairment),
        "with a score": _step("pr-greedy", repeats=10, score=score),
    }
    yield {
        "run pr-greedy": _run("pr-greedy"),
        "run with an impairment": _run("pr-greedy", "--impairment", impairment),
        "run with a score": _run("pr-greedy", "--score", score),
    }


def supervised() -> Groups:
    """Export and predictions, on a small and on a large cache of synthetic links."""
    inputs = ["--set-b", "even", "--horizon", 14, "--repeats", 1]

    def case(links: int, checkout: Checkout, words: list[Any]) -> Cost:
        data, file = checkout.ask("predicted", links=links)
        words = [str(word).replace("FILE", file) for word in words]
        _compile(checkout, *words, "--data", data, *inputs)
        return checkout.commands([*words, "--data", data, *inputs])

    commands = {
        "export .npz": ["export", "--out", "set.npz"],
        "export .mat": ["export", "--out", "set.mat"],
        "run predictions": ["run", "--task", "probe", "--algo", "predictions:file=FILE"],
        "run subset": ["run", "--task", "probe", "--algo", "subset"],
    }
    for links in (10_000, 1_000_000):
        yield {
            f"{name}, {links:,} links": partial(case, links, words=words)
            for name, words in commands.items()
        } | {f"export from Python, {links:,} links": _asking("whole_export", links=links)}


def reports() -> Groups:
    def many_runs(checkout: Checkout) -> Cost:
        results = checkout.ask("many_runs")
        with tempfile.TemporaryDirectory() as scratch:
            cost = checkout.commands(["report", results], within=Path(scratch))
            page_mb = Path(scratch, "report", "index.html").stat().st_size / 1e6
        return cost._replace(note=f"{cost.note}; a page of {page_mb:.1f} MB")

    yield {"report of 400 runs": many_runs}


def python_policies() -> Groups:
    idle, gru = _HERE / "idle.py", _HERE / "gru.py"
    yield {
        "plain, doing nothing": _step(f"{idle}:Idle", limit=500),
        "batched, doing nothing": _step(f"{idle}:BatchedIdle"),
        "batched, doing nothing, 14 probes": _step(
            f"{idle}:BatchedIdle", task="probe", horizon=14, repeats=10
        ),
    }
    if find_spec("torch"):
        yield {
            "a GRU of 192 units, step by step": _step(f"{gru}:Gru", horizon=50, limit=200),
            "the same, batched": _step(f"{gru}:BatchedGru", horizon=50),
        }


def peers() -> Groups:
    def smpybandits(checkout: Checkout) -> Cost:
        checkout.ask("save_links", path=(path := str(checkout.folder / "links.npy")))
        return _peer("smpybandits_ucb", path, 200)

    yield {
        "pr-greedy": _step("pr-greedy", repeats=10),
        "its update in batched NumPy": _asking("numpy_step"),
        "the paper's equation 3 in NumPy": _asking("numpy_step", literal=True),
    }
    yield {"ucb": _step("ucb", repeats=10), "UCB in SMPyBandits": smpybandits}
    yield {
        "2,000 environments, static": _asking("gym_step", count=2000, task="static"),
        "2,000 of gymnax's Gaussian bandit": lambda _: _peer("gymnax_bandit", 2000),
    }


def _peer(script: str, *arguments: Any) -> Cost:
    command: list[Any] = [_python_of(script), _HERE / f"{script}.py", *map(str, arguments)]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    return Cost(float(output.split()[-1]), "ns")


@cache
def _python_of(script: str) -> Path:
    folder = ROOT / ".venv" / "peers" / script
    if not folder.exists():
        venv.create(folder, with_pip=True)
    install: list[Any] = [folder / "bin" / "python", "-m", "pip", "install", *_PEERS[script]]
    subprocess.run(install, check=True, capture_output=True)
    return install[0]


def gym() -> Groups:
    yield {
        f"{name}, {task}": _asking("gym_step", count=count, task=task)
        for count, name in {0: "one environment", 64: "64 at once", 2000: "2,000 at once"}.items()
        for task in ("static", "probe", "track")
    }


def live() -> Groups:
    decision = partial(_asking, "live_decision", horizon=200, radio={})
    yield {
        **{algo: decision(algo=algo) for algo in ("ucb", "pr-greedy", "pr-bayes", "pr-track")},
        "pr-probe, set-up wide": decision(
            algo="pr-probe", horizon=14, radio=_WIDE, thermal_dbm=-87, probing=True
        ),
        "pr-track, 2,000 NR bursts": _asking("live_bursts", bursts=2000),
        "pr-track, 20,000 NR bursts": _asking("live_bursts", bursts=20_000),
    }


def quick_start() -> Groups:
    commands: list[list[Any]] = [["prepare"], ["run", "--algo", "pr-greedy"], ["report"]]
    yield {
        "the README's three commands, cold": lambda checkout: checkout.commands(
            *commands, cold=True
        ),
        "the same, warm": lambda checkout: checkout.commands(*commands),
    }


def cold() -> Groups:
    for algo, flags in _OURS.items():
        yield {f"first run of {algo}": _run(algo, *flags, "--limit", 10, "--repeats", 1, cold=True)}


def commands() -> Groups:
    def stored(checkout: Checkout) -> Cost:
        words = ["run", "--data", checkout.ask("cache_path"), "--algo", "pr-greedy"]
        checkout.commands(words, within=checkout.folder)
        return checkout.commands(words, within=checkout.folder)

    yield {
        "--help": lambda checkout: checkout.commands(["--help"]),
        "run pr-greedy, 10 repeats": _run("pr-greedy"),
        "the same, already stored": stored,
        "the same, from Python": _asking("whole_run", algo="pr-greedy"),
        "the same, traced": _run("pr-greedy", "--trace"),
        "run pr-greedy, 100 repeats, 1 worker": _run("pr-greedy", "--repeats", 100, "--workers", 1),
    }


def workers() -> Groups:
    cores = os.cpu_count() or 1
    counts = sorted({2**power for power in range(cores.bit_length())} | {cores})
    for algo, episodes in _LONG_RUNS.items():
        size = "--repeats", episodes // 3000, "--limit", 3000
        yield {
            f"{Path(algo).name}, {count} workers": _run(algo, "--workers", count, *size)
            for count in counts
        }


def large_arrays() -> Groups:
    size = "--horizon", 2000, "--repeats", 1, "--limit", 2400
    panel: dict[str, Any] = {"antennas": "32x32", "beams": 1024}
    for name, radio in (("32x32", panel), ("pairs", _PAIRS)):
        yield {
            f"pr-bayes, {name}, {count} workers": _run(
                "pr-bayes", "--workers", count, *size, radio=radio
            )
            for count in (1, 8)
        }


def sizes() -> Groups:
    """Each kind of source, and then the commands, at one size and at ten times that."""
    kinds = {
        sources.synthetic: 100_000,
        sources.channels: 100_000,
        sources.long_table: 5000,
        sources.wide_table: 10_000,
        sources.scenario: 100_000,
    }
    once = ["run", "--algo", "pr-greedy", "--repeats", 1]
    then: dict[Any, dict[str, list[list[Any]]]] = {
        sources.scenario: {"run and report": [once, ["report"]], "calibrate": [["calibrate"]]},
        sources.wide_table: {
            "predict": [["run", "--task", "predict", "--algo", "hold"]],
            "run with a trace": [["run", "--algo", "ucb", "--repeats", 1, "--trace"]],
        },
    }
    for write, usual in kinds.items():
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                words = ["prepare", *write(Path(folder), size)]
                name = f"{write.__name__.replace('_', ' ')}, {size:,} links"
                yield {f"prepare: {name}": partial(_after, None, [words])} | {
                    f"{what}: {name}": partial(_after, words, later)
                    for what, later in then.get(write, {}).items()
                }


def _after(first: list[Any] | None, timed: list[list[Any]], checkout: Checkout) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        if first:
            checkout.commands(first, within=Path(scratch))
        return checkout.commands(*timed, within=Path(scratch))


SECTIONS: dict[str, Callable[[], Groups]] = {
    section.__name__.replace("_", "-"): section
    for section in (
        *(steps, baselines, rounds, users_code, python_policies, peers, gym, live),
        *(supervised, reports, quick_start, cold, commands, workers, large_arrays, sizes),
    )
}
