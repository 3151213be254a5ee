"""The tasks by name."""

from collections.abc import Callable

from beamcli.instances.cache import Cache
from beamcli.settings.running import RunSettings
from beamcli.tasks.handover import HandoverTask
from beamcli.tasks.static import StaticTask
from beamcli.tasks.task import Task
from beamcli.tasks.track import track_task

TASKS: dict[str, Callable[[Cache, RunSettings], Task]] = {
    "static": StaticTask,
    "track": track_task,
    "handover": HandoverTask,
}
