"""The planner: a pure function from the variables of every host to the plan of every host, or to every error."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from contract.catalog import Catalog
from lobesctl.errors import Refusal, by_host
from lobesctl.planner.across import tie
from lobesctl.planner.catalog import CatalogPlanner
from lobesctl.planner.clients import client_problems
from lobesctl.planner.host import Host, plan_host
from lobesctl.planner.mesh import Mesh
from lobesctl.planner.network import dialled
from lobesctl.planner.registry import Registry
from lobesctl.planner.services import ServicePlan, plan_services
from lobesctl.planner.warnings import gaps, warnings


class HostPlan(Host, frozen=True, kw_only=True):
    catalog: Catalog

    @property
    def services(self) -> tuple[ServicePlan, ...]:
        return plan_services(self)

    @property
    def forwards_to(self) -> tuple[str, ...]:
        """The peers whose keys this host needs."""
        routes = self.catalog.routes.values()
        return tuple(dict.fromkeys(peer.host for route in routes if route.proxy for peer in route.peers))


class Plan(Struct, frozen=True, kw_only=True):
    hosts: dict[str, HostPlan]
    warnings: tuple[str, ...]
    gaps: tuple[str, ...]  # the roles that no host runs, which may well be meant


def plan(inventory: Mapping[str, Mapping[str, Any]], registry: Registry) -> Plan:
    """Plan the hosts of the `lobes` group, given in inventory order. Raises `Refusal`."""
    problems: dict[str, list[str]] = {name: [] for name in inventory}
    alone = len(inventory) == 1
    planned = {name: plan_host(name, given, registry, alone, problems[name]) for name, given in inventory.items()}
    heads, workers = tie(planned, problems)
    planned |= heads
    for name, carried in workers.items():
        planned[name] = plan_host(name, inventory[name], registry, alone, problems[name], carried)
    hosts = [host for host in planned.values() if host]
    _check_origins(hosts, problems)
    mesh, plans = Mesh(planned, registry), {}
    for host in hosts:
        problems[host.name] += mesh.clashes(host)
        plans[host.name] = HostPlan(**asdict(host), catalog=CatalogPlanner(host, mesh, problems[host.name]).plan())
        problems[host.name] += client_problems(host.settings, plans[host.name].catalog)
    if any(problems.values()):
        raise Refusal(by_host(problems))
    return Plan(hosts=plans, warnings=warnings(inventory, mesh, registry), gaps=tuple(gaps(mesh, registry)))


def _check_origins(hosts: list[Host], problems: Mapping[str, list[str]]) -> None:
    owners: dict[tuple[str, int], str] = {}
    for host in hosts:
        if host.origin and (owner := owners.setdefault(dialled(host.origin), host.name)) != host.name:
            problems[host.name].append(f"lobes_origin {host.origin} is also that of {owner}. Give each host its own.")
