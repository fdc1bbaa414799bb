"""What clients lose when lanes stop, by what the other hosts' gateways say now."""

from collections.abc import Collection

from lobesctl.asking import ask_all, gateway_of
from lobesctl.fleet import Fleet
from lobesctl.gateways import GatewayClient
from lobesctl.output import say


def say_losses(fleet: Fleet, hosts: Collection[str], lanes: Collection[str] | None = None) -> None:
    """Of some lanes of these hosts, or else of all that they run."""
    offered = dict.fromkeys(lane for name in hosts for lane in fleet.plan.hosts[name].offered)
    stopping = [lane for lane in offered if lanes is None or lane in lanes]
    others = (host for name, host in fleet.plan.hosts.items() if name not in hosts and not host.settings.maintenance)
    replicas = {host.name: gateway_of(fleet, host) for host in others if host.offered.keys() & set(stopping)}
    answers, _ = ask_all(GatewayClient.status, replicas)
    for lane in stopping:
        left = [name for name, each in answers.items() if any(b.lane == lane and b.ready for b in each.backends)]
        say(f"{lane} will still run on {', '.join(left)}." if left else f"No {lane} will be left.")
    if lanes is None:
        say(f"Clients that dial {', '.join(fleet.plan.hosts[name].origin for name in hosts)} will get no answer.")
