"""Which tasks a policy serves."""

from beamcli.policies.contract import Needs
from beamcli.policies.loading.needs import serves_stations
from beamcli.policies.loading.spec import PolicySpec
from beamcli.simulator.tasks.catalogue import TASKS, task_class


def tasks_served(choice: PolicySpec) -> list[str]:
    return [name for name in TASKS if not task_refusal(choice, name)]


def task_refusal(choice: PolicySpec, name: str) -> str:
    """Why the policy cannot serve that task on any cache, or nothing if it can."""
    task, needs, named = task_class(name), choice.traits.needs, choice.traits.tasks
    if named and name not in named and task.variant_of not in named:
        return f"it serves {' and '.join(named)}"
    if task.arm_noun != "beam" and not serves_stations(choice):
        return "it chooses among beams, and here the arms are stations"
    if task.arm_noun == "beam" and Needs.STATIONS in needs:
        return "it chooses among stations, and here the arms are beams"
    if not task.lifelong and Needs.MANY_USERS in needs:
        return "it learns from one user for the next, and here each link is played alone"
    if not task.probing and needs & (Needs.PROBING | Needs.OWN_BEAMS):
        return "it only probes, and here every reading costs regret"
    return ""
