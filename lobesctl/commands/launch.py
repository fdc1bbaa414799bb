"""`lobesctl launch`."""

import shutil
import sys

import click

from lobesctl.asking import Audience, asks_gateways
from lobesctl.errors import Failure
from lobesctl.launching import process
from lobesctl.launching.agents import AGENTS
from lobesctl.launching.models import find
from lobesctl.offered import complete
from lobesctl.output import notice, say_json


@click.command()
@click.argument("name", metavar="AGENT", type=click.Choice(list(AGENTS), case_sensitive=False))
@click.argument("arguments", metavar="[-- ARGS]", nargs=-1, type=click.UNPROCESSED)
@click.option("--model", shell_complete=complete, help="A role, lane or adapter, in place of the gateway's default.")
@click.option("--print", "only_print", is_flag=True, help="Print the settings, without the key, and run nothing.")
@asks_gateways
def launch(
    name: str, arguments: tuple[str, ...], model: str | None, only_print: bool, audience: Audience, as_json: bool
) -> None:
    """Run a coding agent against the mesh.

    AGENT is claude, codex, opencode or aider. It gets the URL, the key, the model and its context, and then ARGS.
    None of its files is changed.
    """
    agent = AGENTS[name]
    if as_json and not only_print:
        raise click.UsageError(f"--json goes with --print. Put {name}'s own options after --.")
    if clash := next((flag for flag in agent.reserved if flag in (each.partition("=")[0] for each in arguments)), None):
        raise click.UsageError(f"A second {clash} would replace the one that points {name} at the mesh. Leave it out.")
    if not (only_print or shutil.which(name)):
        raise Failure(f"{name} is not on PATH. Install it: {agent.install}")

    offer = find(audience, model)
    setup = agent.setup(offer)
    doubts = list(agent.doubts(offer.model))
    for doubt in doubts:
        notice(f"warning: {doubt}")
    if as_json:
        say_json(setup)
    elif only_print:
        click.echo("\n".join(process.script(name, setup, arguments, offer.gateway)))
    else:
        if doubts and sys.stdin.isatty() and sys.stderr.isatty() and not arguments:
            click.confirm(f"Start {name} anyway?", default=True, abort=True, err=True)  # it will clear the screen
        click.get_current_context().close()  # which removes the file of a Vault password that was typed
        sys.exit(process.run(name, setup, arguments, offer.gateway))
