"""`lobesctl prune`."""

import click

from lobesctl.commands.deploy import conclude
from lobesctl.fleet import load
from lobesctl.options import Run, Source, changes_hosts
from lobesctl.runner import play


@click.command()
@changes_hosts
def prune(source: Source, run: Run) -> None:
    """Remove fetched images and weights that no kept release needs."""
    conclude(play("prune", load(source), source, run), run)
