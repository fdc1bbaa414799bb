"""What an operator should know of a plan that is valid."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from lobesctl.planner.editions import outdated
from lobesctl.planner.engines import adapter_of
from lobesctl.planner.host import Host
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.mesh import Mesh
from lobesctl.planner.network import dialled, is_loopback
from lobesctl.planner.registry import Registry
from lobesctl.planner.settings import is_ours
from lobesctl.planner.sizing import remarks


def warnings(inventory: Mapping[str, Mapping[str, Any]], mesh: Mesh, registry: Registry) -> tuple[str, ...]:
    """A warning that holds for several hosts is given once."""
    concerned = defaultdict(list)
    for host in filter(None, mesh.hosts.values()):
        for warning in dict.fromkeys([*_comments(inventory[host.name]), *_of_host(host), *outdated(host, registry)]):
            concerned[warning].append(host.name)
    return (*_of_mesh(mesh, registry), *(f"{_some(names)}: {warning}" for warning, names in concerned.items()))


def _of_mesh(mesh: Mesh, registry: Registry) -> Iterator[str]:
    for name, servers in mesh.servers.items():
        served = dict.fromkeys(peer.model.id for peer in servers.values())
        if not served and not (slot := registry.roles[name]).optional:
            remedy = "Set lobes_audio: true on one" if slot.speech else "Give one a lobes_shape that has it"
            yield f"no host runs {name}. {remedy}, if clients need it."
        if len(served) > 1:
            yield (
                f"the replicas of {name} serve different models ({', '.join(served)}), so a forwarded request "
                "may get any of them. Pin one with lobes_peers if that matters."
            )


def _comments(variables: Mapping[str, Any]) -> Iterator[str]:
    for name, value in variables.items():
        if is_ours(name) and isinstance(value, str) and re.search(r"[ \t][#;]", value):
            yield (
                f"{name} seems to end in a comment, which is now part of its value. "
                "In an INI file's vars section, a comment needs a line of its own."
            )


def _of_host(host: Host) -> Iterator[str]:
    registry, settings = host.registry, host.settings
    for lane in host.offered.values():
        if not lane.adopted:
            yield from adapter_of(registry.engines[lane.engine]).warnings(lane, settings, registry)
            yield from _of_lane(lane, registry)
            yield from remarks.warnings(lane, registry, host.card)
    name, port = dialled(host.origin)
    if host.origin.lower().startswith("http:") and port != settings.port and not is_loopback(name):
        yield f"lobes_origin dials port {port}, but the gateway listens on lobes_port {settings.port}."


def _of_lane(lane: LanePlan, registry: Registry) -> Iterator[str]:
    if lane.guessed:
        defaults = {
            "context": f"{lane.served.context} tokens of context"
            if lane.served.context
            else "the longest context that fits",
            "gpu_memory_utilization": f"{lane.share:.2f} of memory",
        }
        gets = " and ".join(defaults[field] for field in lane.guessed)
        yield f"{lane.name} gets {gets} by default. To choose, set {' and '.join(lane.guessed)} in {lane.where}."
    if lane.named and (roles := get_close_matches(lane.name.lower(), registry.roles, n=1, cutoff=0.85)):
        yield f"{lane.name} is a lane of your own, and fills no role. Did you mean '{roles[0]}'?"


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
