"""`beamcli tune`: searching a policy's settings for the best score. It stores no run.

The best of many noisy trials looks better than it is, so the gain is measured on another seed.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from beamcli.dataset.cache import Cache, open_cache
from beamcli.dataset.links import describe
from beamcli.errors import BeamcliError, LostWorkerError, unknown
from beamcli.experiments.config import make_study
from beamcli.experiments.config_file import read_config
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import cache_paths, start_workers
from beamcli.experiments.search import Space, Values, descend, search_space
from beamcli.experiments.study import Experiment
from beamcli.experiments.workers import Workers
from beamcli.policies.loading.spec import Algo, PolicySpec
from beamcli.policies.loading.spec_text import spelled
from beamcli.provenance.own_code import check_not_edited
from beamcli.results.intervals import Estimate, estimate, make_blocks
from beamcli.simulator.benchmark import Benchmark
from beamcli.simulator.scores import Score

_MOST_NAMED = 10
_SECOND_SEED_SHIFT = 2**62

# A case is one choice of run settings, as a list with a benchmark for each cache that is tuned on.
Cases = list[list[Benchmark]]
# Each benchmark's scores, by case, as (links, pieces). `pieces` is the number of repeats if the
# station learns from its users. Otherwise it is 1, and that column is the mean over repeats.
Scores = list[list[np.ndarray]]

_logger = logging.getLogger(__name__)


class Tuned(NamedTuple):
    """The result for one policy. On a fresh seed, its `score` went from `before` to `after`.

    algo: the policy with the best settings, as `run` takes it.
    gain: the improvement, with its paired 95% interval.
    failures: the error message of each trial that failed, keyed by the settings that it tried.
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
    *,
    rank_by: str | None = None,
    **settings: Any,
) -> list[Tuned]:
    """Find each policy's best settings. The keywords are those of `run`; `repeats` defaults to 1.

    search: the settings to vary, each as NAME or NAME=a,b,c. By default, all that `algo` does not
        fix, except seeds.
    rank_by: the score to improve. By default it is the `score` that is given here, else the
        config's `rank_by`, else the task's ranking score.

    The links of several caches are pooled. With several run settings, such as horizons, the
    geometric mean of their scores is tuned (the plain mean, unless all are positive). Example:

        (tuned,) = beamcli.tune(algo="gp-ucb", data="val.h5", horizon=50, limit=500)
        beamcli.run(algo=tuned.algo, data="test.h5", horizon=50)
    """
    check_not_edited()
    study = make_study(config, settings, defaults={"repeats": 1})
    if not rank_by and settings.get("score"):
        rank_by, *others = (score.name for score in study.experiments[0].scores)
        if others:
            raise BeamcliError("Say with --rank-by which of these scores to tune by.")
    rank_by = rank_by or read_config(config).report.get("rank_by")
    specs = (spec for experiment in study.experiments for spec in experiment.policies)
    policies = [*{repr(spec.algo): spec for spec in specs if spec.title != "predictions"}.values()]
    if not policies:
        raise BeamcliError("A file of predictions has no settings to tune.")
    wanted = _wanted([search] if isinstance(search, str) else search, policies)
    spaces = [search_space(spec, wanted) for spec in policies]
    with start_workers(study.execution) as workers, ExitStack() as stack:
        paths = cache_paths(study)
        caches = {path: stack.enter_context(open_cache(path)) for path in dict.fromkeys(paths)}
        for path, cache in caches.items():
            if cache.summary.settings.get("part") == "test":
                _logger.warning(
                    "%s is a test part, so do not report scores on it after this tuning. Tune on "
                    "a validation part: prepare --val-share 0.2 with --part train and --part val.",
                    path,
                )
        tuned = []
        for spec, space in zip(policies, spaces, strict=True):
            parts = [
                (experiment, caches[path])
                for experiment, path in zip(study.experiments, paths, strict=True)
                if spec.algo in (other.algo for other in experiment.policies)
            ]
            cases, fresh = _cases(parts, 0), _cases(parts, _SECOND_SEED_SHIFT)
            scorer = _Scorer(_ranking(cases, rank_by), workers, study.execution.allow_overlap)
            tuned.append(_tuned(spec, space, trials, scorer, cases, fresh))
    return tuned


