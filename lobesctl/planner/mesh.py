"""Who serves each role, lane and adapter. Built once, so that planning a host does not walk all the others."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from msgspec import Struct

from contract.catalog import Model, Peer, Role, Task
from lobesctl.planner.engines import usual_engine
from lobesctl.planner.host import Host
from lobesctl.planner.registry import Registry, Slot


class Offer(Struct, frozen=True, kw_only=True):
    """A name that a host answers to."""

    name: str
    host: str
    lane: str
    adapter: bool
    task: Task
    model: Model

    @property
    def where(self) -> str:
        return f"lobes_lanes.{self.lane}" + (f".adapters.{self.name}" if self.adapter else "")


class Mesh:
    def __init__(self, hosts: Mapping[str, Host | None], registry: Registry) -> None:
        """A host that could not be planned is None."""
        self.hosts, self.complete, self._registry = hosts, all(hosts.values()), registry
        self.resting = {name: host.origin for name, host in hosts.items() if host and host.settings.maintenance}
        self.gateways = {name: host.origin for name, host in hosts.items() if host and name not in self.resting}
        self.roles = {name: _role(slot, registry) for name, slot in registry.roles.items()}
        self.tasks = {name: role.task for name, role in self.roles.items()}
        self.servers: dict[str, dict[str, Peer]] = {name: {} for name in self.roles}
        self.offers: dict[str, Offer] = {}  # the first of each lower-case name
        self._spellings = {name: lane for name, lane in registry.names.items() if lane in self.roles}
        for host in filter(None, hosts.values()):
            for offer in offers(host):
                self.offers.setdefault(offer.name.lower(), offer)
                if offer.name not in registry.spare_lanes:
                    peer = Peer(host=host.name, origin=host.origin, model=offer.model)
                    self.servers.setdefault(offer.name, {})[host.name] = peer
                    self.tasks.setdefault(offer.name, offer.task)
                    self._spellings.setdefault(offer.name.lower(), offer.name)

    def routed(self, typed: str) -> str | None:
        """The role, lane or adapter that a name means, if hosts can forward to it."""
        return self._spellings.get(typed.lower())

    def clashes(self, host: Host) -> Iterator[str]:
        """A name means one thing in the whole mesh, in any letter case, since hosts that share it are replicas."""
        reserved = self._registry.names
        for offer in offers(host):
            first = self.offers[offer.name.lower()]
            if offer.adapter and offer.name.lower() in reserved:
                yield f"{offer.where} would hide {reserved[offer.name.lower()]}, which has that name. Rename it."
            elif first.adapter and first.name.lower() in reserved:
                continue  # reported where that adapter is
            elif first.where != offer.where:
                yield f"{offer.where} clashes with {first.where} of {first.host}. Rename one, or make them the same."
            elif first.task != offer.task:
                yield f"{offer.where} does {offer.task} here and {first.task} on {first.host}. Rename one."
            elif offer.adapter and offer.name == host.lanes[offer.lane].served.id:
                yield f"{offer.where} would hide the lane's own model, which is served under that name. Rename it."


def offers(host: Host) -> Iterator[Offer]:
    for lane in host.offered.values():
        yield Offer(name=lane.name, host=host.name, lane=lane.name, adapter=False, task=lane.task, model=lane.served)
        for name in lane.given.adapters:
            model = replace(lane.served, id=name, variant_of=None)
            yield Offer(name=name, host=host.name, lane=lane.name, adapter=True, task=lane.task, model=model)


def _role(slot: Slot, registry: Registry) -> Role:
    entry = registry.models[slot.model]
    return Role(
        backend=slot.backend,
        task=slot.task,
        path=slot.path,
        responsibilities=slot.responsibilities,
        responsibilities_when_loaded=slot.responsibilities_when_loaded,
        forbidden_responsibilities=slot.forbidden_responsibilities,
        default=Model(
            id=slot.model,
            runtime=entry.engine or usual_engine(registry, slot.task, "gpu"),
            context=entry.context,
            quant=entry.quant if slot.task == "generate" else "",
            mtp=entry.speculation is not None,
            tools=entry.tool_parser is not None,
            inputs=entry.inputs,
        ),
    )
