"""Print the table of docs/reference/policies.md from the policies' own declarations."""

from collections import defaultdict

from beamcli.policies.loading.spec import parse_policy
from beamcli.policies.registry import POLICIES


def policy_table() -> str:
    by_source = defaultdict(list)
    for spec in map(parse_policy, POLICIES):
        by_source[spec.traits.source].append(f"`{spec.name}`")
    rows = [("Policy", "Source"), ("---", "---")]
    rows += [(", ".join(names), source) for source, names in by_source.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(policy_table())
