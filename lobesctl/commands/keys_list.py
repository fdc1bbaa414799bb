"""`lobesctl keys list`."""

from collections.abc import Iterator
from typing import Literal

import click
from msgspec import Struct

from agent.rollout.changes import client_prints, fingerprint
from contract.keys import HOST_KEY, LimitedKey
from gateway.usage.rows import Report
from lobesctl.asking import Audience, ask_all, fail_if_any, of_working, say_table
from lobesctl.fleet import Fleet, load
from lobesctl.inspection.services import HeldKeys, Services, services_of
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import notice, say, say_json

Planned = Literal["same", "absent", "other_key", "other_limits", "undeployed"]
INVENTORY_HAS: dict[Planned, str | None] = {
    "same": None,
    "absent": "revokes it",
    "other_key": "has another key",
    "other_limits": "has other limits",
    "undeployed": "adds it",
}


class Row(Struct, frozen=True, kw_only=True):
    name: str
    host: str
    limits: dict[str, object]
    last_used: str | None  # a UTC day
    planned: Planned


@click.command("list")
@reads_inventory
@json_option
def list_keys(source: Source, as_json: bool) -> None:
    """List who has a key on which host, with no secret."""
    fleet = load(source)
    held, failures = ask_all(Services.keys, {host.name: services_of(fleet, host) for host in fleet.hosts})
    reports, silent = ask_all(lambda gateway: gateway.get("/usage", Report), Audience.of(fleet).gateways)
    rows = [row for name in held for row in _rows(fleet, name, held[name], reports.get(name))]
    if as_json:
        say_json(rows)
    elif rows:
        _show(rows)
    elif held:
        say("No host asks for a key.")
    if unknown := [name for name in silent if name in held and held[name].own]:
        notice(f"Uses at {', '.join(unknown)} are not counted, since its gateway does not tell.")
    fail_if_any(of_working(fleet, failures))


def _rows(fleet: Fleet, host: str, held: HeldKeys, report: Report | None) -> Iterator[Row]:
    days = {each.key: str(each.day) for each in sorted(report.data if report else (), key=lambda each: each.day)}
    wanted = fleet.keys(host)
    prints = client_prints(wanted)
    if held.own:
        same = held.own == list(map(fingerprint, wanted.own))
        own: Planned = "same" if same else "other_key" if wanted.own else "absent"
        yield Row(name=HOST_KEY, host=host, limits={}, last_used=days.get(HOST_KEY), planned=own)
    for name in dict.fromkeys([*held.prints, *fleet.clients(host)]):
        planned: Planned = "same"
        if name not in held.prints:
            planned = "undeployed"
        elif name not in fleet.clients(host):
            planned = "absent"
        elif held.prints[name] != prints.get(name):
            planned = "other_limits" if name in prints and held.prints[name][0] == prints[name][0] else "other_key"
        limits = _limits(held.limits.get(name) if name in held.prints else wanted.limited.get(name))
        yield Row(name=name, host=host, limits=limits, last_used=days.get(name), planned=planned)


def _limits(key: LimitedKey | None) -> dict[str, object]:
    names = ("lanes", "concurrent", "requests_per_minute", "tokens_per_day", "metrics_only")
    return {name: value for name in names if (value := getattr(key, name, None)) not in (None, False)}


def _show(rows: list[Row]) -> None:
    alike: dict[tuple[str, str, Planned], list[Row]] = {}
    for row in rows:
        limits = (f"{name}={','.join(each) if isinstance(each, tuple) else each}" for name, each in row.limits.items())
        alike.setdefault((row.name, " ".join(limits), row.planned), []).append(row)
    cells = []
    for (name, shown, planned), found in alike.items():
        last = max(filter(None, (row.last_used for row in found)), default=None)
        cells.append((name, ",".join(row.host for row in found), shown or None, last, INVENTORY_HAS[planned]))
    say_table(("key", "hosts", "limits", "last used", "the inventory"), cells)
