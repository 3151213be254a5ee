"""Searching a policy's settings. Nothing is stored."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
from tqdm import tqdm

from beamcli.dataset.cache import open_cache
from beamcli.declarations import Setting
from beamcli.errors import BeamcliError, unknown
from beamcli.experiments.config import make_study, read_config
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import cache_paths, start_workers
from beamcli.experiments.workers import Workers
from beamcli.policies.loading.spec import PolicySpec, spelled
from beamcli.provenance.own_code import check_not_edited
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.scores import Score

# Each round scales one setting at a time by this factor and by its square.
_FACTORS = (2.0, 2**0.5, 2**0.25)
# A smaller relative gain is noise.
_LEAST_GAIN = 0.003

Values = dict[str, Any]


class Tuned(NamedTuple):
    """`algo` is the text for --algo. The `score` went from `before` to `after`."""

    algo: str
    score: Score
    before: float
    after: float
    trials: int


def tune(
    config: Path | str | None = None,
    search: Sequence[str] | str = (),
    trials: int = 120,
    **settings: Any,
) -> list[Tuned]:
    """For each policy, the settings that do best by the task's ranking score.

    The keywords are those of `run`, with one repeat by default. Several caches are pooled, and
    several run settings (such as horizons) count by their geometric mean. `search` names the
    settings to vary, each as NAME or NAME=a,b,c; by default all that `algo` does not fix.
    """
    check_not_edited()
    if "repeats" not in (read_config(Path(config).expanduser()) if config else {}):
        settings = {"repeats": 1} | settings
    study = make_study(config, settings)
    wanted = _wanted([search] if isinstance(search, str) else search, study.policies)
    with start_workers(study.execution) as workers, ExitStack() as stack:
        caches = [stack.enter_context(open_cache(path)) for path in cache_paths(study)]
        cases = [[Benchmark(cache, each) for cache in caches] for each in study.settings]
        if len({_ranking(benchmark).name for case in cases for benchmark in case}) > 1:
            raise BeamcliError("These caches or tasks are ranked by different scores: tune apart.")
        searched = [_searched(choice, wanted) for choice in study.policies]
        return [
            _tuned(choice, options, cases, trials, workers)
            for choice, options in zip(study.policies, searched, strict=True)
        ]


def _wanted(search: Sequence[str], policies: list[PolicySpec]) -> dict[str, list[str]]:
    wanted = {}
    for text in search:
        name, _, listed = text.partition("=")
        name = name.strip().replace("-", "_")
        if name not in (known := {key: 0 for choice in policies for key in choice.settings}):
            raise unknown("setting to search", name, known)
        if name in wanted:
            raise BeamcliError(f"--search names {name} twice.")
        wanted[name] = [value.strip() for value in listed.split(",") if value.strip()]
    return wanted


def _searched(choice: PolicySpec, wanted: dict[str, list[str]]) -> dict[str, list[Any]]:
    """The settings to vary, each with the values that the user listed for it, if any."""
    settings = choice.settings
    if wanted:
        searched = {
            name: [settings[name].checked(value, choice.title) for value in listed]
            for name, listed in wanted.items()
            if name in settings
        }
    else:
        searched = {
            name: []
            for name, setting in choice.own_settings.items()
            # To search a seed is to fit the noise.
            if name not in choice.typed
            and "seed" not in name
            and _near(setting, setting.default, 2)
        }
    if not searched:
        raise BeamcliError(f"{choice.title} has no setting left to search. See `beamcli list`.")
    return searched


def _near(setting: Setting, value: Any, factor: float) -> list[Any]:
    """Values to try in place of `value`. Those out of the setting's bounds are dropped later."""
    if isinstance(value, bool):
        return [not value]
    if get_origin(setting.kind) is Literal:
        return list(get_args(setting.kind))
    if not isinstance(value, int | float):
        return []
    scales = [factor**power for power in (-1, 1, -2, 2)]
    whole = int in (setting.kind, *get_args(setting.kind))
    if value == 0:
        return [1, 10, 100] if whole else [0.01, 0.1, 1.0, 10.0]
    if whole:
        return [*(round(value * scale) for scale in scales), value - 1, value + 1, 0]
    near = [float(f"{value * scale:.2g}") for scale in scales]
    if 0.5 < value <= 1:  # For a discount, what counts is its distance from 1.
        near += [round(1 - float(f"{(1 - value or 0.05) * scale:.2g}"), 9) for scale in scales]
    return [*near, 0.0]


def _tuned(
    choice: PolicySpec,
    searched: dict[str, list[Any]],
    cases: list[list[Benchmark]],
    trials: int,
    workers: Workers,
) -> Tuned:
    score, scores = _ranking(cases[0][0]), dict[str, float]()
    sign = -1 if score.higher_is_better else 1
    with tqdm(desc=f"Tuning {choice.title}", unit=" trials", leave=False, disable=None) as progress:

        def loss(values: Values) -> float:
            if repr(values) not in scores:
                if len(scores) >= max(trials, 1):
                    return math.inf
                scores[repr(values)] = _score(replace(choice, values=values), cases, workers)
                progress.update()
            return sign * scores[repr(values)]

        start = dict(choice.values)
        before, best = loss(start), _descend(choice, start, searched, loss)
    name = f"{os.path.relpath(choice.file)}:{choice.name}" if choice.file else choice.name
    algo = spelled(name, replace(choice, values=best).changed)
    return Tuned(algo, score, sign * before, sign * loss(best), len(scores))


def _descend(
    choice: PolicySpec,
    best: Values,
    searched: dict[str, list[Any]],
    loss: Callable[[Values], float],
) -> Values:
    """Coordinate descent, in steps that shrink whenever a round brings no gain."""
    for factor in _FACTORS:
        start = None
        while start != best:
            start = best
            for name, listed in searched.items():
                setting = choice.settings[name]
                for value in listed or _near(setting, best[name], factor):
                    with suppress(BeamcliError):  # The policy refuses that value.
                        values = best | {name: setting.checked(value, choice.title)}
                        if loss(values) < loss(best) - _LEAST_GAIN * abs(loss(best)):
                            best = values
    return best


def _ranking(benchmark: Benchmark) -> Score:
    name = benchmark.task.ranking(benchmark.cache.summary)
    return next(score for score in benchmark.task.scores(benchmark.settings) if score.name == name)


def _score(choice: PolicySpec, cases: list[list[Benchmark]], workers: Workers) -> float:
    means = [
        np.concatenate([_per_link(benchmark, choice, workers) for benchmark in case]).mean()
        for case in cases
    ]
    return float(np.prod(means, dtype=float) ** (1 / len(means)))


def _per_link(benchmark: Benchmark, choice: PolicySpec, workers: Workers) -> np.ndarray:
    plan = workers.aside(RunPlan, benchmark, choice)
    total, column = plan.manifest.chunks, plan.manifest.metrics.index(_ranking(benchmark).name)
    chunks = ((number, plan.chunk(number)) for number in range(total))
    scores = {
        number: outcome.means[:, -1, column].copy()
        for number, outcome in workers.play(plan.job, chunks, total)
    }
    return np.concatenate([scores[number] for number in range(total)])
