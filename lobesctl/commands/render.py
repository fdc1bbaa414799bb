"""`lobesctl render`."""

from pathlib import Path

import click

from lobesctl.fleet import load
from lobesctl.options import Source, reads_inventory
from lobesctl.output import notice, say
from lobesctl.rendering.release import render_release, secret_files
from lobesctl.rendering.write import write_folder


@click.command()
@reads_inventory
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Where to write.")
def render(source: Source, out: Path) -> None:
    """Write each host's files to OUT/HOST, as a deploy would. Contacts nothing."""
    fleet = load(source)
    fleet.generate_keys(save=True)
    for host in fleet.hosts:
        release = render_release(host, fleet.voices(host.name))
        write_folder(out / host.name, release.files, secret_files(host, fleet.keys(host.name)))
        say(str(out / host.name))
    for warning in fleet.plan.warnings:
        notice(f"warning: {warning}")
