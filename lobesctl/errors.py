"""Failures that reach the operator as a message, never as a traceback."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches


class Failure(Exception):
    """Says what went wrong, where, and what to do."""


class Refusal(Failure):
    """Everything that is wrong with an inventory."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = tuple(problems)


def by_host(problems: Mapping[str, Iterable[str]]) -> list[str]:
    """What holds for several hosts, as a group's variables do, is said once."""
    concerned: dict[str, list[str]] = {}
    for host, found in problems.items():
        for problem in dict.fromkeys(found):
            concerned.setdefault(problem, []).append(host)
    return [f"{_some(hosts)}: {problem}" for problem, hosts in concerned.items()]


def _some(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def nearest(name: str, known: Iterable[str], prefix: str = "") -> str:
    """The remedy for an unknown name: its nearest match, or else the choices. All would be near by their `prefix`."""
    choices = list(known)
    if matches := get_close_matches(name, choices, n=1):
        return f"Did you mean '{prefix}{matches[0]}'?"
    return f"Choose from: {', '.join(choices) or 'nothing'}."
