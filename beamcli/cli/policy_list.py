"""What `beamcli list` prints: every task on one screen, one task's policies, or their settings."""

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.policies.contract import Needs
from beamcli.policies.loading.needs import task_refusal
from beamcli.policies.loading.spec import PolicySpec, parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.results.layouts import layout_of
from beamcli.simulator.tasks.catalogue import TASKS, task_class, tasks_served

# The other needs only restrict the tasks, which are listed anyway.
_NEEDS = {
    Needs.CODEBOOK: "the beams' weights or patterns",
    Needs.CODEBOOK_OR_PRIOR: "the beams' weights or patterns, or else a training set (prior=)",
    Needs.PRIOR: "a training set (prior=)",
    Needs.LINE: "beams that are ordered by angle along one axis",
    Needs.CONTEXT: "the user's position",
    Needs.POSITION: "the user's position (--position-error-m)",
    Needs.PAIRS: "beams at both ends of the link",
    Needs.OWN_BEAMS: "a cache with paths or channels, so that it can form its own probing beams",
    Needs.HORIZON: "to know the horizon in advance",
}


def print_overview() -> None:
    """Print each task with its policies. A policy is named only under the first task it serves."""
    console, named = _console(), set[str]()
    for task in TASKS:
        featured = _featured(task)
        titles = [spec.title for spec in _serving(task) if spec.title not in _titles(featured)]
        fresh = [title for title in titles if title not in named]
        if above := len(titles) - len(fresh):
            fresh.append(f"{'and ' if fresh else ''}{above} of the policies above")
        named |= {*titles, *_titles(featured)}
        console.print(f"--task {task}: {task_class(task).summary}", style="bold")
        roles = [f"{spec} ({role})" if role else spec for spec, role in featured.items()]
        console.print(f"  Start with {' and '.join(roles)}.")
        console.print(_indented(f"Also {', '.join(fresh)}."), style="dim")
    console.print("For more: `beamcli list --task TASK`, or `beamcli list NAME` for its settings.")


def print_task(task: str) -> None:
    """Print a line on each policy that serves the task."""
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
    """Print what each policy does, what it needs, and its settings."""
    console = _console()
    for spec in map(parse_policy, names):
        if task is not None and (cause := task_refusal(spec, task_class(task), task)):
            raise BeamcliError(f"{spec.title} cannot serve --task {task}; {cause}.")
        lines = [spec.summary, f"Tasks: {', '.join(tasks_served(spec))}."]
        if spec.traits.source:
            lines.append(f"Source: {spec.traits.source}.")
        if needs := [words for need, words in _NEEDS.items() if need in spec.traits.needs]:
            lines.append(f"It needs {'; and '.join(needs)}.")
        lines.append(
            f"Its settings and their defaults follow. To change them, write --algo {spec.title}:"
            "key=value,key=value"
        )
        grid = Table.grid(padding=(0, 2))
        for setting in spec.settings.values():
            default = "(unset)" if setting.default in (None, "") else shown(setting.default)
            grid.add_row(f"    {setting.name}={default}", setting.description)
        console.print(spec.title, style="bold")
        console.print(_indented("\n".join(filter(None, lines))), grid, "")


def _featured(task: str) -> dict[str, str]:
    """Map the policies that are suggested for a task to "ours", "the strongest baseline" or ""."""
    specs = layout_of(task).featured
    ours = bool(specs) and specs[0].startswith("pr-")
    return dict(zip(specs, ("ours", "the strongest baseline") if ours else ("", ""), strict=False))


def _titles(specs: Iterable[str]) -> list[str]:
    return [spec.partition(":")[0] for spec in specs]


def _serving(task: str) -> list[PolicySpec]:
    return [spec for spec in map(parse_policy, POLICIES) if task in tasks_served(spec)]


def _indented(text: str) -> Padding:
    return Padding(text, (0, 0, 0, 2), expand=False)


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)
