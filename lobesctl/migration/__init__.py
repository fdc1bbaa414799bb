"""Turns the `.env` files of lobes-cli, one a host, into the hosts of an inventory."""

from collections.abc import Sequence

from lobesctl.errors import Failure
from lobesctl.migration.envfile import EnvFile
from lobesctl.migration.host import ImportedHost
from lobesctl.migration.peers import link


def translate(files: Sequence[EnvFile]) -> dict[str, ImportedHost]:
    hosts: dict[str, ImportedHost] = {}
    for env in files:
        if env.host in hosts:
            both = f"{hosts[env.host].env.path} and {env.path}"
            raise Failure(f"{both} would both be the host {env.host}. Name each after its host, as in thor.env.")
        hosts[env.host] = ImportedHost(env)
    link(list(hosts.values()))
    for host in hosts.values():
        host.finish()
    return hosts
