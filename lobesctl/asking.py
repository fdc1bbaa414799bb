"""What the commands that read share: whom to ask, asking them side by side, and printing what they said."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import click
from rich.cells import cell_len, set_cell_size

from lobesctl.errors import Failure, Refusal
from lobesctl.fleet import Fleet, load
from lobesctl.gateways import KEY_VARIABLE, GatewayClient
from lobesctl.options import Command, Source, json_option, reads_inventory
from lobesctl.output import out, say, table
from lobesctl.planner import HostPlan
from lobesctl.planner.network import split_url

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Audience:
    """The gateways that a command may ask, by name. `fleet` is None under --url."""

    gateways: dict[str, GatewayClient]
    fleet: Fleet | None

    @classmethod
    def of(cls, fleet: Fleet) -> "Audience":
        """Hosts in maintenance are left out, unless no other is selected."""
        return cls({host.name: gateway_of(fleet, host) for host in fleet.working or fleet.hosts}, fleet)

    def candidates(self) -> dict[str, GatewayClient]:
        """For a command that asks only one: this machine's gateway if it has one, or else all, in order."""
        this = socket.gethostname().partition(".")[0].lower()
        hosts = self.fleet.working if self.fleet else []
        here = [host.name for host in hosts if host.local or host.name.lower() == this]
        return {name: self.gateways[name] for name in here or self.gateways}

    def first(self, ask: Callable[[GatewayClient], R]) -> tuple[GatewayClient, R]:
        """The first of the candidates that answers, with its answer."""
        failures = {}
        for name, answer in side_by_side(ask, self.candidates()):
            if not isinstance(answer, Failure):
                return self.gateways[name], answer
            failures[name] = answer
        raise refusal(failures.items())


def gateway_of(fleet: Fleet, host: HostPlan) -> GatewayClient:
    return GatewayClient(host.origin, fleet.client_key(host.name), host.name)


def of_working(fleet: Fleet, failures: Mapping[str, Failure]) -> dict[str, Failure]:
    """A host in maintenance may well be off."""
    return {name: failure for name, failure in failures.items() if not fleet.plan.hosts[name].settings.maintenance}


def heading(host: HostPlan) -> str:
    return f"{host.name} (in maintenance)" if host.settings.maintenance else host.name


def asks_gateways(command: Command) -> Command:
    """Gives the command an `audience` and `as_json`."""

    @reads_inventory
    @click.option("--url", help=f"Ask this gateway, and read no inventory. Its key is ${KEY_VARIABLE}.")
    @json_option
    @wraps(command)
    def with_audience(source: Source, url: str | None, **others: Any) -> Any:
        if url is None:
            return command(audience=Audience.of(load(source)), **others)
        if source.limit:
            raise click.UsageError("--url names the gateway itself, so leave out -l.")
        url = (url if "://" in url else f"http://{url}").strip().rstrip("/").removesuffix("/v1")
        if split_url(url) is None:
            raise click.UsageError("--url takes a plain URL, as in http://127.0.0.1:8000.")
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise Failure(f"{KEY_VARIABLE} has characters that no key has. Copy it again.")
        return command(audience=Audience({url: GatewayClient(url, key or None)}, None), **others)

    return with_audience


def started(work: Callable[[], R]) -> Future[R | Failure]:
    future: Future[R | Failure] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Failure as failure:
            future.set_result(failure)
        except Exception as error:
            future.set_exception(error)

    # An executor would wait for its threads at exit, and so make Ctrl-C wait for a dead host.
    threading.Thread(target=run, daemon=True).start()
    return future


def side_by_side(work: Callable[[T], R], items: Mapping[str, T]) -> Iterator[tuple[str, R | Failure]]:
    """Start all the work at once, and give each outcome in order. A dead host then costs one timeout."""
    futures = {name: started(partial(work, item)) for name, item in items.items()}
    return ((name, future.result()) for name, future in futures.items())


def ask_all(work: Callable[[T], R], items: Mapping[str, T]) -> tuple[dict[str, R], dict[str, Failure]]:
    outcomes = dict(side_by_side(work, items))
    answers = {name: outcome for name, outcome in outcomes.items() if not isinstance(outcome, Failure)}
    return answers, {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Failure)}


def refusal(failures: Iterable[tuple[str, Failure]]) -> Refusal:
    """One line a host. Under --url the name is the address, which the message has already."""
    return Refusal([str(failure) if "://" in name else f"{name}: {failure}" for name, failure in failures])


def fail_if_any(*failures: Mapping[str, Failure]) -> None:
    if any(failures):
        raise refusal(item for each in failures for item in each.items())


def say_heading(text: str, first: bool) -> None:
    say(("" if first else "\n") + _cell(text), style="bold")


def say_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A terminal gets long cells folded to its width. A pipe gets one whole row a line."""
    cells = [[_cell(value) for value in row] for row in rows]
    if out.is_terminal:
        folding = table(*headers)
        for row in cells:
            folding.add_row(*row)
        out.print(folding)
        return
    widths = [max(map(cell_len, column)) for column in zip(headers, *cells, strict=True)]
    for line in (headers, *cells):
        say("  ".join(map(set_cell_size, line, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    # A peer's text must not move the cursor.
    return "-" if value is None else "".join(char if char.isprintable() else "?" for char in str(value))
