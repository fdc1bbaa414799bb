"""What an operator should know of a plan that is valid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lobesctl.planner.catalog import Mesh
from lobesctl.planner.data import shipped
from lobesctl.planner.host import Host
from lobesctl.planner.network import dialled, is_loopback


def warnings(hosts: Sequence[Host], mesh: Mesh) -> tuple[str, ...]:
    """A warning that holds for several hosts is given once."""
    concerned = defaultdict(list)
    for host in hosts:
        for warning in dict.fromkeys(_of_host(host)):
            concerned[warning].append(host.name)
    return (*_of_mesh(mesh), *(f"{_some(names)}: {warning}" for warning, names in concerned.items()))


def _of_mesh(mesh: Mesh) -> Iterator[str]:
    for role, slot in shipped().roles.items():
        served = dict.fromkeys(peer.model.id for peer in mesh.servers[role].values())
        if not served and not slot.optional:
            remedy = "Set lobes_audio: true on one" if slot.speech else "Give one a lobes_shape that has it"
            yield f"no host runs {role}. {remedy}, if clients need it."
        if len(served) > 1:
            yield (
                f"the replicas of {role} serve different models ({', '.join(served)}), so a forwarded request "
                "may get any of them. Pin one with lobes_peers if that matters."
            )


def _of_host(host: Host) -> Iterator[str]:
    data, settings = host.data, host.settings
    for lane in host.lanes.values():
        if lane.engine == "vllm" and lane.task == "generate":
            if not lane.tool_parser:
                yield f"{lane.name} has no tool parser, so it takes no tools. Set lobes_lanes.{lane.name}.tool_parser."
            elif settings.runtime == "docker" and (fault := data.image_faults.get(lane.image or data.vllm_image)):
                yield fault
        elif lane.engine == "transformers":
            yield "generate lanes on a CPU have no tool parser, so they take no tools."
    name, port = dialled(host.origin)
    if host.origin.lower().startswith("http:") and port != settings.port and not is_loopback(name):
        yield f"lobes_origin dials port {port}, but the gateway listens on lobes_port {settings.port}."


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
