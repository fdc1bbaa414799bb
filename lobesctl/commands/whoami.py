"""`lobesctl whoami`."""

import click
from msgspec import Struct

from gateway import __version__
from lobesctl.asking import ask_all, gateway_of, heading, say_heading, started
from lobesctl.fleet import load
from lobesctl.inspection.sighting import Sighting, completed, look, planned_models, say_differences
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import say, say_json
from lobesctl.planner import HostPlan


class Health(Struct, frozen=True):
    version: str


@click.command()
@reads_inventory
@json_option
def whoami(source: Source, as_json: bool) -> None:
    """Show what each host is, and what it serves."""
    fleet = load(source)
    gateways = {host.name: gateway_of(fleet, host) for host in fleet.hosts}
    asked = {host.name: (look(fleet, host), started(gateways[host.name].status)) for host in fleet.hosts}
    answers, _ = ask_all(lambda gateway: gateway.get("/health", Health), gateways)
    versions = {name: answer.version for name, answer in answers.items()}
    seen = {name: completed(release.result(), status.result()) for name, (release, status) in asked.items()}
    if as_json:
        hosts = {host.name: _identity(host, seen[host.name], versions.get(host.name)) for host in fleet.hosts}
        say_json({"version": __version__, "inventory": fleet.inventory.sources, "hosts": hosts})
        return
    say(f"lobesctl {__version__}, reading {', '.join(fleet.inventory.sources)}")
    for host in fleet.hosts:
        settings = host.settings
        say_heading(f"{heading(host)}  {host.origin}", first=False)
        facts = {
            "card": f"{host.card.name}, as {host.shape.name}",
            "runtime": f"{settings.runtime}, in {settings.dir}",
            "gateway": f"up, version {versions[host.name]}" if host.name in versions else "does not answer",
        }
        for label, fact in (*facts.items(), *seen[host.name].models_of(host).items()):
            say(f"{label:9} {fact}")
        say_differences(host, seen[host.name])


def _identity(host: HostPlan, seen: Sighting, version: str | None) -> dict[str, object]:
    return {
        "card": host.card.name,
        "shape": host.shape.name,
        "origin": host.origin,
        "runtime": host.settings.runtime,
        "dir": host.settings.dir,
        "maintenance": host.settings.maintenance,
        "lanes": seen.models_of(host),
        "planned": planned_models(host),
        "rolled_back_at": seen.rolled_back_at,
        "gateway": version,
    }
