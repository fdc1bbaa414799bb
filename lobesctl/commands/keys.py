"""`lobesctl keys`."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from msgspec.structs import replace

from agent.rollout.changes import fingerprint
from contract import stored
from contract.keys import DEFAULT_CLIENT, Keys
from lobesctl import keystore
from lobesctl.commands.keys_list import list_keys
from lobesctl.errors import Failure, nearest
from lobesctl.fleet import Fleet, load
from lobesctl.options import Run, Source, changes_hosts, reads_inventory
from lobesctl.output import notice, say
from lobesctl.runner import play

SCRAPE_AGAIN = "If Prometheus scrapes the mesh, run `lobesctl monitoring` again."


@click.group()
def keys() -> None:
    """List, show, fetch or replace the keys of the mesh."""


@keys.command()
@click.argument("host", required=False)
@click.option("--client", metavar="NAME", help="Print this key of lobes_client_keys.")
@reads_inventory
def show(host: str | None, client: str | None, source: Source) -> None:
    """Print the key to give to clients, or HOST's own key."""
    fleet = load(source)
    if host and host not in fleet.plan.hosts:
        raise Failure(f"the inventory has no host '{host}'. {nearest(host, fleet.plan.hosts)}")
    candidates = [fleet.plan.hosts[host]] if host else fleet.hosts
    keyed = [each.name for each in candidates if each.generates_key or each.settings.api_key]
    if not keyed:
        raise Failure(f"{candidates[0].name} asks for no key. Set lobes_api_key to give it one.")
    if client:
        key = _named_key(fleet, client, keyed)
    else:
        key = next(iter(fleet.keys(host).own), None) if host else fleet.client_key(keyed[0])
    if key is None:
        raise Failure("this controller has no key yet. Run `lobesctl deploy --apply`, or `lobesctl keys pull`.")
    warn_of_undeployed(fleet, [key])
    say(key)


def warn_of_undeployed(fleet: Fleet, used: Iterable[str]) -> None:
    if not all(map(fleet.is_deployed, used)):
        notice(
            "warning: this controller made a key that it has never deployed. "
            "If the mesh runs already, fetch the keys that it accepts with `lobesctl keys pull`."
        )


keys.add_command(list_keys)


@keys.command()
@reads_inventory
def pull(source: Source) -> None:
    """Fetch the generated keys that the hosts hold to this controller."""
    fleet = load(source)
    with TemporaryDirectory(prefix="lobes-") as folder:
        try:
            play("pull_keys", fleet, source, Run(apply=True), {"into": folder})
        finally:  # what the reachable hosts gave is kept
            held = {path.stem: stored.load(Keys, path.read_bytes()) for path in Path(folder).iterdir()}
            _adopt(fleet, held)


@keys.command()
@click.option("--client", metavar="NAME", help="Replace this generated client key too: `default` is the shared one.")
@changes_hosts
def rotate(client: str | None, source: Source, run: Run) -> None:
    """Replace the generated keys of the hosts, without failing a request.

    With -l, only those hosts get a new key, but every host is deployed to, since their peers need it.
    """
    fleet = load(source)
    hosts = [name for name in fleet.generating if name in fleet.selected]
    if client and client not in (generated := fleet.generated_clients()):
        raise Failure(f"no generated client key is called '{client}'. {nearest(client, generated)}")
    if given := [host.name for host in fleet.hosts if host.settings.api_key]:
        notice(f"The inventory gives the key of {', '.join(given)}. To replace it, edit lobes_api_key and deploy.")
    if not hosts and not client:
        raise Failure("no host has a generated key to replace.")

    everywhere = replace(source, limit=None)
    # Otherwise a change to the inventory would ride along unseen, or keys that were never pulled would be lost.
    unfinished = any(len(entry) > 1 for entry in (*fleet.store.hosts.values(), *fleet.store.clients.values()))
    if not unfinished and play("site", fleet, everywhere, replace(run, apply=False)).changed:
        raise Failure("the hosts differ from the inventory, as shown above. Run `lobesctl deploy --apply` first.")
    what = listed(hosts, [client] if client else [])
    if not run.apply:
        say(f"This would replace {what}. Add --apply to do it.")
        return

    fleet.generate_keys(save=True)  # a host that has been in maintenance from the start has none
    with keystore.edit(fleet.inventory.folder) as store:
        keystore.begin_replacing(store, hosts, [client] if client else [])
    try:
        play("site", fleet, everywhere, run)  # hosts accept both keys, and peers send the new one
    except Failure as failure:
        raise Failure(f"{failure} Old and new keys both work until you run `keys rotate --apply` again.") from None
    with keystore.edit(fleet.inventory.folder) as store:
        keystore.end_replacing(store)
    play("site", fleet, everywhere, run)
    say(f"Replaced {what}. {SCRAPE_AGAIN}")


def _adopt(fleet: Fleet, held: dict[str, Keys]) -> None:
    """A host's own word on its key beats the copy that a peer has. One that was away may hold keys that are gone."""

    def counts(key: str) -> bool:
        return fingerprint(key) not in fleet.store.replaced

    found = {peer: [key] for holding in held.values() for peer, key in holding.peers.items() if counts(key)}
    found |= {name: own for name, holding in held.items() if (own := list(filter(counts, holding.own)))}
    hosts = {name: found[name] for name in fleet.generating if name in found}
    clients: dict[str, list[str]] = {}
    for name in filter(held.__contains__, fleet.plan.hosts):
        for client in fleet.generated_clients(name):
            key = held[name].every_client.get(client)
            if key and counts(key) and key not in clients.setdefault(client, []):
                clients[client].append(key)
    if not hosts and not clients:
        notice("No host that answered holds a generated key.")
        return
    with keystore.edit(fleet.inventory.folder) as store:
        store.hosts |= hosts
        store.clients |= clients
        pulled = {fingerprint(key) for entry in (*hosts.values(), *clients.values()) for key in entry}
        store.undeployed = [each for each in store.undeployed if each not in pulled]
    named = [client for client in clients if client != DEFAULT_CLIENT or not hosts]
    say(f"Stored {listed(list(hosts), named)} in {keystore.path(fleet.inventory.folder)}.")


def _named_key(fleet: Fleet, client: str, hosts: list[str]) -> str | None:
    entries = {host: fleet.clients(host) for host in hosts}
    if not (holders := [host for host in hosts if client in entries[host]]):
        names = {name for each in entries.values() for name in each}
        raise Failure(f"lobes_client_keys has no '{client}'. {nearest(client, names)}")
    found = {fleet.keys(host).every_client.get(client) for host in holders}
    if len(found) > 1:
        raise Failure(f"'{client}' differs between {', '.join(holders)}. Name one: `keys show HOST --client {client}`.")
    return found.pop()


def listed(hosts: list[str], clients: list[str]) -> str:
    parts = [f"the keys of {', '.join(hosts)}"] if hosts else []
    return ", and ".join([*parts, *(f"the client key '{client}'" for client in clients)])
