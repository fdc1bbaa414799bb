"""The `lobesctl` command. Each subcommand is imported only when it is needed."""

import os
import sys
import warnings
from importlib import import_module

import click

from gateway import __version__
from lobesctl.errors import Failure, Refusal

# Each command, in the order of --help, and its module in lobesctl.commands.
COMMANDS = {
    "init": "init",
    "fit": "fit",
    "lock": "lock",
    "plan": "plan",
    "place": "place",
    "render": "render",
    "deploy": "deploy",
    "demo": "demo",
    "up": "up",
    "restart": "up",
    "releases": "releases",
    "rollback": "deploy",
    "down": "deploy",
    "reset": "deploy",
    "retire": "retire",
    "prune": "prune",
    "keys": "keys",
    "tunnel": "tunnel",
    "launch": "launch",
    "capabilities": "capabilities",
    "endpoint": "capabilities",
    "models": "capabilities",
    "status": "status",
    "whoami": "whoami",
    "usage": "usage",
    "logs": "logs",
    "doctor": "doctor",
    "monitoring": "monitoring",
    "measure": "measure",
    "benchmark": "benchmark",
    "import-env": "import_env",
    "explain": "explain",
    "completion": "explain",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"lobesctl.commands.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def lobesctl() -> None:
    """Serve models by role from the boxes of one Ansible inventory. Start with `lobesctl init`."""


def main() -> None:
    # Ansible would otherwise only warn of a file that it cannot parse, and carry on with no hosts.
    os.environ.setdefault("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true")
    warnings.filterwarnings("ignore", module=r"ansible\.")  # of its own imports, which an operator cannot act on
    try:
        lobesctl()
    except Refusal as refusal:
        sys.exit("\n".join(f"error: {problem}" for problem in refusal.problems))
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
