"""`lobesctl benchmark`."""

from typing import TextIO

import click

from lobesctl.asking import Audience, asks_gateways, say_heading, say_table
from lobesctl.commands.measure import progress, rounds_option, side_by_side, timeout_option
from lobesctl.errors import Failure
from lobesctl.measuring.load import Level, Spread, level
from lobesctl.measuring.meter import Meter, not_served
from lobesctl.measuring.plot import plot
from lobesctl.measuring.probes import Subject
from lobesctl.measuring.profiles import PROFILES, compare
from lobesctl.offered import choose, complete, offered
from lobesctl.output import notice, say, say_json

LEVELS, MOST_AT_ONCE = [1, 4, 16], 256


def _levels(context: click.Context, option: click.Parameter, typed: str | None) -> list[int] | None:
    if typed is None:
        return None
    whole: click.ParamType[int] = click.IntRange(1, MOST_AT_ONCE)
    return sorted({whole.convert(word, option, context) for word in typed.replace(",", " ").split() or [typed]})


@click.command()
@click.option("--concurrency", metavar="1,4,16", callback=_levels, help="Load lanes with this many requests at once.")
@click.option("--role", "--lane", "wanted", multiple=True, shell_complete=complete, help="Load only this.")
@click.option("--all-lobes", "together", is_flag=True, help="Load the lanes together, and not one at a time.")
@click.option("--plot", "svg", type=click.File("w", "utf-8", atomic=True), metavar="FILE.svg", help="Draw the load.")
@click.option(
    "--profile", type=click.Choice([*PROFILES, "all"], case_sensitive=False), default="all", show_default=True
)
@rounds_option
@timeout_option
@asks_gateways
def benchmark(
    concurrency: list[int] | None,
    wanted: tuple[str, ...],
    together: bool,
    svg: TextIO | None,
    profile: str,
    rounds: int,
    timeout: int,
    audience: Audience,
    as_json: bool,
) -> None:
    """Compare generate lanes side by side, or put lanes under load."""
    if concurrency or wanted or together or svg:
        if profile != "all":
            raise click.UsageError("a load takes --role, so leave out --profile.")
        if svg and not svg.name.lower().endswith(".svg"):
            raise click.UsageError("the plot is an SVG, so let its name end in .svg.")
        _report(_load(audience, wanted, concurrency or LEVELS, together, rounds, timeout), svg, as_json)
        return
    plan = audience.fleet.plan if audience.fleet else None
    gateway, roles = audience.first(offered)
    with progress() as show:
        meter = Meter(gateway, rounds, timeout, show)
        comparisons = {name: compare(name, meter, roles, plan) for name in PROFILES if profile in (name, "all")}
    if as_json:
        say_json(comparisons)
        return
    for index, (name, comparison) in enumerate(comparisons.items()):
        say_heading(name if comparison.available else f"{name} (not available)", first=not index)
        side_by_side(comparison.columns)
        if comparison.reason:
            notice(comparison.reason)


def _load(
    audience: Audience, wanted: tuple[str, ...], levels: list[int], together: bool, rounds: int, timeout: int
) -> dict[str, list[Level]]:
    gateway, known = audience.first(offered)
    named = [choose(typed, known) for typed in wanted]
    lanes = {each.name: each for each in named or known.values() if named or (each.ready and each.endpoint)}
    if (faults := list(filter(None, map(not_served, lanes.values())))) or not lanes:
        raise Failure(" ".join(faults) or "no lane is ready. `lobesctl doctor` says why.")
    subjects = [(lane, Subject(gateway, lane.name, lane.context, timeout)) for lane in lanes.values()]
    found: dict[str, list[Level]] = {name: [] for name in lanes}
    with progress() as show:
        for group in [subjects] if together else [[each] for each in subjects]:
            names = ", ".join(lane.name for lane, _ in group)
            show(f"{names}: warming up")
            level(group, 1, 1)
            for count in levels:
                show(f"{names}: {count} at once")
                for name, result in level(group, count, rounds).items():
                    found[name].append(result)
    return found


def _report(lanes: dict[str, list[Level]], svg: TextIO | None, as_json: bool) -> None:
    def both(times: Spread | None) -> str | None:
        return f"{times.p50:,.0f} / {times.p95:,.0f}" if times else None

    levels = [(name, each) for name in lanes for each in lanes[name]]
    if as_json:
        say_json(lanes)
    else:
        rows = [
            (
                *(name, each.concurrency, each.requests_per_second, each.tokens_per_second),
                *(both(each.first_token_ms), both(each.between_tokens_ms), each.failed),
            )
            for name, each in levels
        ]
        say_table(("lane", "at once", "req/s", "tokens/s", "first token", "between", "failed"), rows)
        say("Times are p50 / p95, in ms. For a lane that streams no tokens, the first is its whole reply.")
    for reason in dict.fromkeys(f"{name}: {each.reason}" for name, each in levels if each.reason):
        notice(reason)
    if svg:
        svg.write(plot(lanes))
