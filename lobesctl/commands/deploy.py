"""`lobesctl deploy`, `rollback`, `down` and `reset`: one playbook each."""

import json
import shlex

import click

from lobesctl.fleet import Fleet, load
from lobesctl.locking.update import lock_models
from lobesctl.losses import say_losses
from lobesctl.options import Run, Source, changes_hosts
from lobesctl.output import notice, say
from lobesctl.runner import Outcome, play


@click.command()
@changes_hosts
def deploy(source: Source, run: Run) -> None:
    """Bring the hosts to what the inventory says."""
    from lobesctl.inventory import read  # Ansible is slow to import, and --help does without it

    inventory = read(source)
    for failure in lock_models(inventory, asked=False).failures:
        notice(f"warning: {failure} The deploy goes on without sizing it.")
    fleet = Fleet(inventory)
    conclude(play("site", fleet, source, run), run)
    if run.apply and fleet.working:
        _show_how_to_call(fleet, source)


@click.command()
@changes_hosts
def rollback(source: Source, run: Run) -> None:
    """Return hosts to their previous verified release."""
    conclude(play("rollback", load(source), source, run, diff=False), run)
    if run.apply:
        say("The inventory is as it was, so edit it before the next deploy.")


@click.command()
@click.option("--now", is_flag=True, help="Cut open requests off, and do not wait for them.")
@changes_hosts
def down(now: bool, source: Source, run: Run) -> None:
    """Stop everything, until the next deploy."""
    _stop("down", source, run, at_once=now)


@click.command()
@changes_hosts
def reset(source: Source, run: Run) -> None:
    """Stop and remove everything but the weights."""
    _stop("reset", source, run)


def _stop(playbook: str, source: Source, run: Run, **variables: object) -> None:
    fleet = load(source)
    outcome = play(playbook, fleet, source, run, variables, diff=False)
    if outcome.changed and not run.apply:
        say_losses(fleet, fleet.selected)
    conclude(outcome, run)


def conclude(outcome: Outcome, run: Run) -> None:
    if not outcome.changed:
        say("No change.")
    else:
        say("Done." if run.apply else "That was a dry run. Add --apply to make the change.")


def _show_how_to_call(fleet: Fleet, source: Source) -> None:
    host = fleet.working[0]
    catalog = host.catalog
    base = f"{catalog.settings.public_url or host.origin}/v1"
    served = [*host.offered, *(name for name, route in catalog.routes.items() if route.proxy)]
    chat = [name for name in served if (catalog.lanes.get(name) or catalog.routes[name]).task == "generate"]

    words = ["curl", shlex.quote(f"{base}/chat/completions" if chat else f"{base}/models")]
    if host.settings.api_key or host.generates_key:
        show = ["lobesctl", "keys", "show", *source.as_typed(), "-l", host.name]
        words += ["-H", f'"Authorization: Bearer $({shlex.join(show)})"']
    if chat:
        model = "cortex" if "cortex" in chat else chat[0]
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 512}
        words += ["-H", "Content-Type:application/json", "-d", shlex.quote(json.dumps(body))]
    say(f"\nBase URL: {base}\n\n{' '.join(words)}")
