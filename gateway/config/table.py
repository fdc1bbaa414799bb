"""A catalog, indexed once so that a request costs a few lookups however large the mesh is."""

from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from contract.catalog import Catalog, Lane, Model, Peer, Task
from contract.keys import Keys
from contract.state import Mark

# The lanes that the contract gives rules of their own.
CORTEX, SENSES, MINOR, FALLBACK = "cortex", "senses", "minor", "fallback"


class Target(Struct, frozen=True, kw_only=True, eq=False):
    """Somewhere to send a request: a lane of this host, or a peer's gateway."""

    lane: str
    host: str | None  # of a peer
    backend: str
    url: str
    model: Model
    headers: dict[str, str]
    adopted: bool = False
    sheds: bool = False
    api_path: str = "/v1"
    fields: dict[str, object] = {}  # set in the body of each request

    def url_of(self, path: str) -> str:
        return f"{self.url}{self.api_path}{path.removeprefix('/v1')}"


class Destination(Struct, frozen=True, kw_only=True):
    """A role, or a lane without one, and who can answer for it."""

    name: str
    task: Task
    tier: str
    local: Target | None
    replicas: tuple[Target, ...]  # empty unless the role is proxied

    @property
    def served(self) -> bool:
        return self.local is not None or bool(self.replicas)

    @property
    def model(self) -> Model:
        return (self.local or self.replicas[0]).model


class Table:
    def __init__(self, catalog: Catalog, keys: Keys, marks: Mapping[str, Mark]) -> None:
        stopped = [name for name in catalog.lanes if marks.get(name) == "stopped"]
        running = {name: lane for name, lane in catalog.lanes.items() if name not in stopped}
        self.catalog = replace(catalog, lanes=running, switched_off=(*catalog.switched_off, *stopped))
        lanes = dict.fromkeys([*catalog.roles, *catalog.lanes, *catalog.names.values()])
        self.destinations = {name: self._destination(name, keys) for name in lanes}
        self.names = {lane.backend.lower(): name for name, lane in catalog.lanes.items()}
        self.names |= {name.lower(): name for name in catalog.lanes} | catalog.names
        self.ids = self._ids(catalog)
        self.aliases = {alias.lower(): self._lane(to) for alias, to in catalog.settings.aliases.items()}
        self.default = self._lane(catalog.settings.default_model)
        self.defaults = {role.task: name for name, role in catalog.roles.items()} | {"generate": self.default}

    @property
    def default_id(self) -> str:
        """The id of the model that takes a request which names none."""
        destination, route = self.destinations[self.default], self.catalog.routes.get(self.default)
        if destination.served:
            return destination.model.id
        if route:
            return route.peers[0].model.id
        return self.catalog.roles[self.default].default.id if self.default in self.catalog.roles else self.default

    def _destination(self, name: str, keys: Keys) -> Destination:
        role, lane, route = self.catalog.roles.get(name), self.catalog.lanes.get(name), self.catalog.routes.get(name)
        peers = route.peers if route and route.proxy else ()
        return Destination(
            name=name,
            task=role.task if role else "generate",
            tier=next((tier.name for tier in self.catalog.tiers if tier.lane == name), name),
            local=_local(name, lane, keys) if lane else None,
            replicas=tuple(_replica(name, role.backend, peer, keys) for peer in peers) if role else (),
        )

    def _lane(self, name: str) -> str:
        """Mid-rollout, a setting may name a lane that is not loaded yet."""
        lane = self.names.get(name.lower(), name)
        self.destinations.setdefault(lane, Destination(name=lane, task="generate", tier=lane, local=None, replicas=()))
        return lane

    def _ids(self, catalog: Catalog) -> dict[str, list[str]]:
        """Each served id, to the lanes that share it: first those that can answer here, and of those the roles."""
        claims = [(lane.model.id, name) for name, lane in catalog.lanes.items()]
        claims += [(peer.model.id, name) for name, route in catalog.routes.items() for peer in route.peers]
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


def _bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _local(name: str, lane: Lane, keys: Keys) -> Target:
    shares_memory = not lane.adopted or is_loopback(urlsplit(lane.url).hostname)
    return Target(
        lane=name,
        host=None,
        backend=lane.backend,
        url=lane.url,
        model=lane.model,
        headers=_bearer(keys.lanes.get(name)),
        adopted=lane.adopted,
        api_path=lane.api_path,
        fields=lane.fields,
        sheds=lane.task == "generate" and name != MINOR and shares_memory,
    )


def _replica(role: str, backend: str, peer: Peer, keys: Keys) -> Target:
    headers = _bearer(keys.peers.get(peer.host)) | {"X-Lobes-Proxied": backend}
    return Target(lane=role, host=peer.host, backend=backend, url=peer.origin, model=peer.model, headers=headers)
