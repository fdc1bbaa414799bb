"""Finds the file that gives each host its `lobes_lanes`, and changes it there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from agent.files import write_together
from lobesctl.errors import Failure
from lobesctl.inventory import YAML_SUFFIXES
from lobesctl.placing import splice
from lobesctl.placing.options import LANES, lanes_of
from lobesctl.placing.splice import Changes

BY_HAND = "Nothing was written. Make the change by hand."


class _Home(NamedTuple):
    """A mapping of one host's variables."""

    file: Path
    keys: tuple[str, ...]  # the way to it from the top of the file
    variables: Mapping[str, Any]


def edited(
    sources: Sequence[str], hosts: Mapping[str, Mapping[str, Any]], changes: Mapping[str, Changes]
) -> dict[Path, str]:
    """The new text of each file. `hosts` are the variables as Ansible resolved them."""
    by_file: dict[Path, dict[str, Any]] = {}
    files = _Files([Path(source) for source in sources])
    for host, lanes in changes.items():
        home = files.home(host, lanes_of(hosts[host]))
        inner = by_file.setdefault(home.file, {})
        for key in home.keys:
            inner = inner.setdefault(key, {})
        inner[LANES] = lanes
    texts = {}
    for file, change in by_file.items():
        try:
            texts[file] = splice.spliced(file.read_bytes().decode() if file.exists() else "---\n", change)
        except splice.Unspliceable as reason:
            raise Failure(f"{file} cannot be changed safely: {reason}. {BY_HAND}") from None
    return texts


def save(texts: Mapping[Path, str]) -> None:
    """Every draft is whole before the first takes its place. A link stays a link, and a private file private."""
    contents = {path.resolve(): text.encode() for path, text in texts.items()}
    modes = {path: path.stat().st_mode for path in contents if path.exists()}
    write_together(contents, private=modes.keys())
    for path, mode in modes.items():
        path.chmod(mode)


class _Files:
    def __init__(self, sources: Sequence[Path]) -> None:
        self.folders = [source if source.is_dir() else source.parent for source in sources]
        self.inventories = [file for source in sources for file in _within(source) if file.suffix != ".json"]
        self.read = cache(_read)

    def home(self, host: str, resolved: Mapping[str, Any]) -> _Home:
        """Ansible does not merge variables, so a new `lobes_lanes` would hide one that the host has from elsewhere."""
        own = [file for folder in self.folders for file in _host_vars(folder, host)]
        homes = [home for file in self.inventories for home in _entries(file, self.read(file), (), host)]
        homes += [_Home(file, (), data) for file in own if (data := self.read(file)) is not None]
        if stating := [home for home in homes if LANES in home.variables]:
            stated = stating[-1].variables[LANES] or {}
            if isinstance(stated, Mapping) and set(map(str, stated)) == set(resolved):
                return stating[-1]
        elif not resolved and homes:
            return max(homes, key=lambda home: len(home.variables))
        elif not (resolved or own):
            return _Home(self.folders[0] / "host_vars" / f"{host}.yml", (), {})
        raise Failure(
            f"{host} has its lanes or its variables from a group, from Jinja, or from a file that is not plain YAML. "
            f"A {LANES} of its own would hide a group's. {BY_HAND}"
        )


def _read(file: Path) -> Mapping[str, Any] | None:
    """None for a file of another kind: INI, JSON, a script, or Vault's."""
    with suppress(yaml.YAMLError, UnicodeDecodeError):
        data = splice.load(file.read_bytes().decode()) if file.suffix in ("", *YAML_SUFFIXES) else ""
        return data or {} if isinstance(data, Mapping | None) else None
    return None


def _within(path: Path) -> list[Path]:
    return sorted(file for file in path.glob("[!.]*") if file.is_file()) if path.is_dir() else [path]


def _host_vars(folder: Path, host: str) -> list[Path]:
    names = (folder / "host_vars" / f"{host}{suffix}" for suffix in ("", *YAML_SUFFIXES, ".json"))
    return next((_within(path) for path in names if path.exists()), [])


def _entries(file: Path, groups: Any, keys: tuple[str, ...], host: str) -> Iterator[_Home]:
    for name, group in groups.items() if isinstance(groups, Mapping) else ():
        if isinstance(group, Mapping):
            if isinstance(hosts := group.get("hosts"), Mapping) and host in hosts:
                yield _Home(file, (*keys, str(name), "hosts", host), hosts[host] or {})
            yield from _entries(file, group.get("children"), (*keys, str(name), "children"), host)
