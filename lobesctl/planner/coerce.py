"""Turn values as people type them ("8000", yes, Thor, `a, b`) into typed ones, reporting each that will not go."""

import math
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import yaml
from msgspec import Meta, inspect

from lobesctl.errors import nearest

SECRET = Meta(extra={"secret": True})  # never quoted in a message
VERBATIM = Meta(extra={"verbatim": True})  # may be blank, and keeps its spaces
WORDS = Meta(extra={"words": True})  # a string is split as a shell would, not at commas

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}

S = TypeVar("S")
_type_info: Callable[[Any], Any] = cache(inspect.type_info)


class _Unfit(Exception):
    """Says what was expected."""


def coerce(value: Mapping[str, Any], kind: type[S], prefix: str, problems: list[str], base: Mapping[str, Any]) -> S:
    """Build a `kind` from `base` with `value` over it. Messages name each field after `prefix`."""
    return kind(**{**base, **_Reader(problems).fields(value, _type_info(kind), prefix)})


class _Reader:
    def __init__(self, problems: list[str]) -> None:
        self.problems = problems

    def fields(self, given: Mapping[str, Any], kind: Any, prefix: str) -> dict[str, Any]:
        types = {field.name: field.type for field in kind.fields}
        found: dict[str, Any] = {}
        for typed, value in given.items():
            name = str(typed).lower().replace("-", "_")
            if name not in types:
                self.problems.append(f"{prefix}{typed} is unknown. {nearest(name, types, prefix)}")
            elif value is not None and value != "":
                self.into(found, name, value, types[name], prefix + name)
        return found

    def into(self, found: dict[str, Any], key: str, value: Any, kind: Any, where: str) -> None:
        try:
            found[key] = self.read(value, kind, where)
        except _Unfit as expected:
            quotable = isinstance(value, str | int | float) and "'secret'" not in repr(kind)
            self.problems.append(f"{where} must be {expected}{f', not {value!r}' if quotable else ''}.")

    def read(self, value: Any, kind: Any, where: str, hints: Mapping[str, bool] = {}) -> Any:
        match kind:
            case inspect.Metadata():
                return self.read(value, kind.type, where, kind.extra or {})
            case inspect.UnionType():
                *first, last = (member for member in kind.types if not isinstance(member, inspect.NoneType))
                # A key such as "{1f3a}" is text, though it would parse as a mapping.
                for member in () if isinstance(value, str) and isinstance(last, inspect.Metadata) else first:
                    with suppress(_Unfit):
                        return self.read(value, member, where)
                return self.read(value, last, where)
            case inspect.StructType():
                return kind.cls(**self.fields(_mapping(value), kind, f"{where}."))
            case inspect.DictType():
                found: dict[str, Any] = {}
                for key, item in _mapping(value).items():
                    self.into(found, str(key), item, kind.value_type, f"{where}.{key}")
                return found
            case inspect.VarTupleType():
                return tuple(self.read(item, kind.item_type, where) for item in _items(value, hints))
            case inspect.LiteralType():
                if (word := str(value).strip().lower()) not in kind.values:
                    raise _Unfit(" or ".join(map(str, kind.values)))
                return word
            case inspect.BoolType():
                if (word := str(value).strip().lower()) not in _TRUTH:
                    raise _Unfit("true or false")
                return _TRUTH[word]
            case inspect.IntType() | inspect.FloatType():
                return _number(value, kind)
            case inspect.StrType():
                return _text(value, hints)
        return value


def parsed(value: Any) -> Any:
    """INI files and `-e` hand over lists and mappings as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(yaml.YAMLError):
            return yaml.safe_load(value)
    return value


def _mapping(value: Any) -> Mapping[Any, Any]:
    value = {} if value is None else parsed(value)
    if not isinstance(value, Mapping):
        raise _Unfit("a mapping, as in {name: value}")
    return value


def _items(value: Any, hints: Mapping[str, bool]) -> list[Any]:
    value = parsed(value)
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, str):
        return [] if value is None else [value]
    try:
        return shlex.split(value) if hints.get("words") else value.replace(",", " ").split()
    except ValueError:
        raise _Unfit("a list, or words whose quotes are closed") from None


def _number(value: Any, kind: inspect.IntType | inspect.FloatType) -> float:
    whole = isinstance(kind, inspect.IntType)
    low, high = (-math.inf if kind.ge is None else kind.ge), (math.inf if kind.le is None else kind.le)
    with suppress(ValueError):
        number = float(str(value))
        if math.isfinite(number) and low <= number <= high and (number.is_integer() or not whole):
            return int(number) if whole else number
    bounds = "" if kind.ge is None else f" of at least {low}" if kind.le is None else f" from {low} to {high}"
    raise _Unfit(f"a {'whole ' if whole else ''}number{bounds}")


def _text(value: Any, hints: Mapping[str, bool]) -> str:
    if not isinstance(value, str | int | float) or (hints.get("secret") and isinstance(value, bool | float)):
        raise _Unfit("text (put it in quotes)")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if hints.get("verbatim"):
        if not text.replace("\n", "").replace("\t", "").isprintable():
            raise _Unfit("free of control characters")
        return text
    text = text.strip()
    if hints.get("secret") and not (text.isascii() and text.isprintable() and text and " " not in text):
        raise _Unfit("printable ASCII without spaces, since it travels in a header")
    if not (text and text.isprintable()):
        raise _Unfit("one line of text")
    return text
