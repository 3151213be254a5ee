"""Measure and fit the constants of one of our policies over the grid of set-ups.

    python scripts/fit_constants.py pr-track leads
    python scripts/fit_constants.py pr-track compare moving_trust=0 misfit_db=1,optimism=2
    python scripts/fit_constants.py pr-track sensitivity --cells predict
    python scripts/fit_constants.py pr-track fit --generations 10

leads        the lead over the best baseline in each cell, with its paired 95% interval
compare      the gain in each cell from each set of changes, as for an ablation
sensitivity  the mean and worst gain from halving and doubling each named constant (default: all)
fit          a joint fit of the named constants (default: all) by gradient ascent
stops        how often `confidence=0.95` stops within 64 probes, and how often it is then right

A cell is one cache with one value of each setting. A gain is counted in margins, so that tasks can
be averaged: one margin is 1 point of a share, or 3% of any other score. A name is that of a field
of the policy's `Constants`, of the shared prior's (as prior.NAME), or of a setting of the policy.
Constants reach the compiled code as data, so changing them compiles nothing.
"""

import argparse
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.dataset.cache import open_cache
from beamcli.dataset.links import describe
from beamcli.experiments.config import Recipe, Study, make_study
from beamcli.experiments.plan import RunPlan
from beamcli.experiments.run import cache_paths
from beamcli.files import digest_of
from beamcli.policies.loading.spec import PolicySpec, parse_policy
from beamcli.results.intervals import Estimate, make_blocks, paired_difference
from beamcli.simulator.benchmark import Benchmark

GRID = Path(__file__).parents[1] / "configs" / "grid" / "tuning.toml"
STORED_BASELINES = Path("cache") / "grid-baselines"
SHARE_MARGIN, RELATIVE_MARGIN = 0.01, 0.03
UNLABELLED = ("task", "limit", "repeats")

Changes = dict[str, float]


class Constants:
    """The fitted constants of one policy, by name."""

    def __init__(self, policy: str) -> None:
        modules = {"": f"{policy.replace('-', '_')}.constants"}
        if policy != "pr-track":
            modules["prior."] = "inference.channel_prior"
        imported = {prefix: import_module(f"beamcli.policies.{m}") for prefix, m in modules.items()}
        self._fitted = [(prefix, module, module.FITTED) for prefix, module in imported.items()]
        self.values: Changes = {
            prefix + name: value
            for prefix, _, fitted in self._fitted
            for name, value in fitted._asdict().items()
        }
        self.settings = dict(parse_policy(policy).values)

    def apply(self, changes: Changes) -> Changes:
        """Make the next build use the changed constants. Returns the changes that are settings."""
        if unknown := changes.keys() - self.values.keys() - self.settings.keys():
            raise SystemExit(f"No constant or setting is called {', '.join(unknown)}.")
        for prefix, module, fitted in self._fitted:
            own = {
                name: changes[prefix + name] for name in fitted._fields if prefix + name in changes
            }
            vars(module)["FITTED"] = fitted._replace(**own)
        return {name: value for name, value in changes.items() if name not in self.values}

    def scaled(self, name: str, factor: float, start: Changes) -> float:
        """The value times `factor`. For a share or a chance it is the odds that are multiplied."""
        value = (self.settings | self.values | start)[name]
        if name.endswith(("share", "chance")):
            return factor * value / (1 - value + factor * value)
        return factor * value


