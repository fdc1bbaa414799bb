"""An inventory with its plan and its keys: what every command starts from."""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from agent.rollout.changes import fingerprint
from contract.keys import DEFAULT_CLIENT, Keys, LimitedKey, Member, Store
from lobesctl import keystore
from lobesctl.options import Source
from lobesctl.planner import HostPlan, plan
from lobesctl.planner.settings import ClientKey

if TYPE_CHECKING:
    from lobesctl.inventory import Inventory


class Fleet:
    def __init__(self, inventory: "Inventory", retiring: str | None = None) -> None:
        """A retired host that is still listed counts as in maintenance, so that no deploy sends it keys."""
        self.inventory = inventory
        self.store = keystore.read(inventory.folder)
        self.retired = [name for name in inventory.hosts if name in self.members and self.members[name].retired]
        resting = {*self.retired, retiring} & inventory.hosts.keys()
        hosts = inventory.hosts | {
            name: inventory.hosts[name] | {"lobes_maintenance": True} for name in resting if name
        }
        self.plan = plan(hosts, inventory.registry)

    @property
    def selected(self) -> tuple[str, ...]:
        """The hosts that -l names, or all."""
        return self.inventory.selected

    @property
    def hosts(self) -> list[HostPlan]:
        return [self.plan.hosts[name] for name in self.selected]

    @property
    def working(self) -> list[HostPlan]:
        """The selected hosts that are not in maintenance."""
        return [host for host in self.hosts if not host.settings.maintenance]

    @cached_property
    def members(self) -> dict[str, Member]:
        """As they were when the command began, but for those of another inventory that is still in the folder."""
        inventory = self.inventory

        def is_foreign(name: str, member: Member) -> bool:
            named_otherwise = inventory.name not in ("", member.inventory)
            return named_otherwise and name not in inventory.hosts and (inventory.folder / member.inventory).is_file()

        return {name: each for name, each in self.store.members.items() if not is_foreign(name, each)}

    @property
    def departed(self) -> list[str]:
        """The hosts that were sent keys, and that the inventory has lost. The first release noted only their own."""
        unrecorded = (name for name in self.store.hosts if name not in self.store.members)
        known = [*self.members, *(name for name in unrecorded if self.is_deployed(self.store.hosts[name][0]))]
        return [name for name in known if name not in self.plan.hosts]

    @property
    def warnings(self) -> list[str]:
        return [*self.plan.warnings, *self.still_listed, *self.ways_in]

    @property
    def still_listed(self) -> list[str]:
        return [f"{name} is retired, and gets no keys. Delete it from the inventory." for name in self.retired]

    @property
    def ways_in(self) -> list[str]:
        gone = filter(self.opened_by, [*self.departed, *self.retired])
        return [f"{name} has left, but still holds keys of the mesh. Run `lobesctl retire {name}`." for name in gone]

    def is_deployed(self, key: str) -> bool:
        return fingerprint(key) not in self.store.undeployed

    def held_by(self, name: str) -> Callable[[str], bool]:
        """Whether that host holds a key. With no record, it may hold any."""
        member = self.members.get(name)
        planned = name in self.plan.hosts and name not in self.retired
        held = {*(member.held if member else ()), *(self.fingerprints(name) if planned else ())}
        return lambda key: fingerprint(key) in held or not (member or planned)

    def opened_by(self, name: str) -> dict[str, Keys]:
        """Of each other host, the keys that it accepts and that this one holds, with those being replaced."""
        holds, found = self.held_by(name), {}
        for other in self.plan.hosts.keys() - {name, *self.retired}:
            keys = self.keys(other, peers=())
            older = [(each, key) for each in self.generated_clients(other) for key in self.store.clients.get(each, ())]
            clients = {each: key for each, key in (*keys.every_client.items(), *older) if holds(key)}
            own = tuple(filter(holds, keys.own))
            if own or clients:
                found[other] = Keys(own=own, clients=clients)
        return {other: found[other] for other in self.plan.hosts if other in found}

    def fingerprints(self, name: str) -> list[str]:
        """Of the keys of the mesh that a deploy sends to a host."""
        keys = self.keys(name)
        return [fingerprint(key) for key in (*keys.own, *keys.every_client.values(), *keys.peers.values())]

    @property
    def generating(self) -> list[str]:
        """The hosts whose key is generated, selected or not."""
        return [name for name, host in self.plan.hosts.items() if host.generates_key]

    def keys(self, name: str, peers: Iterable[str] | None = None) -> Keys:
        """What a host holds. A key that this controller has not generated or pulled yet is left out."""
        host = self.plan.hosts[name]
        peers = host.forwards_to if peers is None else peers
        clients, limited = {}, {}
        for client, entry in self.clients(name).items():
            if key := entry.key or next(iter(self.store.clients.get(client, ())), None):
                if entry.is_limited:
                    limited[client] = LimitedKey(**structs.asdict(structs.replace(entry, key=key)))
                else:
                    clients[client] = key
        return Keys(
            own=self._own(name),
            clients=clients,
            limited=limited,
            peers={peer: key for peer in peers if peer in self.plan.hosts for key in self._own(peer)[:1]},
            lanes={lane.name: lane.given.api_key for lane in host.lanes.values() if lane.given.api_key},
        )

    def clients(self, name: str) -> dict[str, ClientKey]:
        host = self.plan.hosts[name]
        return ({DEFAULT_CLIENT: ClientKey()} if host.generates_key else {}) | host.settings.clients

    def generated_clients(self, *hosts: str) -> list[str]:
        """The names of the client keys that are generated for these hosts, or for any. Hosts share one by its name."""
        entries = (entry for name in hosts or self.plan.hosts for entry in self.clients(name).items())
        return list(dict.fromkeys(client for client, entry in entries if entry.key is None))

    def client_key(self, name: str) -> str | None:
        """The key to give to a client of this host."""
        keys = self.keys(name)
        return keys.clients.get(DEFAULT_CLIENT) or next(iter(keys.own), None)

    def voices(self, name: str) -> Path:
        return self.inventory.folder / Path(self.plan.hosts[name].settings.voices or "voices").expanduser()

    def generate_keys(self, save: bool) -> None:
        """Make the keys that are missing, and forget revoked ones. A dry run does so too, and saves nothing."""
        if self._fill(self.store) and save:
            with keystore.edit(self.inventory.folder) as self.store:
                self._fill(self.store)

    def _fill(self, store: Store) -> bool:
        slots = [(store.hosts, name) for name in self.generating]
        slots += [(store.clients, client) for client in self.generated_clients()]
        missing = [(entries, name) for entries, name in slots if not entries.get(name)]
        for entries, name in missing:
            entries[name] = [keystore.new_key(store)]
        # Else a revoked key would return with its name. An inventory without keys may only share the folder.
        unlisted = store.clients.keys() - {DEFAULT_CLIENT, *self.generated_clients()} if self._is_keyed else set()
        elsewhere = {each for name in store.members.keys() - self.members.keys() for each in store.members[name].held}
        revoked = [client for client in unlisted if elsewhere.isdisjoint(map(fingerprint, store.clients[client]))]
        for client in revoked:
            store.replaced += map(fingerprint, store.clients.pop(client))
        return bool(missing or revoked)

    @property
    def _is_keyed(self) -> bool:
        return any(host.generates_key or host.settings.api_key for host in self.plan.hosts.values())

    def _own(self, name: str) -> tuple[str, ...]:
        host = self.plan.hosts[name]
        if host.generates_key:
            return tuple(self.store.hosts.get(name, ()))
        return (host.settings.api_key,) if host.settings.api_key else ()


def load(source: Source) -> Fleet:
    from lobesctl import inventory  # Ansible takes a third of a second to import, and --url does without it

    return Fleet(inventory.read(source))