def _wanted(search: Sequence[str], policies: list[PolicySpec]) -> dict[str, list[str]]:
    """The values that --search lists, by setting."""
    wanted, known = {}, dict.fromkeys(name for spec in policies for name in spec.settings)
    for text in search:
        name, _, listed = text.partition("=")
        name = name.strip().replace("-", "_")
        if name not in known:
            raise unknown("setting to search", name, known)
        if name in wanted:
            raise BeamcliError(f"--search names {name} twice.")
        wanted[name] = [value.strip() for value in listed.split(",") if value.strip()]
    return wanted


def _cases(parts: list[tuple[Experiment, Cache]], seed_shift: int) -> Cases:
    cases = defaultdict(list)
    for experiment, cache in parts:
        for settings in experiment.settings:
            shifted = replace(settings, seed=(settings.seed + seed_shift) % 2**63, trace=False)
            cases[shifted].append(experiment.benchmark(cache, shifted))
    return list(cases.values())


def _ranking(cases: Cases, rank_by: str | None) -> Score:
    """The score to improve, which every benchmark must have."""
    found = {}
    for benchmark in (benchmark for case in cases for benchmark in case):
        scores = {score.name: score for score in benchmark.scores if score.in_table}
        name = rank_by or benchmark.task.ranking(benchmark.cache.summary)
        if name not in scores:
            raise unknown("score to tune by", name, scores)
        found[name] = scores[name]
    if len(found) > 1:
        raise BeamcliError(
            "These caches or tasks are ranked by different scores: tune apart, or give --rank-by."
        )
    return found[name]


@dataclass(frozen=True)
class _Scorer:
    """Simulates a policy and keeps one of its scores."""

    score: Score
    workers: Workers
    allow_overlap: bool

    def __call__(self, spec: PolicySpec, cases: Cases) -> Scores:
        return [[self._on(benchmark, spec) for benchmark in case] for case in cases]

    def _on(self, benchmark: Benchmark, spec: PolicySpec) -> np.ndarray:
        plan = RunPlan(benchmark, spec, self.allow_overlap)
        total, column = plan.manifest.chunks, plan.manifest.metrics.index(self.score.name)
        job = self.workers.aside(plan.build)
        scores = np.zeros((len(benchmark.rows), benchmark.pieces))
        chunks = ((number, plan.chunk(number)) for number in range(total))
        for number, outcome in self.workers.simulate(job, chunks, total):
            links = np.searchsorted(benchmark.rows, plan.rows(number))
            scores[links, number % benchmark.pieces] = outcome.means[:, -1, column]
        if np.isnan(scores).any():
            raise BeamcliError(f"{spec.label} has no {self.score.name} to tune by.")
        return scores


def _tuned(
    spec: PolicySpec, space: Space, trials: int, scorer: _Scorer, cases: Cases, fresh: Cases
) -> Tuned:
    failures = dict[str, str]()
    sign = -1 if scorer.score.higher_is_better else 1
    start = _means(scorer(spec, cases))
    # A geometric mean needs positive scores, which one in dBm, for example, does not have.
    geometric = bool((start > 0).all()) and len(cases) > 1

    def loss(values: Values) -> float:
        progress.update()
        if values == spec.values:
            return sign * _overall(start, geometric)
        try:
            return sign * _overall(_means(scorer(replace(spec, values=values), cases)), geometric)
        except LostWorkerError:
            raise
        except BeamcliError as error:
            failures[spelled("", {name: values[name] for name in space})[1:]] = str(error)
            return math.inf

    with tqdm(desc=f"Tuning {spec.title}", unit=" trials", leave=False, disable=None) as progress:
        best, count = descend(spec, space, loss, trials)
    if failures:
        named = list(failures)[:_MOST_NAMED]
        if len(failures) > _MOST_NAMED:
            named.append("...")
        message = (
            f"{spec.title} failed in {len(failures)} of {count} trials: {'; '.join(named)}. "
            f"The first error: {next(iter(failures.values()))}"
        )
        if len(failures) == count - 1:
            raise BeamcliError(message)
        _logger.warning("%s", message)
    tuned = replace(spec, values=best)
    before = scorer(spec, fresh)
    after = before if best == spec.values else scorer(tuned, fresh)
    old, new = (_overall(_means(scores), geometric) for scores in (before, after))
    gain = _gain(fresh, before, after, sign, geometric)
    return Tuned(tuned.algo, scorer.score, old, new, count, gain, failures)