class Cell:
    """One set-up of the grid, with our policy and its baselines."""

    def __init__(self, label: str, benchmark: Benchmark, policies: list[PolicySpec]) -> None:
        self.label, self.benchmark = label, benchmark
        self.ours, *self.baselines = policies
        self.score = benchmark.task.ranking(benchmark.cache.summary)
        self.is_share = self.score == "within_1db"
        self.blocks = make_blocks(describe(benchmark.cache, benchmark.rows))

    def run(self, spec: PolicySpec, benchmark: Benchmark | None = None) -> dict[str, np.ndarray]:
        """Each score of each link, averaged over its repeats."""
        benchmark = benchmark or self.benchmark
        plan = RunPlan(benchmark, spec)
        scores = np.zeros((len(benchmark.rows), len(plan.manifest.metrics)))
        for number in range(plan.manifest.chunks):
            links = np.searchsorted(benchmark.rows, plan.rows(number))
            scores[links] += plan.job.play(plan.chunk(number)).means[:, -1] / benchmark.pieces
        return dict(zip(plan.manifest.metrics, scores.T, strict=True))

    def run_ours(self, settings: Changes, benchmark: Benchmark | None = None) -> np.ndarray:
        spec = replace(self.ours, values={**self.ours.values, **settings})
        return self.run(spec, benchmark)[self.score]

    def run_baseline(self, spec: PolicySpec) -> np.ndarray:
        """A baseline's scores are stored, and used again while its code and the links are equal."""
        data = self.benchmark.cache.summary
        key = [data.source_digest, data.settings, repr(self.benchmark.settings), spec.label]
        stored = STORED_BASELINES / f"{digest_of([*key, spec.code_digest])}.npy"
        if not stored.exists():
            STORED_BASELINES.mkdir(parents=True, exist_ok=True)
            np.save(stored, self.run(spec)[self.score])
        return np.load(stored)

    def margin(self, scores: np.ndarray) -> float:
        """One margin in the score's own unit. It is negative if lower scores are better."""
        return SHARE_MARGIN if self.is_share else -RELATIVE_MARGIN * float(scores.mean())

    def gain(self, new: np.ndarray, old: np.ndarray) -> Estimate:
        """How much better `new` is than `old`, in margins, with its paired interval."""
        margin = self.margin(old)
        return paired_difference(new / margin, old / margin, self.blocks)


def read_cells(arguments: argparse.Namespace, open_caches: ExitStack) -> Iterator[Cell]:
    """The cells of the grid whose first policy is the one named, and whose label matches."""
    for experiment in make_study(arguments.config, {}).experiments:
        assert isinstance(experiment.data, Recipe)
        assert experiment.data.path
        for settings in experiment.settings:
            shown = [f"{k}={v}" for k, v in settings.changed().items() if k not in UNLABELLED]
            label = " ".join([settings.task, experiment.data.path.stem, *shown])
            if experiment.policies[0].name == arguments.policy and re.search(
                arguments.cells, label
            ):
                (path,) = cache_paths(Study([experiment]))
                limit = settings.limit and round(arguments.size * settings.limit)
                cache = open_caches.enter_context(open_cache(path))
                benchmark = Benchmark(cache, replace(settings, limit=limit))
                yield Cell(label, benchmark, experiment.policies)


def with_interval(gain: Estimate) -> str:
    return f"{gain.mean:+6.1f} [{gain.low:+5.1f}, {gain.high:+5.1f}]"


def print_leads(cells: list[Cell], constants: Constants, changes: Changes) -> None:
    for cell in cells:
        constants.apply({})
        scores = {spec.label: cell.run_baseline(spec) for spec in cell.baselines}
        best = (max if cell.is_share else min)(scores, key=lambda label: scores[label].mean())
        ours = cell.run_ours(constants.apply(changes))
        lead = cell.gain(ours, scores[best])
        verdict = "BEHIND" if lead.high is not None and lead.high < -1 else ""
        means = f"{ours.mean():7.4f} {scores[best].mean():7.4f}"
        print(f"{cell.label:66} {means} {with_interval(lead)} {best} {verdict}")


def print_comparison(cells: list[Cell], constants: Constants, variants: list[Changes]) -> None:
    means = []
    for cell in cells:
        old, *new = (cell.run_ours(constants.apply(changes)) for changes in [{}, *variants])
        gains = [cell.gain(scores, old) for scores in new]
        means.append([gain.mean for gain in gains])
        print(f"{cell.label:66} {old.mean():7.4f}", *map(with_interval, gains))
    print(f"{'mean':74}", *(f"{mean:+6.1f}{'':15}" for mean in np.mean(means, axis=0)))


def print_sensitivity(cells: list[Cell], constants: Constants, names: list[str]) -> None:
    fitted = [cell.run_ours(constants.apply({})) for cell in cells]
    print(f"{'':26}    value | halved: mean worst | doubled: mean worst | the worst cells")
    for name in names:
        row, worst_cells = f"{name:26} {constants.scaled(name, 1, {}):8.3g}", []
        for factor in (0.5, 2):
            settings = constants.apply({name: constants.scaled(name, factor, {})})
            pairs = zip(cells, fitted, strict=True)
            gains = [cell.gain(cell.run_ours(settings), old).mean for cell, old in pairs]
            row += f" | {np.mean(gains):+12.1f} {min(gains):+6.1f}"
            worst_cells.append(cells[int(np.argmin(gains))].label)
        print(row, "|", "; ".join(worst_cells))


