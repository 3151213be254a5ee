"""Searching a policy's settings by coordinate descent. Nothing is stored.

The best of many noisy trials flatters itself, so the gain is measured again on another seed.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import numpy as np
from tqdm import tqdm

from beamcli.dataset.cache import open_cache
from beamcli.dataset.links import describe
from beamcli.declarations import Setting
from beamcli.errors import BeamcliError, LostWorkerError, unknown
from beamcli.experiments.config import make_study, with_fresh_imports
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import cache_paths, start_workers
from beamcli.experiments.workers import Workers
from beamcli.policies.loading.spec import Algo, PolicySpec, spelled
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.bootstrap import Estimate, estimate, make_blocks
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.scores import Score

# Each round scales one setting at a time by this factor and by its square.
_FACTORS = (2.0, 2**0.5, 2**0.25)
# A smaller relative gain is noise.
_LEAST_GAIN = 0.003
_MOST_NAMED = 10

Values = dict[str, Any]
# The settings to vary, each with the values that the user listed for it, if any.
Space = dict[str, list[Any]]
# Each holds the caches that are pooled under one set of run settings.
Cases = list[list[Benchmark]]

_logger = logging.getLogger(__name__)


class Tuned(NamedTuple):
    """`algo` is what `run` takes. On fresh noise, the `score` went from `before` to `after`.

    gain: the improvement, with its paired 95% interval.
    failures: the settings with which the policy failed, and each one's error.
    """

    algo: Algo
    score: Score
    before: float
    after: float
    trials: int
    gain: Estimate
    failures: dict[str, str]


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

    >>> (tuned,) = tune(algo="gp-ucb", data="train.h5", horizon=50, limit=500)
    >>> run(algo=tuned.algo, data="test.h5", horizon=50)
    """
    check_not_edited()
    search = [search] if isinstance(search, str) else search
    return with_fresh_imports(_tune, config, settings, search=search, trials=trials)


def _tune(
    config: Path | str | None, search: Sequence[str], trials: int, **settings: Any
) -> Iterator[Tuned]:
    study = make_study(config, settings, defaults={"repeats": 1})
    policies = _distinct(spec for part in study.experiments for spec in part.policies)
    wanted = _wanted(search, policies)
    spaces = [search_space(spec, wanted) for spec in policies]
    with start_workers(study.execution) as workers, ExitStack() as stack:
        paths = cache_paths(study)
        caches = {path: stack.enter_context(open_cache(path)) for path in dict.fromkeys(paths)}
        for spec, space in zip(policies, spaces, strict=True):
            pooled = defaultdict(list)
            for experiment, path in zip(study.experiments, paths, strict=True):
                if any(other.algo == spec.algo for other in experiment.policies):
                    for run_settings in experiment.settings:
                        pooled[replace(run_settings, trace=False)].append(caches[path])
            cases, fresh_cases = (
                [
                    [
                        Benchmark(cache, replace(shared, seed=(shared.seed + shift) % 2**63))
                        for cache in own
                    ]
                    for shared, own in pooled.items()
                ]
                for shift in (0, 2**62)
            )
            if len({_ranking(benchmark).name for case in cases for benchmark in case}) > 1:
                raise BeamcliError(
                    "These caches or tasks are ranked by different scores: tune apart."
                )
            yield _tuned(spec, space, cases, fresh_cases, trials, workers)


def _distinct(policies: Iterable[PolicySpec]) -> list[PolicySpec]:
    return list({repr(spec.algo): spec for spec in policies}.values())


def _wanted(search: Sequence[str], policies: list[PolicySpec]) -> dict[str, list[str]]:
    wanted = {}
    for text in search:
        name, _, listed = text.partition("=")
        name = name.strip().replace("-", "_")
        if name not in (known := {key: 0 for spec in policies for key in spec.settings}):
            raise unknown("setting to search", name, known)
        if name in wanted:
            raise BeamcliError(f"--search names {name} twice.")
        wanted[name] = [value.strip() for value in listed.split(",") if value.strip()]
    return wanted


def search_space(spec: PolicySpec, wanted: dict[str, list[str]]) -> Space:
    # To search a seed is to fit the noise.
    free = [name for name in spec.own_settings if name not in spec.typed and "seed" not in name]
    space: Space = {}
    for name in [each for each in wanted if each in spec.settings] if wanted else free:
        setting = spec.settings[name]
        listed = [setting.checked(value, spec.title) for value in wanted.get(name, ())]
        if listed or _near(setting, spec.values[name], _FACTORS[0]):
            space[name] = listed
        elif wanted or {int, float} & {setting.kind, *get_args(setting.kind)}:
            cause = (
                f"{spec.title}: {name} has no number to start from. List its values, as in "
                f"--search {name}=A,B,C, or give it a range with beamcli.declarations.Search."
            )
            if wanted:
                raise BeamcliError(cause)
            _logger.warning("%s It is not searched.", cause)
    if not space:
        raise BeamcliError(f"{spec.title} has no setting left to search. See `beamcli list`.")
    return space


