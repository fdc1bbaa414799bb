"""What the controller remembers of each host that it sends keys, so that `retire` can do without the inventory."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from contract.keys import Member, Store
from contract.stored import Json, convert
from lobesctl import keystore
from lobesctl.fleet import Fleet
from lobesctl.inventory import CONNECTION_VARIABLES


def member_of(fleet: Fleet, name: str) -> Member:
    settings, given = fleet.plan.hosts[name].settings, fleet.inventory.hosts[name]
    place = {f"lobes_{field}": getattr(settings, field) for field in ("dir", "runtime", "origin", "port")}
    login = {variable: given[variable] for variable in CONNECTION_VARIABLES if variable in given}
    secrets = [f"lobes_{field}" for field in ("hf_token", "tunnel_token") if getattr(settings, field)]
    return Member(
        inventory=fleet.inventory.name,
        variables={variable: str(value) for variable, value in (login | place).items()},
        held=tuple(fleet.fingerprints(name)),
        secrets=(*secrets, *(f"lobes_lanes.{lane}.api_key" for lane in fleet.keys(name).lanes)),
    )


def merged(earlier: Member | None, now: Member) -> Member:
    """A key that a deploy took back may have been copied first."""
    if earlier is None:
        return now
    held, secrets = dict.fromkeys(earlier.held + now.held), dict.fromkeys(earlier.secrets + now.secrets)
    return replace(now, held=tuple(held), secrets=tuple(secrets))


def remember(folder: Path, sent: dict[str, Json]) -> None:
    def update(store: Store) -> Store:
        for name, member in sent.items():
            store.members[name] = merged(store.members.get(name), convert(Member, member))
        held = {each for member in sent.values() for each in member["held"]}
        store.undeployed = [each for each in store.undeployed if each not in held]
        return store

    before = keystore.read(folder)
    if update(deepcopy(before)) != before:
        with keystore.edit(folder) as store:
            update(store)


def forget(folder: Path, names: Iterable[str]) -> None:
    with keystore.edit(folder) as store:
        for name in names:
            store.members.pop(name, None)
            store.hosts.pop(name, None)
