"""`lobesctl doctor`."""

import re
import stat
import textwrap
from collections.abc import Iterator

import click
from rich.text import Text

from lobesctl import keystore
from lobesctl.asking import gateway_of, side_by_side
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet, load
from lobesctl.inspection.examination import Examination
from lobesctl.inspection.findings import Finding
from lobesctl.options import Source, json_option, reads_inventory
from lobesctl.output import out, say, say_json
from lobesctl.playbook_inputs import describe

STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}
MARGIN = len("  fail  reranker  ")


@click.command()
@reads_inventory
@json_option
def doctor(source: Source, as_json: bool) -> None:
    """Find what is wrong, and name each remedy."""
    fleet = load(source)
    described = describe(fleet)
    visits = {
        host.name: Examination(fleet, host, gateway_of(fleet, host), described[host.name]) for host in fleet.hosts
    }
    controller, hosts = list(_controller(fleet)), {}
    if not as_json:
        _show("controller", controller)
    for name, found in side_by_side(Examination.findings, visits):
        hosts[name] = [Finding("host", "fail", "failed", str(found))] if isinstance(found, Failure) else found
        if not as_json:
            _show(name, hosts[name])
    if as_json:
        say_json({"controller": controller, "hosts": hosts})
    if count := sum(finding.level == "fail" for found in (controller, *hosts.values()) for finding in found):
        raise Failure(f"{count} {'check' if count == 1 else 'checks'} failed. Each names its remedy.")


def _controller(fleet: Fleet) -> Iterator[Finding]:
    yield Finding("plan", "ok", "ok", ", ".join(fleet.inventory.sources))
    yield from (
        Finding("plan", "warn", "plan_warning", warning) for warning in (*fleet.plan.warnings, *fleet.still_listed)
    )
    yield from (Finding("keys", "fail", "departed", way) for way in fleet.ways_in)
    store = keystore.path(fleet.inventory.folder)
    if store.exists() and store.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield Finding("keys", "fail", "keys_exposed", f"Other users can read the keys. Run: chmod 600 {store}")


def _show(heading: str, found: list[Finding]) -> None:
    say(heading, style="bold")
    for finding in found:
        # A command is there to be copied, so it is not broken.
        glued = re.sub(r"`.*?`", lambda command: command[0].replace(" ", "\0"), finding.message)
        lines = textwrap.wrap(glued, max(out.width - MARGIN, 20), break_long_words=False, break_on_hyphens=False)
        text = f"\n{'':{MARGIN}}".join(lines).replace("\0", " ")
        say(Text.assemble((f"  {finding.level:4}", STYLES[finding.level]), f"  {finding.check:8}  {text}"))