def _near(setting: Setting, value: Any, factor: float) -> list[Any]:
    """The valid values to try in place of `value`. For None, they span the declared range."""
    if isinstance(value, bool):
        return [not value]
    if get_origin(setting.kind) is Literal:
        return list(get_args(setting.kind))
    search, whole = setting.search, int in (setting.kind, *get_args(setting.kind))
    scales = [factor**power for power in (-1, 1, -2, 2)]
    if search and not value:
        spaced = np.geomspace if search.low > 0 else np.linspace
        # Finer rounds look again, in case the default has beaten every value so far.
        near = spaced(search.low, search.high, 3 + round(2 / math.log2(factor))).tolist()
    elif not isinstance(value, int | float):
        return []
    elif value == 0:
        near = [1, 10, 100] if whole else [0.01, 0.1, 1.0, 10.0]
    else:
        near = [*(value * scale for scale in scales), 0]
    if whole:
        near = [*map(round, near), *([value - 1, value + 1] if value else [])]
    else:
        near = [float(f"{each:.2g}") for each in near]
        # For a discount, what counts is its distance from 1.
        if value and 0.5 < value <= 1 and not (search and search.high > 1):
            near += [round(1 - float(f"{(1 - value or 0.05) * each:.2g}"), 9) for each in scales]
    if search:
        near = [min(max(each, search.low), search.high) for each in near]
    valid = []
    for each in near:
        with suppress(BeamcliError):
            valid.append(setting.checked(each, ""))
    return valid


def descend(
    spec: PolicySpec, space: Space, loss: Callable[[Values], float], trials: int
) -> tuple[Values, int]:
    """The best settings found, and how many were tried. An infinite loss is a failure.

    One setting changes at a time, in steps that shrink whenever a round brings no gain.
    """
    best = dict(spec.values)
    least = loss(best)
    tried = {repr(best): least}
    for factor in _FACTORS:
        start = None
        while start != best:
            start = best
            for name, listed in space.items():
                for value in listed or _near(spec.settings[name], best[name], factor):
                    values = best | {name: value}
                    if repr(values) not in tried and len(tried) < trials:
                        tried[repr(values)] = found = loss(values)
                        if found < least - _LEAST_GAIN * abs(least):
                            best, least = values, found
    return best, len(tried)


def _tuned(
    spec: PolicySpec, space: Space, cases: Cases, fresh: Cases, trials: int, workers: Workers
) -> Tuned:
    score, failures = _ranking(cases[0][0]), dict[str, str]()
    sign = -1 if score.higher_is_better else 1

    def loss(values: Values) -> float:
        progress.update()
        try:
            return sign * _overall(_per_link(replace(spec, values=values), cases, workers))
        except LostWorkerError:
            raise
        except BeamcliError as error:
            if values == spec.values:
                raise
            failures[spelled("", {name: values[name] for name in space})[1:]] = str(error)
            return math.inf

    with tqdm(desc=f"Tuning {spec.title}", unit=" trials", leave=False, disable=None) as progress:
        best, count = descend(spec, space, loss, trials)
    if failures:
        named = [*failures] if len(failures) <= _MOST_NAMED else [*[*failures][:_MOST_NAMED], "..."]
        message = (
            f"{spec.title} failed in {len(failures)} of {count} trials: {'; '.join(named)}. "
            f"The first error: {next(iter(failures.values()))}"
        )
        if len(failures) == count - 1:
            raise BeamcliError(message)
        _logger.warning("%s", message)
    tuned = replace(spec, values=best)
    before, after = (_per_link(each, fresh, workers) for each in (spec, tuned))
    gain = _gain(fresh, before, after, sign)
    return Tuned(tuned.algo, score, _overall(before), _overall(after), count, gain, failures)


def _ranking(benchmark: Benchmark) -> Score:
    name = benchmark.task.ranking(benchmark.cache.summary)
    return next(score for score in benchmark.task.scores(benchmark.settings) if score.name == name)


def _per_link(spec: PolicySpec, cases: Cases, workers: Workers) -> list[np.ndarray]:
    """For each case, the ranking score of every link of its caches."""
    return [np.concatenate([_played(each, spec, workers) for each in case]) for case in cases]


def _played(benchmark: Benchmark, spec: PolicySpec, workers: Workers) -> np.ndarray:
    plan = RunPlan(benchmark, spec)
    total, column = plan.manifest.chunks, plan.manifest.metrics.index(_ranking(benchmark).name)
    job, scores = workers.aside(plan.build), np.zeros(len(benchmark.rows))
    chunks = ((number, plan.chunk(number)) for number in range(total))
    played = {
        number: each.means[:, -1, column] for number, each in workers.play(job, chunks, total)
    }
    for number in range(total):
        scores[np.searchsorted(benchmark.rows, plan.rows(number))] += played[number]
    return scores / benchmark.pieces


def _overall(scores: list[np.ndarray]) -> float:
    return float(np.prod([each.mean() for each in scores]) ** (1 / len(scores)))


def _gain(cases: Cases, before: list[np.ndarray], after: list[np.ndarray], sign: int) -> Estimate:
    """The interval is that of the geometric mean's first-order change, over blocks of links."""
    numbers, first = [list[np.ndarray]() for _ in cases], 0
    for place in range(len(cases[0])):
        rows = np.unique(np.concatenate([case[place].rows for case in cases]))
        blocks = make_blocks(describe(cases[0][place].cache, rows))
        for own, case in zip(numbers, cases, strict=True):
            own.append(first + blocks.numbers[np.searchsorted(rows, case[place].rows)])
        first += blocks.total
    sums, counts, overall = np.zeros(first), np.zeros(first), _overall(before)
    for of_link, old, new in zip(map(np.concatenate, numbers), before, after, strict=True):
        scale = overall / old.mean() if old.mean() else 1
        sums += np.bincount(of_link, sign * scale * (old - new), first) / len(of_link)
        counts += np.bincount(of_link, minlength=first) / len(of_link)
    linear, gain = estimate(sums, counts), sign * (overall - _overall(after))
    low, high = (None if end is None else end + gain - linear.mean for end in linear[1:])
    return Estimate(gain, low, high)
