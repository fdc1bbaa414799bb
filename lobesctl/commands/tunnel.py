"""`lobesctl tunnel`."""

import click

from lobesctl.commands.deploy import conclude
from lobesctl.errors import Failure
from lobesctl.fleet import load
from lobesctl.options import Run, Source, changes_hosts
from lobesctl.runner import play


@click.command()
@click.option("--stop", is_flag=True, help="Remove the tunnel and its token.")
@changes_hosts
def tunnel(stop: bool, source: Source, run: Run) -> None:
    """Give a gateway a public URL through Cloudflare Tunnel."""
    fleet = load(source)
    if not stop and not any(host.settings.tunnel for host in fleet.hosts):
        raise Failure(
            f"no tunnel is set for {', '.join(fleet.selected)}. Give one host lobes_tunnel_token and "
            "lobes_tunnel_hostname: `lobesctl explain tunnel` shows how to get them."
        )
    conclude(play("tunnel", fleet, source, run, {"stop": stop}), run)
