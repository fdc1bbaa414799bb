"""Writes the inventories that `init` and `import-env` propose."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from lobesctl.errors import Failure, Refusal
from lobesctl.planner import plan
from lobesctl.planner.registry import shipped

Variables = Mapping[str, Any]

HEADING = "---\n# `lobesctl plan` shows what this runs. `lobesctl explain inventory` lists every variable.\n"


class Jinja(str):
    """Text that Ansible is meant to evaluate. All other text is kept from it."""


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        if not isinstance(text, Jinja) and any(mark in text for mark in ("{{", "{%", "{#")):
            return self.represent_scalar("!unsafe", text, style="'")
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style='"' if isinstance(text, Jinja) else None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Jinja, _Dumper.represent_text)


def inventory_text(hosts: Mapping[str, Variables], shared: Variables | None = None) -> str:
    group = ({"vars": dict(shared)} if shared else {}) | {"hosts": {name: dict(host) for name, host in hosts.items()}}
    return HEADING + yaml.dump({"lobes": group}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def in_one_line(value: object) -> str:
    listed = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**30
    )
    return listed.strip()[1:-1]


def objections(hosts: Mapping[str, Variables]) -> tuple[str, ...]:
    try:
        plan(hosts, shipped())
    except Refusal as refusal:
        return refusal.problems
    return ()


def require_new(path: Path) -> None:
    if path.exists():
        raise Failure(f"{path} exists already, and is never overwritten. Edit it, move it away, or name another.")


def write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
