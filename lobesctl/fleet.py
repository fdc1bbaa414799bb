"""An inventory with its plan and its keys: what every command starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from contract.keys import Keys, Store
from lobesctl import keystore
from lobesctl.keystore import DEFAULT_CLIENT
from lobesctl.options import Source
from lobesctl.planner import HostPlan, plan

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
        shared = self.store.clients.get(DEFAULT_CLIENT) if host.generates_key else None
        peers = host.forwards_to if peers is None else peers
        return Keys(
            own=self._own(name),
            clients=({DEFAULT_CLIENT: shared[0]} if shared else {}) | host.settings.client_keys,
            peers={peer: key for peer in peers if peer in self.plan.hosts for key in self._own(peer)[:1]},
            lanes={lane.name: lane.given.api_key for lane in host.lanes.values() if lane.given.api_key},
        )

    def client_key(self, name: str) -> str | None:
        """The key to give to a client of this host."""
        keys = self.keys(name)
        return keys.clients.get(DEFAULT_CLIENT) or next(iter(keys.own), None)

    def voices(self, name: str) -> Path:
        return self.inventory.folder / Path(self.plan.hosts[name].settings.voices or "voices").expanduser()

    def generate_keys(self, save: bool) -> None:
        """Make the keys that are missing. A dry run makes them too, and saves none."""
        if self._fill(self.store) and save:
            with keystore.edit(self.inventory.folder) as self.store:
                self._fill(self.store)

    def _fill(self, store: Store) -> bool:
        slots = [(store.hosts, name) for name in self.generating]
        slots += [(store.clients, DEFAULT_CLIENT)] if slots else []
        missing = [(entries, name) for entries, name in slots if not entries.get(name)]
        for entries, name in missing:
            entries[name] = [keystore.new_key()]
        return bool(missing)

    def _own(self, name: str) -> tuple[str, ...]:
        host = self.plan.hosts[name]
        if host.generates_key:
            return tuple(self.store.hosts.get(name, ()))
        return (host.settings.api_key,) if host.settings.api_key else ()


def load(source: Source) -> Fleet:
    from lobesctl import inventory  # Ansible takes a third of a second to import, and --url does without it

    return Fleet(inventory.read(source))
