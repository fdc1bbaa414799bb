"""`lobesctl retire`."""

import dataclasses
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

from contract.keys import Member
from lobesctl import keystore, members
from lobesctl.commands.keys import SCRAPE_AGAIN, listed
from lobesctl.errors import Failure, nearest
from lobesctl.fleet import Fleet, load
from lobesctl.inventory import GROUP, Inventory
from lobesctl.losses import say_losses
from lobesctl.options import Run, Source, changes_hosts
from lobesctl.output import notice, say
from lobesctl.runner import Unreached, play


@click.command()
@click.argument("host")
@changes_hosts
def retire(host: str, source: Source, run: Run) -> None:
    """Take a host out for good, and replace every key that it held.

    HOST may be on or off, and may have left the inventory. Every other host is deployed to.
    """
    if source.limit:
        raise click.UsageError("every host needs the new keys, so leave out -l.")
    fleet = Fleet(load(source).inventory, retiring=host)
    if host not in (known := [*fleet.plan.hosts, *fleet.departed]):
        raise Failure(
            f"this controller knows no host '{host}'. {nearest(host, known)} For one that left before it was in use, "
            "run `lobesctl keys rotate --client default`."
        )
    fleet.generate_keys(save=run.apply)
    member, held = _member(fleet, host), Held(fleet, host)
    if run.apply:
        with keystore.edit(fleet.inventory.folder) as store:
            if member:
                store.members[host] = dataclasses.replace(member, retired=host in fleet.plan.hosts)
            keystore.begin_replacing(store, held.hosts, held.clients, fleet.held_by(host))

    missed = _deploy(fleet, host, source, run)  # hosts accept old and new keys, send the new, and route elsewhere
    _wipe(fleet, host, member, source, run)
    if run.apply:
        with keystore.edit(fleet.inventory.folder) as store:
            keystore.end_replacing(store)
        missed = _deploy(fleet, host, source, run)
        if not (member or held.typed or missed):
            members.forget(fleet.inventory.folder, [host])
    elif host in fleet.plan.hosts:
        say_losses(fleet, [host])
    _report(held, member, run)
    if missed:
        raise Failure(f"could not reach {', '.join(missed)}, which the old keys open until you deploy to it.")
    if not run.apply:
        say("That was a dry run. Add --apply to make the change.")
    elif held.typed:
        raise Failure(f"{host} can still open the mesh, until you change those keys and deploy.")
    else:
        say(f"{host} is retired.{' Delete it from the inventory.' if host in fleet.plan.hosts else ''}")


class Held:
    """The keys that a host holds and others accept."""

    def __init__(self, fleet: Fleet, name: str) -> None:
        opened = fleet.opened_by(name)
        owners = [host for host, keys in opened.items() if keys.own]
        clients = [(host, client) for host, keys in opened.items() for client in keys.clients]
        self.hosts = [host for host in owners if fleet.plan.hosts[host].generates_key]
        self.clients = list(dict.fromkeys(each for host, each in clients if not fleet.clients(host)[each].key))
        typed = [f"lobes_api_key of {host}" for host in owners if host not in self.hosts]
        typed += [f"lobes_client_keys.{each}" for host, each in clients if fleet.clients(host)[each].key]
        self.typed = list(dict.fromkeys(typed))


def _member(fleet: Fleet, host: str) -> Member | None:
    recorded = fleet.members.get(host)
    if host in fleet.plan.hosts and host not in fleet.retired:
        return members.merged(recorded, members.member_of(fleet, host))
    return recorded


def _deploy(fleet: Fleet, host: str, source: Source, run: Run) -> list[str]:
    """Returns the hosts that it could not reach, which must not keep a stolen key alive on the others."""
    try:
        if others := [name for name in fleet.plan.hosts if name != host]:
            play("site", fleet, replace(source, limit=",".join(others)), run, {"retiring": host}, diff=False)
    except Unreached as unreached:
        return unreached.hosts
    except Failure as failure:
        raise Failure(f"{failure} Its keys may still work until `lobesctl retire {host} --apply` succeeds.") from None
    return []


def _wipe(fleet: Fleet, host: str, member: Member | None, source: Source, run: Run) -> None:
    if member is None:
        notice(f"{host} is not reset, since its address was never noted.")
        return
    with TemporaryDirectory(prefix="lobes-") as folder:
        if host not in fleet.plan.hosts:
            variables = member.variables | {"lobes_card": "cpu", "lobes_shape": "gateway-only"}
            (path := Path(folder, "hosts.json")).write_text(json.dumps({GROUP: {"hosts": {host: variables}}}))
            fleet = Fleet(Inventory(sources=(str(path),), hosts={host: variables}, selected=(host,)))
        try:
            play("retire", fleet, replace(source, limit=host), run, {"retiring": host}, diff=False)
        except Failure:
            notice(f"{host} is not reset. If it is switched on, it serves its own lanes.")


def _report(held: Held, member: Member | None, run: Run) -> None:
    if held.hosts or held.clients:
        say(f"{'Replaced' if run.apply else 'This would replace'} {listed(held.hosts, held.clients)}. {SCRAPE_AGAIN}")
    for client in held.clients:
        say(f"Whoever has '{client}' gets 401, and needs the new one: `lobesctl keys show --client {client}`.")
    if typed := [*held.typed, *(member.secrets if member else ())]:
        say(f"It also had secrets that you typed. Change these, and deploy: {', '.join(typed)}.")
    say("If it is on your tailnet, remove it in Tailscale's admin console.")
