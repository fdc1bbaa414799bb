"""`lobesctl logs`."""

from collections.abc import Iterator
from functools import partial
from queue import Queue

import click
import msgspec

from agent.logs import OWN_LOGS
from lobesctl.asking import ask_all, fail_if_any, started
from lobesctl.errors import Failure, nearest
from lobesctl.fleet import Fleet, load
from lobesctl.inspection.services import Services, services_of
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import notice
from lobesctl.planner import HostPlan

Line = tuple[str, str, str | None]  # host, lane and text; no text at the end of a followed log
BUFFERED_LINES = 1000


@click.command()
@click.argument("lane", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing new lines, until Ctrl-C.")
@click.option("-n", "--lines", type=click.IntRange(min=0), default=50, help="Lines of each log (50).")
@reads_inventory
@json_option
def logs(lane: str | None, follow: bool, lines: int, source: Source, as_json: bool) -> None:
    """Print the log of a lane or the gateway, or all.

    LANE is a role, another lane, `gateway`, `keeper`, or `stage` for the latest download or build.
    """
    fleet = load(source)
    hosts = fleet.working or fleet.hosts
    wanted = {host.name: lanes for host in hosts if (lanes := _lanes(host, lane))} or _unlisted(fleet, str(lane))
    if not wanted:
        raise Failure(_why_no_log(fleet, str(lane)))
    services = {name: services_of(fleet, fleet.plan.hosts[name]) for name in wanted}
    labelled = sum(map(len, wanted.values())) > 1

    failures: dict[str, Failure] = {}
    silent = True
    for host, name, text in (_followed if follow else _tails)(services, wanted, lines, failures):
        if as_json:
            print(msgspec.json.encode({"host": host, "lane": name, "line": text}).decode(), flush=True)
        else:
            print(f"{host} {name:8} | {text}" if labelled else text, flush=True)
        silent = False
    fail_if_any(failures)
    if silent:
        notice("There is no log yet. `lobesctl status` shows what runs.")


def _tails(
    services: dict[str, Services], wanted: dict[str, list[str]], lines: int, failures: dict[str, Failure]
) -> Iterator[Line]:
    def read(host: str) -> list[Line]:
        # One after the other, since sshd drops logins beyond ten at a time.
        return [(host, lane, text) for lane in wanted[host] for text in services[host].log(lane, lines)]

    for host, future in {host: started(partial(read, host)) for host in wanted}.items():
        if isinstance(outcome := future.result(), Failure):
            failures[host] = outcome
        else:
            yield from outcome


def _followed(
    services: dict[str, Services], wanted: dict[str, list[str]], lines: int, failures: dict[str, Failure]
) -> Iterator[Line]:
    arriving: Queue[Line] = Queue(BUFFERED_LINES)

    def read(host: str, lane: str) -> None:
        try:
            for text in services[host].log(lane, lines, follow=True):
                arriving.put((host, lane, text))
        finally:
            arriving.put((host, lane, None))

    readers = {(host, lane): started(partial(read, host, lane)) for host, lanes in wanted.items() for lane in lanes}
    while readers:
        host, lane, text = line = arriving.get()
        if text is not None:
            yield line
        elif isinstance(outcome := readers.pop((host, lane)).result(), Failure):
            if host not in failures and any(other != host for other, _ in readers):
                notice(f"{host}: {outcome}")  # the others go on, perhaps for hours
            failures[host] = outcome


def _lanes(host: HostPlan, typed: str | None) -> list[str]:
    name = typed and host.registry.names.get(typed.lower(), typed.lower())
    lanes = [service.lane for service in host.services if name is None or name in (service.lane.lower(), service.name)]
    return lanes or ([name] if name in OWN_LOGS else [])


def _unlisted(fleet: Fleet, typed: str) -> dict[str, list[str]]:
    """A lane that runs though the inventory has dropped it, as after a rollback."""
    states, _ = ask_all(Services.states, {host.name: services_of(fleet, host) for host in fleet.working})
    return {host: [each.lane] for host in states for each in states[host] if each.lane.lower() == typed.lower()}


def _why_no_log(fleet: Fleet, typed: str) -> str:
    for host in fleet.hosts:
        if lane := host.lanes.get(host.registry.names.get(typed.lower(), typed)):
            return f"{lane.name} on {host.name} is adopted from {lane.url}. Its log is with that server."
    known = dict.fromkeys(service.lane for host in fleet.hosts for service in host.services)
    return f"nothing named '{typed}' runs on {', '.join(fleet.selected)}. {nearest(typed.lower(), known)}"
