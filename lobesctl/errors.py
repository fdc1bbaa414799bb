"""Failures that reach the operator as a message, never as a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class Failure(Exception):
    """Says what went wrong, where, and what to do."""


class Refusal(Failure):
    """Everything that is wrong with an inventory."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = tuple(problems)


def nearest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: its nearest match, or else the choices."""
    choices = list(known)
    if matches := get_close_matches(name, choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices) or 'nothing'}."
