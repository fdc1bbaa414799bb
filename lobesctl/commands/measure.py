"""`lobesctl measure`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click
from rich.text import Text

from lobesctl.asking import Audience, asks_gateways, say_heading, say_table
from lobesctl.measuring.meter import METRICS, Entry, Meter
from lobesctl.offered import choose, complete, offered
from lobesctl.output import err, notice, say, say_json

NEVER_KNOWN = ("restart_count", "error_count")

rounds_option = click.option("--rounds", type=click.IntRange(min=1), default=3, help="Probes for each median (3).")
timeout_option = click.option("--timeout", type=click.IntRange(1, 86400), default=120, help="Seconds to wait (120).")


@click.command()
@click.option("--role", "--lane", "wanted", multiple=True, shell_complete=complete, help="Only this. May be repeated.")
@rounds_option
@timeout_option
@asks_gateways
def measure(wanted: tuple[str, ...], rounds: int, timeout: int, audience: Audience, as_json: bool) -> None:
    """Time each role and lane: latency and throughput."""
    gateway, known = audience.first(offered)
    chosen = [choose(typed, known) for typed in wanted] or known.values()
    with progress() as show:
        meter = Meter(gateway, rounds, timeout, show)
        measurements = {each.name: meter.measure(each) for each in chosen}
    entries = {name: each.entry for name, each in measurements.items()}
    if as_json:
        say_json(entries)
    else:
        say_heading(gateway.name, first=True)
        for family in METRICS:
            if columns := {name: entry for name, entry in entries.items() if entry.family == family}:
                say()
                side_by_side(columns)
    for each in measurements.values():
        if each.reason:
            notice(each.reason)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    with err.status("") as spinner:
        yield (lambda step: spinner.update(Text(step))) if err.is_terminal else err.print


def side_by_side(columns: Mapping[str, Entry]) -> None:
    names = [name for name in next(iter(columns.values())).metrics if name not in NEVER_KNOWN]
    say_table(("metric", *columns), [(name, *(entry.metrics[name] for entry in columns.values())) for name in names])
