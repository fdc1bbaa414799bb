"""A catalog, indexed once so that a request costs a few lookups however large the mesh is."""

from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct, structs

from contract.catalog import Catalog, Gauges, Lane, Model, OnDemand, Peer, Role, Task
from contract.keys import Keys
from contract.state import Mark

# The lanes that the contract gives rules of their own.
CORTEX, SENSES, MINOR, FALLBACK = "cortex", "senses", "minor", "fallback"


class Target(Struct, frozen=True, kw_only=True, eq=False):
    """Somewhere to send a request: a lane of this host, or a peer's gateway."""

    name: str  # of the destination that it answers for
    lane: str  # the same, except that an adapter of this host has its lane's
    task: Task
    host: str | None  # of a peer
    backend: str
    url: str
    model: Model
    headers: dict[str, str]
    fills_role: bool = False  # a peer knows every role by name, even one that it does not run
    tier: str = ""  # of a lane
    adopted: bool = False
    sheds: bool = False
    on_demand: OnDemand | None = None  # of a lane
    api_path: str = "/v1"
    gauges: tuple[Gauges, ...] = ()
    fields: dict[str, object] = {}  # set in the body of each request

    def url_of(self, path: str) -> str:
        if path.startswith("/v1/"):
            return f"{self.url}{self.api_path}{path.removeprefix('/v1')}"
        return f"{self.url}{self.api_path.removesuffix('/v1')}{path}"


class Destination(Struct, frozen=True, kw_only=True):
    """A role, a lane without one or an adapter, and who can answer for it."""

    name: str
    task: Task
    local: Target | None
    replicas: tuple[Target, ...]  # empty unless it is proxied

    @property
    def served(self) -> bool:
        return self.local is not None or bool(self.replicas)

    @property
    def model(self) -> Model:
        return (self.local or self.replicas[0]).model


class Table:
    def __init__(self, catalog: Catalog, keys: Keys, marks: Mapping[str, Mark]) -> None:
        self.workers = {
            name: _local(name, lane, name, keys)
            for name, lane in catalog.lanes.items()
            if lane.head and marks.get(name) != "stopped"
        }
        catalog = replace(catalog, lanes={name: lane for name, lane in catalog.lanes.items() if not lane.head})
        stopped = [name for name in catalog.lanes if marks.get(name) == "stopped"]
        running = {name: lane for name, lane in catalog.lanes.items() if name not in stopped}
        self.catalog = replace(catalog, lanes=running, switched_off=(*catalog.switched_off, *stopped))
        self.lane_of = {adapter: name for name, lane in catalog.lanes.items() for adapter in lane.adapters}
        tasks = _tasks(catalog)
        self.destinations = {name: self._destination(name, task, keys) for name, task in tasks.items()}
        self.names = {lane.backend.lower(): name for name, lane in catalog.lanes.items()}
        self.names |= {name.lower(): name for name in (*tasks, *self.lane_of, *catalog.lanes)} | catalog.names
        self.ids = self._ids(catalog)
        self.aliases = {alias.lower(): self._lane(to) for alias, to in catalog.settings.aliases.items()}
        self.default = self._lane(catalog.settings.default_model)
        self.defaults = {role.task: name for name, role in catalog.roles.items()} | {"generate": self.default}
        destinations = self.destinations.values()
        self.lanes = [each.local for each in destinations if each.local and each.name not in self.lane_of]
        self.lanes += self.workers.values()
        self.replicas = [replica for each in destinations for replica in each.replicas]

    @property
    def default_id(self) -> str:
        """The id of the model that takes a request which names none."""
        destination, route = self.destinations[self.default], self.catalog.routes.get(self.default)
        if destination.served:
            return destination.model.id
        if route:
            return route.peers[0].model.id
        role = self.catalog.roles.get(self.default)
        return role.default.id if role and self.catalog.shows(role.default.id) else self.default

    def local(self, lane: str) -> Target | None:
        """A lane or a worker of this host, unless it is stopped."""
        return self.destinations[lane].local if lane in self.destinations else self.workers.get(lane)

    def _destination(self, name: str, task: Task, keys: Keys) -> Destination:
        catalog, lane_name = self.catalog, self.lane_of.get(name, name)
        role, lane, route = catalog.roles.get(name), catalog.lanes.get(lane_name), catalog.routes.get(name)
        tier = next((tier.name for tier in catalog.tiers if tier.lane == name), name)
        local = _local(lane_name, lane, tier, keys) if lane else None
        if local and lane and name != lane_name:
            local = structs.replace(local, name=name, model=replace(lane.model, id=name), fields=lane.adapters[name])
        peers = route.peers if route and route.proxy else ()
        return Destination(
            name=name,
            task=task,
            local=local,
            replicas=tuple(_replica(name, task, role, peer, keys) for peer in peers),
        )

    def _lane(self, name: str) -> str:
        """Mid-rollout, a setting may name a lane that is not loaded yet."""
        lane = self.names.get(name.lower(), name)
        self.destinations.setdefault(lane, Destination(name=lane, task="generate", local=None, replicas=()))
        return lane

    def _ids(self, catalog: Catalog) -> dict[str, list[str]]:
        """Each served id, to the lanes that share it: first those that can answer here, and of those the roles."""
        routes = catalog.resting | catalog.routes
        claims = [(lane.model.id, name) for name, lane in catalog.lanes.items()]
        claims += [(peer.model.id, name) for name, route in routes.items() for peer in route.peers]
        claims.sort(key=lambda claim: (not self.destinations[claim[1]].served, claim[1] not in catalog.roles))
        ids: dict[str, list[str]] = {}
        for served_id, name in dict.fromkeys(claims):
            ids.setdefault(served_id, []).append(name)
        return ids


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


def _tasks(catalog: Catalog) -> dict[str, Task]:
    """Every name that the catalog knows, roles first. Where hosts disagree on a name's task, this one's holds."""
    tasks = {name: role.task for name, role in catalog.roles.items()}
    for name, lane in catalog.lanes.items():
        tasks |= dict.fromkeys([name, *lane.adapters], lane.task)
    for name, route in (catalog.resting | catalog.routes).items():
        tasks.setdefault(name, route.task)
    for name in (*catalog.names.values(), *catalog.switched_off):
        tasks.setdefault(name, "generate")
    return tasks


def _bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _local(name: str, lane: Lane, tier: str, keys: Keys) -> Target:
    shares_memory = not lane.adopted or is_loopback(urlsplit(lane.url).hostname)
    return Target(
        name=name,
        lane=name,
        task=lane.task,
        host=None,
        backend=lane.backend,
        url=lane.url,
        model=lane.model,
        headers=_bearer(keys.lanes.get(name)),
        tier=tier,
        adopted=lane.adopted,
        api_path=lane.api_path,
        gauges=lane.gauges,
        fields=lane.fields,
        on_demand=lane.on_demand,
        sheds=lane.task == "generate" and name != MINOR and shares_memory,
    )


def _replica(name: str, task: Task, role: Role | None, peer: Peer, keys: Keys) -> Target:
    backend = role.backend if role else name
    return Target(
        name=name,
        lane=name,
        task=task,
        host=peer.host,
        backend=backend,
        url=peer.origin,
        model=peer.model,
        headers=_bearer(keys.peers.get(peer.host)) | {"X-Lobes-Proxied": backend},
        fills_role=role is not None,
    )
