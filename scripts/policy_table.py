"""Print the table of docs/reference/policies.md from the policies' own declarations."""

from beamcli.declarations import shown
from beamcli.policies.loading.spec import PERIOD, parse_policy
from beamcli.policies.registry import POLICIES
from beamcli.simulator.tasks.catalogue import TASKS, tasks_served


def policy_table() -> str:
    rows = [["Policy", "Rule", "Settings", "Needs", "Tasks", "Source"], ["---"] * 6]
    for spec in map(parse_policy, POLICIES):
        own = [each for each in spec.settings.values() if each != PERIOD and each.name != "prior"]
        settings = " ".join(
            f"`{each.name}`" if each.default is None else f"`{each.name}={shown(each.default)}`"
            for each in own
        )
        needs = ", ".join(str(need.name).lower().replace("_", " ") for need in spec.traits.needs)
        served = tasks_served(spec)
        tasks = "all" if len(served) == len(TASKS) else ", ".join(served)
        rows.append([f"`{spec.name}`", spec.summary, settings, needs, tasks, spec.traits.source])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(policy_table())
