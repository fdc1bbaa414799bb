"""`lobesctl releases`."""

import click
from msgspec import Struct

from lobesctl.asking import ask_all, fail_if_any, heading, of_working, say_heading, say_table
from lobesctl.fleet import Fleet, load
from lobesctl.inspection.releases import Kept, differences, moment
from lobesctl.inspection.services import Services, services_of, wanted_of
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import say, say_json
from lobesctl.planner import HostPlan


class Row(Struct, frozen=True, kw_only=True):
    id: str
    staged_at: str | None  # None for the inventory's release, if the host does not have it
    live_since: str | None
    verified: bool
    planned: bool  # it is what the inventory describes
    differs: list[str]  # from the live one


@click.command()
@reads_inventory
@json_option
def releases(source: Source, as_json: bool) -> None:
    """List each host's releases, and which one runs."""
    fleet = load(source)
    kept, failures = ask_all(Services.releases, {host.name: services_of(fleet, host) for host in fleet.hosts})
    hosts = {name: _rows(fleet, fleet.plan.hosts[name], found) for name, found in kept.items()}
    if as_json:
        say_json(hosts)
    for index, (name, rows) in enumerate(() if as_json else hosts.items()):
        say_heading(heading(fleet.plan.hosts[name]), first=not index)
        if rows:
            _show(rows)
        else:
            say("Nothing is deployed.")
    fail_if_any(of_working(fleet, failures))


def _rows(fleet: Fleet, host: HostPlan, kept: list[Kept]) -> list[Row]:
    wanted = wanted_of(fleet, host)
    rows = [
        Row(
            id=each.id,
            staged_at=moment(each.staged_at),
            live_since=moment(each.live_since) if each.live_since else None,
            verified=each.verified,
            planned=each.id == wanted.id,
            differs=list(differences(kept[0], each.catalog, each.digests)),
        )
        for each in kept
    ]
    if rows and not any(row.planned for row in rows):
        differs = list(differences(kept[0], host.catalog, {each.lane: each.digest for each in wanted.services}))
        rows.append(Row(id=wanted.id, staged_at=None, live_since=None, verified=False, planned=True, differs=differs))
    return rows


def _show(rows: list[Row]) -> None:
    earlier = next((row for row in rows if row.verified and not row.live_since), None)

    def state(row: Row) -> str:
        if row.live_since:
            return f"runs since {row.live_since}" + ("" if row.verified else ", unfinished")
        return "rollback returns to it" if row is earlier else "kept" if row.staged_at else "not deployed"

    cells = [(row.id, row.staged_at, row.planned, state(row)) for row in rows]
    say_table(("release", "staged", "planned", "state"), cells)
    for row in rows[1:]:
        say(f"To {row.id}: {'; '.join(row.differs) or 'no lane or route changes'}.")
