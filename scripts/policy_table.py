"""Print the table of docs/reference/policies.md from the policies' own declarations."""

from beamcli.declarations import shown
from beamcli.policies.contract import Needs
from beamcli.policies.loading.choice import PERIOD, choose_policy
from beamcli.policies.registry import POLICIES
from beamcli.tasks.serving import tasks_served

NEEDS = {
    Needs.NOTHING: "",
    Needs.CODEBOOK: "codebook",
    Needs.CODEBOOK_OR_PRIOR: "codebook or prior",
    Needs.LINE: "line",
    Needs.CONTEXT: "position",
}


def policy_table() -> str:
    rows = [["Policy", "Rule", "Settings", "Needs", "Tasks", "Source"], ["---"] * 6]
    for choice in map(choose_policy, POLICIES):
        own = [each for each in choice.settings.values() if each != PERIOD and each.name != "prior"]
        settings = " ".join(f"`{each.name}={shown(each.default)}`" for each in own)
        traits = choice.traits
        tasks = ", ".join(tasks_served(choice))
        rows.append(
            [
                f"`{choice.name}`",
                choice.summary,
                settings,
                NEEDS[traits.needs],
                tasks,
                traits.source,
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(policy_table())
