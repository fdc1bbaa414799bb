"""`lobesctl lock`."""

import click

from lobesctl.errors import Refusal
from lobesctl.fleet import Fleet
from lobesctl.locking.files import NotHere
from lobesctl.locking.update import lock_models
from lobesctl.options import Source, reads_inventory
from lobesctl.output import notice, say


@click.command()
@reads_inventory
@click.option("--upgrade", is_flag=True, help="Move MODELS, or all, to their newest revisions.")
@click.argument("models", nargs=-1)
def lock(source: Source, upgrade: bool, models: tuple[str, ...]) -> None:
    """Note each model's revision and size in lobes.lock."""
    from lobesctl.inventory import read  # Ansible is slow to import, and --help does without it

    if models and not upgrade:
        raise click.UsageError("MODELS go with --upgrade. To lock a new model, name it in the inventory.")
    inventory = read(source)
    outcome = lock_models(inventory, asked=True, upgrade=models if upgrade else None)
    for failure in outcome.failures:
        if isinstance(failure, NotHere):
            notice(f"warning: {failure}")
    if failures := [str(failure) for failure in outcome.failures if not isinstance(failure, NotHere)]:
        raise Refusal(failures)
    say(f"Wrote {inventory.lock}. Commit it with the inventory." if outcome.changed else "No change.")
    Fleet(inventory)  # what cannot fit is refused now, and not at the deploy
