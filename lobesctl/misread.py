"""Keys that Ansible took for numbers. It reads 0123 as 83 and 1_000 as 1000, and does not tell what was typed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

SECRET_NAME = re.compile(r"_(keys?|token)\b", re.IGNORECASE)
LIMIT_NAME = re.compile(r"_keys\..+\.(concurrent|\w+[_-]per[_-]\w+)$", re.IGNORECASE)  # of a client key
NUMBER = re.compile(r"(?<![\w.:/\"'-])[-+]?\d[\w:]*(?![\w.\"'])")


def misread_keys(hosts: Mapping[str, Mapping[str, Any]], sources: Sequence[str]) -> list[str]:
    numbers = [(host, *found) for host, variables in hosts.items() for found in _numeric_keys(variables, "")]
    changed = set(_changed_numbers(sources)) if numbers else set()
    return [
        f"{host}: {where} was read as a number, which changed it. Put it in quotes."
        for host, where, number in numbers
        if number in changed
    ]


def _numeric_keys(variables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, int]]:
    for name, value in variables.items():
        where = f"{prefix}{name}"
        if isinstance(value, Mapping):
            yield from _numeric_keys(value, f"{where}.")
        elif type(value) is int and SECRET_NAME.search(where) and not LIMIT_NAME.search(where):
            yield where, value


def _changed_numbers(sources: Sequence[str]) -> Iterator[int]:
    """Each number of the inventory's files that is not written as it prints."""
    for source in map(Path, sources):
        beside = (path for name in ("group_vars", "host_vars") for path in (source.parent / name).rglob("*"))
        for path in filter(Path.is_file, source.rglob("*") if source.is_dir() else (source, *beside)):
            for word in set(NUMBER.findall(path.read_text("utf-8", errors="replace"))):
                with suppress(ValueError):
                    if type(number := yaml.safe_load(word)) is int and str(number) != word:
                        yield number
