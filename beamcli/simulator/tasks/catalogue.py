"""The tasks by name. A task's file is imported when it is first asked for."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from beamcli.errors import unknown

if TYPE_CHECKING:
    from beamcli.policies.loading.spec import PolicySpec
    from beamcli.simulator.tasks.task import Task

TASKS = {
    "static": "beamcli.simulator.tasks.static:StaticTask",
    "probe": "beamcli.simulator.tasks.probe:ProbeTask",
    "site": "beamcli.simulator.tasks.site:SiteTask",
    "track": "beamcli.simulator.tasks.track:TrackTask",
    "predict": "beamcli.simulator.tasks.predict:PredictTask",
    "handover": "beamcli.simulator.tasks.handover:HandoverTask",
}


def task_class(name: str) -> type[Task]:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return resolve_name(TASKS[name])


def tasks_served(spec: PolicySpec) -> list[str]:
    """The names of the tasks that a policy can serve, given a suitable cache."""
    from beamcli.policies.loading.needs import task_refusal  # It would slow down --help.

    return [name for name in TASKS if not task_refusal(spec, task_class(name), name)]
