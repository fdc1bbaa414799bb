"""Who holds each key, and what that key may use."""

from collections.abc import Collection

from msgspec import Struct

from contract.keys import DEFAULT_CLIENT, HOST_KEY, METRICS_KEY, REPLACED, Keys, LimitedKey, metrics_key
from gateway.config.table import Table
from gateway.errors import ApiError


class Caller(Struct, frozen=True, kw_only=True):
    name: str
    trusted: bool = False  # it may be a peer, whose own gateway has counted the request
    sees_all: bool = False  # of the usage
    limits: LimitedKey | None = None
    lanes: frozenset[str] | None = None  # with None, any

    def may_use(self, lane: str) -> bool:
        return self.lanes is None or lane in self.lanes

    def check(self, lane: str) -> None:
        check_lane(lane, self.lanes)


NOBODY = Caller(name="none")  # until the key has been checked
ANYONE = Caller(name="none", trusted=True, sees_all=True)  # at a gateway that asks for no key
HOST = Caller(name=HOST_KEY, trusted=True, sees_all=True)


def callers_by_key(keys: Keys, table: Table) -> dict[str, Caller]:
    """A dict compares two strings only once their secret-keyed hashes match, so its timing gives away no key."""
    callers = {}
    for stored, key in keys.clients.items():
        name = stored.removesuffix(REPLACED)
        callers[key] = Caller(name=name, sees_all=name == DEFAULT_CLIENT)
    callers |= dict.fromkeys(keys.own, HOST)
    for key in map(metrics_key, keys.own):
        callers[key] = Caller(name=METRICS_KEY, limits=LimitedKey(key=key, metrics_only=True))
    for stored, limits in keys.limited.items():
        lanes = None if limits.lanes is None else frozenset(_lane(name, table) for name in limits.lanes)
        callers[limits.key] = Caller(name=stored.removesuffix(REPLACED), limits=limits, lanes=lanes)
    return callers


def check_lane(lane: str, allowed: Collection[str] | None) -> None:
    if allowed is not None and lane not in allowed:
        message = (
            f"This key may not use {lane}. Its lanes are: {', '.join(sorted(allowed)) or 'none'}. "
            "Name one as `model`, or ask the owner to add this one in lobes_client_keys."
        )
        raise ApiError(403, "lane_not_allowed", message)


def _lane(name: str, table: Table) -> str:
    return table.names.get(name.lower()) or table.aliases.get(name.lower(), name)
