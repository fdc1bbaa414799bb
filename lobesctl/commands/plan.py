"""`lobesctl plan`."""

import click
from rich.table import Table

from lobesctl.fleet import load
from lobesctl.memory_chart import chart, free_gib, groups, parts
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import notice, out, say, say_json, table
from lobesctl.planner import HostPlan
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.mesh import offers
from lobesctl.planner.registry import shipped
from lobesctl.planner.sizing.room import peak

HOSTS_ACROSS = 4  # keeps the table of roles within 80 columns
MOST_IN_JSON = 100  # sets of lanes that can be awake together, whose number grows fast


@click.command()
@reads_inventory
@json_option
def plan(source: Source, as_json: bool) -> None:
    """Show what each host would run. Contacts nothing."""
    fleet = load(source)
    hosts, warnings = fleet.hosts, (*fleet.plan.gaps, *fleet.warnings)
    if as_json:
        say_json({"hosts": {host.name: _summary(host) for host in hosts}, "warnings": warnings})
        return
    for start in range(0, len(hosts), HOSTS_ACROSS):
        out.print(_roles(hosts[start : start + HOSTS_ACROSS]))
        say()
    say("\n\n".join(map(_memory, hosts)))
    for warning in warnings:
        notice(f"warning: {warning}")


def _roles(hosts: list[HostPlan]) -> Table:
    roles = table("role", *(host.name for host in hosts))
    local = (offer.name for host in hosts for offer in offers(host))
    for name in dict.fromkeys([*shipped().roles, *local, *(name for host in hosts for name in host.catalog.routes)]):
        roles.add_row(name, *(_place(host, name) for host in hosts))
    return roles


def _place(host: HostPlan, role: str) -> str:
    for lane in host.lanes.values():
        if role == lane.name or role in lane.given.adapters:
            return "adopted" if lane.adopted else "here"
    if route := host.catalog.routes.get(role):
        more = f" +{len(route.peers) - 1}" if route.proxy and len(route.peers) > 1 else ""
        return f"{'via' if route.proxy else 'see'} {route.peers[0].host}{more}"
    if role in host.catalog.resting:
        return "maintenance"
    return "off" if role in host.switched_off else "-"


def _memory(host: HostPlan) -> str:
    card, total = host.card, max(peak(host.lanes.values(), gpu) for gpu in range(host.settings.gpus))
    heading = f"{host.name} ({card.name}, {host.shape.name}{', in maintenance' if host.settings.maintenance else ''})"
    if card.ceiling:
        size = f", {total * card.memory_gib:.0f} of {card.memory_gib:.0f} GiB" if card.memory_gib else ""
        memory = "its fullest GPU" if host.settings.gpus > 1 else "memory"
        heading += f": {total:.2f} of {memory}{size}, ceiling {card.ceiling:.2f}"
    name_width = max([8, *map(len, host.lanes)])
    model_width = max((len(lane.served.id) for lane in host.lanes.values()), default=0)
    return "\n".join([heading, *(_lane(lane, name_width, model_width) for lane in host.lanes.values()), *chart(host)])


def _lane(lane: LanePlan, name_width: int, model_width: int) -> str:
    origin = "measured" if lane.measured else "derived" if "gpu_memory_utilization" in lane.derived else "declared"
    budget = f"{lane.share:.2f} {origin}" if lane.share else ""
    budget += f", part of {lane.head}'s lane" if lane.head else ""
    model = f"{lane.served.id:{model_width}} {lane.served.context or '':>6}"
    return f"  {lane.name:{name_width}} {model} {'adopted' if lane.adopted else budget}".rstrip()


def _summary(host: HostPlan) -> dict[str, object]:
    return {
        "card": host.card.name,
        "shape": host.shape.name,
        "origin": host.origin,
        "maintenance": host.settings.maintenance,
        "ceiling": host.card.ceiling,
        "memory_gib": host.card.memory_gib,
        "free_gib": [round(free, 2) for free in free_gib(host)],
        "awake_together": [group for group in groups(host, MOST_IN_JSON) if group],
        "lanes": {
            lane.name: {
                "model": lane.served.id,
                "task": lane.task,
                "engine": lane.served.runtime,
                "adapters": list(lane.given.adapters),
                "context": lane.served.context,
                "memory": round(lane.share, 4),
                "measured": lane.measured,
                "adopted": lane.adopted,
                "head": lane.head,
                "gpus": lane.gpus if lane.gpu else (),
                "on_demand": lane.given.on_demand,
                "derived": lane.derived,
                "concurrency": lane.concurrency if lane.locked and lane.need else None,
                "gib": {part: round(size, 2) for part, size in parts(lane, host.card.memory_gib).items()},
            }
            for lane in host.lanes.values()
        },
        "peers": {
            role: {"hosts": [peer.host for peer in route.peers], "proxied": route.proxy}
            for role, route in host.catalog.routes.items()
        },
    }