def _means(scores: Scores) -> np.ndarray:
    return np.array([np.concatenate(case).mean() for case in scores])


def _overall(means: np.ndarray, geometric: bool) -> float:
    """Combine the cases' mean scores into the one number that is tuned."""
    return float(np.prod(np.maximum(means, 0)) ** (1 / len(means)) if geometric else means.mean())


def _gain(cases: Cases, before: Scores, after: Scores, sign: int, geometric: bool) -> Estimate:
    """Estimate the improvement in the overall score, with a paired 95% interval.

    The improvement is before - after if `sign` is 1, and after - before if it is -1. The overall
    score is the mean of the cases' scores, or with `geometric` their geometric mean.

    To first order, a geometric mean G changes by G times the mean of (change / score) over the
    cases. So each link's difference is scaled by G / score, and then summed by block.
    """
    old_means = _means(before)
    overall = _overall(old_means, geometric)
    scales = np.divide(overall, old_means, np.ones(len(cases)), where=geometric & (old_means > 0))
    parts = [
        (benchmark, sign * scale * (old - new), sum(len(pooled.rows) for pooled in case))
        for case, scale, olds, news in zip(cases, scales, before, after, strict=True)
        for benchmark, old, new in zip(case, olds, news, strict=True)
    ]
    # From here on, an array has a row for each link of each benchmark.
    repeats = min(benchmark.pieces for benchmark, _, _ in parts)
    gains = np.concatenate([gains[:, :repeats] for _, gains, _ in parts])
    weights = np.concatenate([np.full(len(gains), 1 / links) for _, gains, links in parts])
    blocks, stations, links = _blocks_and_stations([benchmark for benchmark, _, _ in parts])
    sums, counts = np.bincount(blocks, weights * gains.mean(axis=1)), np.bincount(blocks, weights)
    histories = None
    if cases[0][0].task.lifelong:
        histories = (
            np.transpose([np.bincount(stations, weights * column) for column in gains.T]),
            np.tile(np.bincount(stations, weights)[:, None], repeats),
        )
    if after is not before and _is_share([*before, *after], cases):
        linear = estimate(sums, counts, (-1, 1), links, histories)
    else:
        linear = estimate(sums, counts, histories=histories)
    gain = sign * overall - sign * _overall(_means(after), geometric)
    low, high = (None if end is None else end + gain - linear.mean for end in linear[1:])
    return Estimate(gain, low, high)


def _blocks_and_stations(benchmarks: list[Benchmark]) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each link's block, each link's station, and the number of distinct links.

    Blocks are those of `make_blocks`. No two caches share a block's or a station's number.
    """
    caches = list(dict.fromkeys(benchmark.cache for benchmark in benchmarks))
    rows, groups = {}, {}
    for cache in caches:
        own = [benchmark.rows for benchmark in benchmarks if benchmark.cache is cache]
        rows[cache] = np.unique(np.concatenate(own))
        links = describe(cache, rows[cache])
        numbers = np.column_stack([make_blocks(links).numbers, links["station"]])
        groups[cache] = numbers * len(caches) + caches.index(cache)
    joined = np.concatenate(
        [groups[part.cache][np.searchsorted(rows[part.cache], part.rows)] for part in benchmarks]
    )
    blocks, stations = (np.unique(column, return_inverse=True)[1] for column in joined.T)
    return blocks, stations, sum(map(len, rows.values()))


def _is_share(scores: Scores, cases: Cases) -> bool:
    """Whether each link's score is k / repeats for a whole k, as for a yes-or-no outcome."""
    values = np.concatenate([part.ravel() for case in scores for part in case])
    counts = values * math.lcm(*(case[0].settings.repeats for case in cases))
    return values.min() >= 0 and values.max() <= 1 and np.allclose(counts, counts.round())
