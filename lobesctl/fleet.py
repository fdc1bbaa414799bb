"""An inventory with its plan and its keys: what every command starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from contract.keys import DEFAULT_CLIENT, Keys, LimitedKey, Store
from lobesctl import keystore
from lobesctl.options import Source
from lobesctl.planner import HostPlan, plan
from lobesctl.planner.settings import ClientKey

if TYPE_CHECKING:
    from lobesctl.inventory import Inventory


class Fleet:
    def __init__(self, inventory: "Inventory") -> None:
        self.inventory = inventory
        self.plan = plan(inventory.hosts, inventory.registry)
        self.store = keystore.read(inventory.folder)

    @property
    def selected(self) -> tuple[str, ...]:
        """The hosts that -l names, or all."""
        return self.inventory.selected

    @property
    def hosts(self) -> list[HostPlan]:
        return [self.plan.hosts[name] for name in self.selected]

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
            entries[name] = [keystore.new_key()]
        # Else a revoked key would return with its name. An inventory without keys may only share the folder.
        revoked = store.clients.keys() - {DEFAULT_CLIENT, *self.generated_clients()} if self._is_keyed else set()
        for client in revoked:
            del store.clients[client]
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
