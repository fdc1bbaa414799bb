"""What an operator should know of a plan that is valid."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from lobesctl.errors import by_host
from lobesctl.planner.editions import outdated
from lobesctl.planner.engines import adapter_of
from lobesctl.planner.host import Host
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.machines import address, shared_folders
from lobesctl.planner.mesh import Mesh
from lobesctl.planner.network import dialled, is_loopback
from lobesctl.planner.registry import Registry
from lobesctl.planner.settings import is_ours, meant
from lobesctl.planner.sizing import remarks, room


def warnings(inventory: Mapping[str, Mapping[str, Any]], mesh: Mesh, registry: Registry) -> tuple[str, ...]:
    hosts = {name: host for name, host in mesh.hosts.items() if host}
    shared, found = shared_folders(hosts, inventory), {}
    apart = len({address(host, inventory) for host in hosts.values()}) > 1
    for name, host in hosts.items():
        found[name] = [*_slips(inventory[name]), *_of_host(host), *_of_origin(host, apart), *outdated(host, registry)]
        found[name] += shared.get(name, ())
    return (*_of_mesh(mesh), *by_host(found))


def gaps(mesh: Mesh, registry: Registry) -> Iterator[str]:
    for name, slot in registry.roles.items():
        if not (mesh.servers[name] or slot.optional):
            remedy = "Set lobes_audio: true on one" if slot.speech else "Give one a lobes_shape that has it"
            yield f"no host runs {name}. {remedy}, if clients need it."


def _of_mesh(mesh: Mesh) -> Iterator[str]:
    for name, servers in mesh.servers.items():
        served = dict.fromkeys(peer.model.id for peer in servers.values())
        if len(served) > 1:
            yield (
                f"the replicas of {name} serve different models ({', '.join(served)}), so a forwarded request "
                "may get any of them. Pin one with lobes_peers if that matters."
            )


def _slips(variables: Mapping[str, Any]) -> Iterator[str]:
    for name, value in variables.items():
        if ours := meant(name):
            yield f"{name} is not read by lobes. Did you mean '{ours}'?"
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
    yield from _of_conversations(host)


def _of_conversations(host: Host) -> Iterator[str]:
    lanes = host.lanes.values()
    if (stt := host.lanes.get("stt")) and stt.given.on_demand:
        partners = (lane for lane in lanes if lane.given.on_demand and lane.task in ("generate", "tts"))
        if shut_out := [lane.name for lane in partners if not room.fit_at_once(lanes, host.card.ceiling, [stt, lane])]:
            yield (
                f"{', '.join(shut_out)} cannot wake beside stt, which a spoken conversation keeps awake, so it would "
                "get no answer there. Make room for both, or run stt on another host."
            )


def _of_origin(host: Host, apart: bool) -> Iterator[str]:
    """`apart` is for a mesh of several machines."""
    (name, port), settings = dialled(host.origin), host.settings
    if apart and is_loopback(name):
        yield "lobes_origin is on loopback, so a peer on another machine would dial itself. Give the tailnet's name."
    if host.origin.lower().startswith("https:") and port == settings.port:
        yield f"lobes_origin is https on port {port}, where the gateway speaks plain HTTP. Write http://."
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
