"""`lobesctl status`."""

from collections.abc import Mapping

import click
from msgspec import Struct

from contract.release import GATEWAY
from gateway.reports.status import Backend, Status
from lobesctl.asking import (
    Audience,
    ask_all,
    asks_gateways,
    fail_if_any,
    gateway_of,
    heading,
    of_working,
    say_heading,
    say_table,
    started,
)
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.gateways import GatewayClient
from lobesctl.inspection.services import ServiceState, services_of
from lobesctl.inspection.sighting import Sighting, completed, look, planned_models, say_differences
from lobesctl.output import say, say_json
from lobesctl.planner import HostPlan


class Row(Struct, frozen=True):
    """None stands for what could not be asked."""

    model: str | None
    service: str | None
    health: str | None
    restarts: int | None
    reason: str | None
    idle_seconds: float | None = None
    planned: str | None = None  # the inventory's model, where another runs
    rolled_back_at: str | None = None


@click.command()
@asks_gateways
@click.option("--live", is_flag=True, help="Ask only the gateways: what is loaded now, its load, and the peers.")
@click.option("--pressure", is_flag=True, help="Show swap and iowait, and whether requests are shed.")
def status(audience: Audience, as_json: bool, live: bool, pressure: bool) -> None:
    """Show each host's services and their health."""
    if audience.fleet and not (live or pressure):
        _services(audience.fleet, as_json)
        return
    answers, failures = ask_all(GatewayClient.status, audience.gateways)
    if as_json:
        say_json({name: answer.pressure if pressure and not live else answer for name, answer in answers.items()})
    elif answers:
        if live or not pressure:
            _show_live(answers)
        if pressure:
            each = [(name, answer.pressure) for name, answer in answers.items()]
            rows = [(name, now.mode, now.swap_used_percent, now.iowait_percent, now.shed) for name, now in each]
            say_table(("host", "mode", "swap %", "iowait %", "sheds"), rows)
    fail_if_any(failures)


def _services(fleet: Fleet, as_json: bool) -> None:
    asked = {host.name: started(gateway_of(fleet, host).status) for host in fleet.hosts}
    sightings = {host.name: look(fleet, host) for host in fleet.hosts}
    states, unlisted = ask_all(
        lambda each: each.states(), {host.name: services_of(fleet, host) for host in fleet.hosts}
    )
    answers = {name: future.result() for name, future in asked.items()}
    seen = {name: completed(future.result(), answers[name]) for name, future in sightings.items()}
    hosts = {host.name: _rows(host, states.get(host.name), answers[host.name], seen[host.name]) for host in fleet.hosts}
    if as_json:
        say_json(hosts)
    else:
        for index, (name, rows) in enumerate(hosts.items()):
            say_heading(heading(fleet.plan.hosts[name]), first=not index)
            cells = [(lane, row.model, row.service, _health(row)) for lane, row in rows.items()]
            say_table(("lane", "model", "service", "health"), cells)
            say_differences(fleet.plan.hosts[name], seen[name])
            _say_troubles(rows)
    unanswered = {name: answer for name, answer in answers.items() if isinstance(answer, Failure)}
    fail_if_any(of_working(fleet, unlisted), of_working(fleet, unanswered))


def _rows(
    host: HostPlan, states: list[ServiceState] | None, answer: Status | Failure, seen: Sighting
) -> dict[str, Row]:
    services = {state.lane: state for state in states or ()}
    backends = {backend.lane: backend for backend in answer.backends} if isinstance(answer, Status) else {}
    health: dict[str, str] = {name: backend.health for name, backend in backends.items()}
    if isinstance(answer, Status):
        health[GATEWAY] = "ok"
    rows, running, planned = {}, seen.models_of(host), planned_models(host)
    for name in dict.fromkeys([GATEWAY, *host.lanes, *running, *services]):
        lane, service, backend = host.lanes.get(name), services.get(name), backends.get(name)
        without = "adopted" if lane and lane.adopted else None if states is None else "absent"
        rows[name] = Row(
            model=running.get(name),
            service=service.state if service else without,
            health=health.get(name),
            restarts=(backend.restarts if backend else 0) or (service.restarts if service else None),
            reason=backend.reason if backend else None,
            idle_seconds=backend.idle_seconds if backend else None,
            planned=planned.get(name) if planned.get(name) != running.get(name) else None,
            rolled_back_at=seen.rolled_back_at,
        )
    return rows


def _show_live(answers: Mapping[str, Status]) -> None:
    for index, answer in enumerate(answers.values()):
        say_heading(f"{answer.host}  {answer.busy.running} running, {answer.busy.waiting} waiting", first=not index)
        rows = [
            (each.lane, each.served_name, _health(each), each.metrics.running if each.metrics else each.in_flight)
            for each in answer.backends
        ]
        say_table(("lane", "model", "health", "running"), rows)
        _say_troubles({each.lane: each for each in answer.backends})
        if answer.peers:
            say()
            links = [
                (each.role, each.host, (each.fault or "ready") if each.proxied else "referral") for each in answer.peers
            ]
            say_table(("role", "peer", "link"), links)
            for reason in dict.fromkeys(each.reason for each in answer.peers if each.proxied and each.reason):
                say(reason)


def _health(lane: Row | Backend) -> str | None:
    """With an on-demand lane's last use."""
    if (idle := lane.idle_seconds) is None:
        return lane.health
    ago = f"{idle:.0f} s" if idle < 100 else f"{idle / 60:.0f} min" if idle < 6000 else f"{idle / 3600:.0f} h"
    return f"{lane.health}, used {ago} ago"


def _say_troubles(lanes: Mapping[str, Row | Backend]) -> None:
    for name, lane in lanes.items():
        if lane.reason or lane.restarts:
            restarts = f" (restarts: {lane.restarts})" if lane.restarts else ""
            now = "It is asleep." if lane.health == "asleep" else "It answers now."
            say(f"{name}{restarts}: {lane.reason or now}")
