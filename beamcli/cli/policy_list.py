"""What `beamcli list` prints: every task on one screen, one task's policies, or their settings."""

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.policies.loading.needs import task_refusal
from beamcli.policies.loading.spec import PolicySpec, parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.results.layouts import layout_of
from beamcli.simulator.tasks.catalogue import TASKS, task_class, tasks_served


def print_overview() -> None:
    """A policy that serves several tasks is named under the first, unless it is featured."""
    console, named = _console(), set[str]()
    for task in TASKS:
        featured = _featured(task)
        titles = [spec.title for spec in _serving(task) if spec.title not in _titles(featured)]
        fresh = [title for title in titles if title not in named]
        if above := len(titles) - len(fresh):
            fresh.append(f"{'and ' if fresh else ''}{above} of those above")
        named |= {*titles, *_titles(featured)}
        console.print(f"--task {task}: {task_class(task).summary}", style="bold")
        roles = [f"{spec} ({role})" if role else spec for spec, role in featured.items()]
        console.print(f"  Start with {' and '.join(roles)}.")
        console.print(Padding(f"Also {', '.join(fresh)}.", (0, 0, 0, 2), expand=False), style="dim")
    console.print("For more: `beamcli list --task TASK`, or `beamcli list NAME` for its settings.")


def print_task(task: str) -> None:
    console, featured = _console(), _featured(task)
    console.print(f"--task {task}: {task_class(task).summary}", style="bold")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    for spec, role in featured.items():
        summary = parse_policy(spec).summary
        grid.add_row(spec, f"{role.capitalize()}. {summary}" if role else summary, style="bold")
    for other in _serving(task):
        if other.title not in featured:
            grid.add_row(other.title, other.summary)
    console.print(grid)


def print_details(names: Iterable[str], task: str | None) -> None:
    console = _console()
    for spec in map(parse_policy, names):
        if task is not None and (cause := task_refusal(spec, task_class(task), task)):
            raise BeamcliError(f"{spec.title} cannot serve --task {task}; {cause}.")
        console.print(spec.title, style="bold", end=" ")
        console.print(f"({', '.join(tasks_served(spec))})", style="dim")
        grid = Table.grid(padding=(0, 2))
        for setting in spec.settings.values():
            grid.add_row(f"  {setting.name}={shown(setting.default)}", setting.description)
        needs = ", ".join(str(need.name).lower().replace("_", " ") for need in spec.traits.needs)
        facts = {"Source": spec.traits.source, "Needs": needs}
        lines = [spec.summary, *(f"{name}: {fact}." for name, fact in facts.items() if fact)]
        console.print(Padding("\n".join(lines), (0, 0, 0, 2), expand=False), grid, "")


def _featured(task: str) -> dict[str, str]:
    """The specs to start with, and what each is. A task may have no policy of ours."""
    specs = layout_of(task).featured
    ours = bool(specs) and specs[0].startswith("pr-")
    return dict(zip(specs, ("ours", "the strongest rival") if ours else ("", ""), strict=False))


def _titles(specs: Iterable[str]) -> list[str]:
    return [spec.partition(":")[0] for spec in specs]


def _serving(task: str) -> list[PolicySpec]:
    return [spec for spec in map(parse_policy, POLICIES) if task in tasks_served(spec)]


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)
