"""Which hosts of an inventory are one machine, as far as their variables tell."""

from collections.abc import Mapping
from typing import Any

from lobesctl.planner.host import Host
from lobesctl.planner.network import LOOPBACK, is_loopback

Inventory = Mapping[str, Mapping[str, Any]]


def address(host: Host, inventory: Inventory) -> str:
    given = str(inventory[host.name].get("ansible_host", host.name)).lower()
    return LOOPBACK if host.local or is_loopback(given) else given


def shared_folders(hosts: Mapping[str, Host], inventory: Inventory) -> dict[str, list[str]]:
    """The fault of each host whose deploy would replace an earlier host's."""
    owners: dict[tuple[str, ...], str] = {}
    faults = {}
    for name, host in hosts.items():
        folder = host.settings.dir.rstrip("/")
        login = ["ansible_port", "ansible_ssh_common_args", *(["ansible_user"] if folder.startswith("~") else [])]
        way = () if host.local else (str(inventory[name].get(variable)) for variable in login)
        if (owner := owners.setdefault((address(host, inventory), folder, *way), name)) != name:
            faults[name] = [f"it has the address and the lobes_dir of {owner}. Give it its own of either."]
    return faults
