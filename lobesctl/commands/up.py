"""`lobesctl up` and `restart`."""

import click
from msgspec.structs import replace

from lobesctl.commands.deploy import conclude
from lobesctl.errors import Failure, nearest
from lobesctl.fleet import Fleet, load
from lobesctl.losses import say_losses
from lobesctl.options import Run, Source, changes_hosts
from lobesctl.planner.additions import spelled
from lobesctl.planner.registry import shipped
from lobesctl.runner import play

STACK = "colleague-stack"


@click.command()
@click.argument("target")
@click.option("--down", is_flag=True, help="Stop it. It stays stopped through deploys and reboots.")
@changes_hosts
def up(target: str, down: bool, source: Source, run: Run) -> None:
    """Start or stop one lane, and no other.

    TARGET is a role or a lane, or colleague-stack for the six default roles.
    """
    fleet = load(source)
    lanes = _lanes(fleet, target)
    hosts = _hosting(fleet, lanes)
    outcome = play("up", fleet, replace(source, limit=",".join(hosts)), run, {"targets": ",".join(lanes), "stop": down})
    if down and outcome.changed and not run.apply:
        say_losses(fleet, hosts, lanes)
    conclude(outcome, run)


@click.command()
@click.argument("lane")
@changes_hosts
def restart(lane: str, source: Source, run: Run) -> None:
    """Restart a lane, one replica at a time.

    LANE is a role or a lane. Each replica is drained, and verified before the next one is touched.
    """
    fleet = load(source)
    name, *more = _lanes(fleet, lane)
    if more:
        raise Failure(f"{STACK} is several lanes. Name one.")
    hosts = [host for host in _hosting(fleet, [name]) if not fleet.plan.hosts[host].lanes[name].adopted]
    if not hosts:
        raise Failure(f"{name} is adopted, so lobes does not run it. Restart it where its url leads.")
    conclude(play("restart", fleet, replace(source, limit=",".join(hosts)), run, {"target": name}), run)


def _hosting(fleet: Fleet, lanes: list[str]) -> list[str]:
    if missing := [lane for lane in lanes if not any(lane in host.lanes for host in fleet.working)]:
        raise Failure(" ".join(_not_hosted(fleet, lane) for lane in missing))
    return [host.name for host in fleet.working if host.lanes.keys() & set(lanes)]


def _lanes(fleet: Fleet, target: str) -> list[str]:
    registry, hosts = shipped(), fleet.plan.hosts.values()
    if target.lower() == STACK:
        return [role for role, slot in registry.roles.items() if not slot.optional]
    own = (name for host in hosts for name in host.settings.lanes if name.lower() not in registry.names)
    known = dict.fromkeys([*registry.slots, *own])
    if lane := spelled(registry.names.get(target.lower(), target), known):
        return [lane]
    lane_of = {name: lane.name for host in hosts for lane in host.lanes.values() for name in lane.given.adapters}
    if adapter := spelled(target, lane_of):
        raise Failure(f"{adapter} is an adapter, which starts and stops with its lane. Name {lane_of[adapter]}.")
    raise Failure(f"'{target}' is no role or lane. {nearest(target.lower(), [*known, STACK])}")


def _not_hosted(fleet: Fleet, lane: str) -> str:
    slot = shipped().slots.get(lane)
    if resting := [host.name for host in fleet.hosts if lane in host.lanes]:
        return f"{lane} runs on {', '.join(resting)}, which is in maintenance. Remove lobes_maintenance, and deploy."
    if elsewhere := [name for name, host in fleet.plan.hosts.items() if lane in host.lanes]:
        return f"{lane} runs on {', '.join(elsewhere)}, which -l leaves out. Change -l, or this host's lobes_shape."
    if slot and slot.speech and not any(host.settings.audio for host in fleet.hosts):
        remedy = "lobes_audio: true"
    elif slot is None or any(lane in host.switched_off for host in fleet.hosts):
        remedy = f"lobes_lanes.{lane}.enabled: true"
    else:
        remedy = "a lobes_shape that has it" if slot.path else f"lobes_lanes: {{{lane}: {{}}}}"
    return f"{lane} is not hosted. Set {remedy}, and deploy."
