"""`lobesctl render`."""

from pathlib import Path

import click

from lobesctl.commands.keys import warn_of_undeployed
from lobesctl.fleet import load
from lobesctl.options import Source, reads_inventory
from lobesctl.output import notice, say
from lobesctl.playbook_inputs import render_folders


@click.command()
@reads_inventory
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Where to write.")
def render(source: Source, out: Path) -> None:
    """Write each host's files to OUT/HOST, as a deploy would. Contacts nothing."""
    fleet = load(source)
    render_folders(fleet, out)
    for name in fleet.selected:
        say(str(out / name))
    for warning in fleet.warnings:
        notice(f"warning: {warning}")
    warn_of_undeployed(fleet, (key for name in fleet.selected for key in fleet.keys(name).own))
