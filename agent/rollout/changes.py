"""What a change means to the owner of a host, and to its clients. Nothing here has effects."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from contract.catalog import Catalog
from contract.keys import REPLACED, Keys


def fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def client_prints(keys: Keys) -> dict[str, list[str]]:
    """Of each client key, and of its limits. Unlike the keys, these may be shown."""
    limits = {name: repr(replace(each, key="")) for name, each in keys.limited.items()}
    return {name: [fingerprint(key), fingerprint(limits.get(name, ""))] for name, key in keys.every_client.items()}


def of_keys(held: Mapping[str, Sequence[str]], wanted: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Takes the `client_prints` of both."""
    for name in {**held, **wanted}:
        if name not in wanted:
            yield f"revoke the key {name}" if not name.endswith(REPLACED) else "revoke a replaced key"
        elif name not in held:
            yield f"add the key {name}"
        elif held[name][0] != wanted[name][0]:
            yield f"replace the key {name}"
        elif held[name][1] != wanted[name][1]:
            yield f"change the limits of the key {name}"


def of_models(before: Catalog, after: Catalog) -> Iterator[tuple[str, str]]:
    for name, lane in after.lanes.items():
        old, new = before.lanes.get(name, lane).model, lane.model
        if old.id != new.id:
            yield name, f"{old.id} → {new.id}"
        elif old.context != new.context:
            yield name, f"a context of {old.context} → {new.context} tokens"


def of_lanes(before: Catalog, after: Catalog) -> Iterator[str]:
    yield from (f"{name}: {change}" for name, change in of_models(before, after))
    if lost := [name for name in _answered(before) if name not in _answered(after)]:
        yield f"Clients of this host lose {', '.join(lost)}."


def _answered(catalog: Catalog) -> dict[str, None]:
    own = (each for name, lane in catalog.lanes.items() if not lane.head for each in (name, *lane.adapters))
    return dict.fromkeys([*own, *(name for name, route in catalog.routes.items() if route.proxy)])
