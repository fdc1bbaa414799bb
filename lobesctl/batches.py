"""The order in which a rollout changes hosts. Those that carry a lane together change together."""

from collections.abc import Mapping
from typing import Any


def batches(plans: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Takes the playbooks' `plan` of each host that changes, in the inventory's order."""
    ties = {host: plan["tied"] for host, plan in plans.items()}
    serial = min((plan["serial"] for plan in plans.values()), default=1)
    groups = {host: {host} for host in ties}
    for host, others in ties.items():
        joined = groups[host].union(*(groups[other] for other in others if other in groups))
        groups |= dict.fromkeys(joined, joined)
    found: list[list[str]] = []
    for group in dict.fromkeys(tuple(each for each in ties if each in groups[host]) for host in ties):
        if not found or len(found[-1]) + len(group) > serial:
            found.append([])
        found[-1] += group
    return found
