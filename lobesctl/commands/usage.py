"""`lobesctl usage`."""

import csv
import re
import sys
from datetime import UTC, date, datetime, timedelta

import click
from msgspec import structs

from gateway.usage.rows import Report, Row, Used, summed
from lobesctl.asking import Audience, ask_all, asks_gateways, fail_if_any, say_table
from lobesctl.errors import Failure
from lobesctl.gateways import GatewayClient, Unanswered
from lobesctl.output import notice, say, say_json

HEADERS = ("DAY", "KEY", "LANE", "MODEL", "REQUESTS", "INPUT", "CACHED", "OUTPUT", "AUDIO (s)")
# Where a spreadsheet may take a cell to begin: some locales split a line at semicolons, whatever the quotes.
FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def _day(context: click.Context, option: click.Parameter, typed: str | None) -> date | None:
    if typed is None:
        return None
    if days := re.fullmatch(r"([1-9]\d{0,3})d", typed.strip()):
        return datetime.now(UTC).date() - timedelta(int(days[1]) - 1)
    try:
        return datetime.strptime(typed.strip(), "%Y-%m-%d").date()
    except ValueError:
        raise click.BadParameter("give a day, as in 2027-01-31, or a number of days, as in 7d.") from None


@click.command()
@click.option("--since", metavar="DAY", callback=_day, help="From this UTC day on: 2027-01-31, or 7d for a week.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@asks_gateways
def usage(since: date | None, as_csv: bool, audience: Audience, as_json: bool) -> None:
    """Show requests, tokens and audio by day, key and lane, summed over the mesh."""
    if as_csv and as_json:
        raise click.UsageError("give --json or --csv, not both.")
    reports, failures = ask_all(lambda gateway: _ask(gateway, since), audience.gateways)
    rows = summed(row for report in reports.values() for row in report.data)
    if reports and as_json:
        say_json(Report(data=rows))
    elif reports and as_csv:
        csv.writer(sys.stdout).writerows([Row.__struct_fields__, *(map(as_text, structs.astuple(row)) for row in rows)])
    elif reports:
        _show(rows)
    hosts = audience.fleet.selected if audience.fleet else audience.gateways
    if reports and (lacking := [name for name in hosts if name not in reports]):
        notice(f"These sums lack what entered the mesh at {', '.join(lacking)}.")
    fail_if_any(failures)


def as_text(cell: object) -> object:
    """A spreadsheet runs a cell that begins like a formula, and shows it as text after an apostrophe."""
    return FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def _ask(gateway: GatewayClient, since: date | None) -> Report:
    try:
        return gateway.get(f"/usage?since={since or ''}", Report)
    except Unanswered as failure:
        if failure.fault == "wrong_key":
            raise
        gateway.status()  # which fails in its own words, unless a gateway is there
        if failure.fault == "wrong_origin":
            raise Failure("its gateway is of a release that keeps no usage. Run `lobesctl deploy --apply`.") from None
        raise Failure("its gateway cannot read the usage. `lobesctl logs gateway` says why.") from None


def _show(rows: list[Row]) -> None:
    if not rows:
        say("No usage is recorded for that time.")
        return
    total = Used()
    for row in rows:
        total.add(row)
    lines = [*map(structs.astuple, rows), ("total", "", "", "", *structs.astuple(total))]
    say_table(HEADERS, [(*line[:4], *(f"{figure:,.0f}" for figure in line[4:])) for line in lines])
