"""Read the `lobes` group with Ansible itself, so that lobesctl and a bare playbook see the same values."""

import codecs
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.utils.vars import transform_to_native_types
from msgspec import Struct
from msgspec.structs import replace

from lobesctl.errors import Failure, Refusal, by_host, nearest
from lobesctl.locking import lockfile
from lobesctl.misread import misread_keys
from lobesctl.options import Source
from lobesctl.planner.registry import Registry, shipped
from lobesctl.planner.settings import is_ours, meant
from lobesctl.project import PLAYBOOKS

GROUP = "lobes"
YAML_SUFFIXES = (".yml", ".yaml")
CONNECTION_VARIABLES = (
    "ansible_connection",
    "ansible_host",
    "ansible_port",
    "ansible_user",
    "ansible_private_key_file",
    "ansible_ssh_private_key_file",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
    "ansible_host_key_checking",
    "ansible_python_interpreter",
)


class Inventory(Struct, frozen=True, kw_only=True):
    sources: tuple[str, ...]
    hosts: dict[str, dict[str, Any]]  # the lobes_ and connection variables of each, with Jinja and Vault resolved
    selected: tuple[str, ...]

    @property
    def folder(self) -> Path:
        """Where keys and voices are kept."""
        first = Path(self.sources[0])
        return first if first.is_dir() else first.parent

    @property
    def name(self) -> str:
        """What tells it from another inventory in its folder."""
        return "" if Path(self.sources[0]).is_dir() else Path(self.sources[0]).name

    @property
    def registry(self) -> Registry:
        return replace(shipped(), facts=lockfile.read(self.lock))

    @property
    def lock(self) -> Path:
        return lockfile.beside(Path(self.sources[0]))


def read(source: Source) -> Inventory:
    # Importing this checks the terminal, which only the command line should do, not a playbook's plugin.
    from ansible.cli import CLI
    from ansible.cli.inventory import InventoryCLI
    from ansible.inventory.manager import InventoryManager
    from ansible.parsing.dataloader import DataLoader
    from ansible.plugins.loader import add_all_plugin_dirs
    from ansible.vars.hostvars import HostVars
    from ansible.vars.manager import VariableManager

    sources = _sources(source)
    try:
        # The base class only loads the plugins and parses the options, from which VariableManager takes -e.
        CLI.run(InventoryCLI(["ansible-inventory", "--list", *arguments(source, sources)]))
        loader = DataLoader()
        loader.set_basedir(str(PLAYBOOKS))
        add_all_plugin_dirs(str(PLAYBOOKS))
        identities = [*constants.DEFAULT_VAULT_IDENTITY_LIST, *source.vault_ids]
        loader.set_vault_secrets(CLI.setup_vault_secrets(loader, identities, auto_prompt=False))
        manager = InventoryManager(loader, list(sources))
        variables = VariableManager(loader, manager, CLI.version_info())
        groups = manager.get_groups_dict()
        hosts = group_variables(groups, HostVars(manager, variables, loader), sources)
        manager.subset(source.limit)
        selected = tuple(host.name for host in manager.get_hosts(GROUP))
    except AnsibleError as error:
        raise Failure(f"Ansible cannot read {', '.join(sources)}: {error}{_remedy(error, sources)}") from None
    if not selected:
        raise Failure(f"-l {source.limit} matches no host of the group {GROUP}. {nearest(str(source.limit), hosts)}")
    return Inventory(sources=sources, hosts=hosts, selected=selected)


def arguments(source: Source, sources: Sequence[str]) -> list[str]:
    """What an Ansible command needs to see the same inventory."""
    return [
        *(f"--inventory={path}" for path in sources),
        *(f"--extra-vars={variables}" for variables in source.extra_vars),
        *(f"--vault-id={identity}" for identity in source.vault_ids),
    ]


def group_variables(
    groups: Mapping[str, Sequence[str]], hostvars: Mapping[str, Mapping[str, Any]], sources: Sequence[str]
) -> dict[str, dict[str, Any]]:
    if not groups.get(GROUP):
        others = [name for name in groups if name not in ("all", "ungrouped", GROUP)]
        found = f" It has only: {', '.join(others)}." if others else ""
        raise Failure(f"{', '.join(sources)} has no host in the group '{GROUP}'.{found} `lobesctl init` writes one.")
    hosts: dict[str, dict[str, Any]] = {}
    problems: dict[str, list[str]] = {}
    for host in map(str, groups[GROUP]):
        variables, hosts[host] = hostvars[host], {}
        for name in variables:
            if is_ours(name) or name in CONNECTION_VARIABLES:
                try:
                    hosts[host][str(name)] = transform_to_native_types(variables[name], redact=False)
                except AnsibleError as error:
                    problems.setdefault(host, []).append(f"{name} cannot be resolved: {error}{_remedy(error, ())}")
            elif meant(name):
                hosts[host][str(name)] = None  # for the planner to warn of
    if refused := [*by_host(problems), *misread_keys(hosts, sources)]:
        raise Refusal(refused)
    return hosts


def default_path() -> Path:
    return Path("~/.config/lobes/hosts.yml").expanduser()


def _remedy(error: AnsibleError, sources: Sequence[str]) -> str:
    if "Decryption failed" in str(error):  # Ansible keeps the words of Vault's errors, but not their class
        return " The Vault password is wrong."
    if "no vault secrets" in str(error):
        return " Pass the Vault password with -J or --vault-password-file."
    for path in map(Path, sources):
        if (path / lockfile.NAME).is_file():
            return f"\nAnsible reads every file in {path}. Rename its {lockfile.NAME} to .{lockfile.NAME}."
        if path.is_file() and path.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE)):
            return f"\n{path.name} starts with a byte order mark, which Ansible may misread. Save it as plain UTF-8."
        if path.suffix not in YAML_SUFFIXES and any(suffix.lower() in YAML_SUFFIXES for suffix in path.suffixes):
            return f"\nAnsible does not take a name that ends in {path.suffix} for YAML. Let it end in .yml."
    return ""


def _sources(source: Source) -> tuple[str, ...]:
    configured, origin = constants.config.get_config_value_and_origin("DEFAULT_HOST_LIST")
    if source.inventory:
        paths = source.inventory
    elif from_environment := os.environ.get("LOBES_INVENTORY"):
        paths = (from_environment,)
    elif origin != "default" or (not default_path().exists() and Path(configured[0]).exists()):
        paths = configured
    else:
        paths = (str(default_path()),)
    for path in paths:
        if not Path(path).expanduser().exists():
            raise Failure(f"there is no inventory at {path}. `lobesctl init` writes one, and -i picks another.")
    return tuple(str(Path(path).expanduser().absolute()) for path in paths)