def fit(cells: list[Cell], constants: Constants, names: list[str], generations: int) -> None:
    """Gradient ascent on the mean gain, in the logarithms of the constants.

    A sample changes all constants at once, up or down at random, and then tries the opposite
    changes (simultaneous perturbation; Spall 1992). A ridge regression on the recent samples gives
    the gradient. Each generation meets other links and noise, so the fit cannot learn one sample.
    """
    random, centre = np.random.default_rng(0), Changes()
    normal_matrix, products = np.zeros((len(names), len(names))), np.zeros(len(names))

    def moved(step: np.ndarray) -> Changes:
        factors = zip(names, np.exp(step).tolist(), strict=True)
        return {name: constants.scaled(name, factor, centre) for name, factor in factors}

    for generation, rate in enumerate(np.linspace(0.35, 0.2, generations)):
        steps, gains = 0.3 * random.choice([-1, 1], (8, len(names))), np.zeros(8)
        for cell in cells:
            settings = replace(cell.benchmark.settings, seed=1 + generation)
            fresh = Benchmark(cell.benchmark.cache, settings)
            for sample, step in enumerate(steps):
                up, down = (cell.run_ours(constants.apply(moved(s)), fresh) for s in (step, -step))
                gains[sample] += (up.mean() - down.mean()) / cell.margin(down) / (2 * len(cells))
        normal_matrix = 0.65 * normal_matrix + steps.T @ steps
        products = 0.65 * products + steps.T @ gains
        gradient = np.linalg.solve(normal_matrix + 0.5 * np.eye(len(names)), products)
        centre = moved(np.clip(rate * gradient, -0.25, 0.25))
        print(",".join(f"{name}={value:.3g}" for name, value in centre.items()))
    print_comparison(cells, constants, [centre])


def print_stops(cells: list[Cell], constants: Constants, changes: Changes) -> None:
    for cell in cells:
        settings = replace(cell.benchmark.settings, repeats=1, checkpoint=())
        if not settings.round_sizes:  # Rounds fix the horizon.
            settings = replace(settings, horizon=64)
        values: dict[str, Any] = {**cell.ours.values, "confidence": 0.95}
        spec = replace(cell.ours, values=values | constants.apply(changes))
        scores = cell.run(spec, Benchmark(cell.benchmark.cache, settings))
        stopped = scores["probes"] < (settings.horizon or 0)
        if not stopped.any():
            print(f"{cell.label:66} none stops")
            continue
        right, probes = scores["within_1db"][stopped].mean(), scores["probes"][stopped].mean()
        print(f"{cell.label:66} {stopped.sum():5} stop, {right:.1%} right, {probes:.1f} probes")


def parse_changes(text: str) -> Changes:
    pairs = (pair.split("=") for pair in text.split(",") if pair)
    return {name: float(value) for name, value in pairs}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("policy", choices=["pr-bayes", "pr-probe", "pr-site", "pr-track"])
    parser.add_argument("action", choices=["leads", "compare", "sensitivity", "fit", "stops"])
    parser.add_argument("names", nargs="*", help="constants, or changes as NAME=VALUE,NAME=VALUE")
    parser.add_argument("--config", type=Path, default=GRID, help="default: the tuning form")
    parser.add_argument("--cells", default="", help="a regular expression for the cells' labels")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies each cell's limit")
    parser.add_argument("--generations", type=int, default=8, help="of 16 runs a cell, for fit")
    arguments = parser.parse_intermixed_args()
    constants = Constants(arguments.policy)
    with ExitStack() as open_caches:
        cells, names = list(read_cells(arguments, open_caches)), arguments.names
        if arguments.action == "leads":
            print_leads(cells, constants, parse_changes(",".join(names)))
        elif arguments.action == "stops":
            print_stops(cells, constants, parse_changes(",".join(names)))
        elif arguments.action == "compare":
            print_comparison(cells, constants, [parse_changes(text) for text in names])
        elif arguments.action == "sensitivity":
            print_sensitivity(cells, constants, names or list(constants.values))
        else:
            fit(cells, constants, names or list(constants.values), arguments.generations)


if __name__ == "__main__":
    main()
