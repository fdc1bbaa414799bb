"""Asking every peer about itself, for the page. Nothing is asked while no page is open."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from gateway.config.folder import Config
from gateway.reports.status import Backend, ConfigState, Memory, Pressure
from gateway.upstream.client import FAULTS, Client, describe
from gateway.upstream.peers import PROBE_HEADER
from gateway.usage.rows import Report

T = TypeVar("T")
State = Literal["up", "locked", "unreachable", "wrong_key", "wrong_origin", "maintenance"]

PATIENCE = 2  # seconds, which a host that is off adds to each refresh
FRESH = 1  # seconds for which all pages share one answer
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Told(Struct, frozen=True, kw_only=True):
    """Of a peer's `/status`. A gateway of the first release tells less."""

    host: str
    backends: tuple[Backend, ...]
    pressure: Pressure
    config: ConfigState
    memory: Memory | None = None


class Role(Struct, frozen=True):
    ready: bool
    loaded: bool


class Sighting(Struct, frozen=True, kw_only=True):
    name: str
    origin: str
    state: State
    cause: str = ""
    status: Told | None = None
    roles: dict[str, bool] = {}  # of a locked host, which tells only whether each is ready


class Peer(Struct, frozen=True):
    origin: str
    headers: dict[str, str] | None  # None where this host forwards nothing to it, and so has no key


class Census:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._asked: dict[str, asyncio.Future[Any]] = {}
        self._answered: dict[str, float] = {}

    async def hosts(self, config: Config) -> list[Sighting]:
        async def ask() -> list[Sighting]:
            return await asyncio.gather(*(self._sight(*each) for each in _peers(config).items()))

        resting = config.catalog.in_maintenance
        away = (Sighting(name=name, origin=origin, state="maintenance") for name, origin in resting.items())
        return [*await self._shared("hosts", ask), *away]

    async def usage(self, config: Config, since: str) -> dict[str, Report | None]:
        async def of(peer: Peer) -> Report | None:
            if not config.callers and "Authorization" in (peer.headers or {}):
                return None  # a gateway that asks for no key would show to anyone what that peer's key guards
            try:
                _, body = await self._client.get(f"{peer.origin}/usage?since={since}", peer.headers or {}, PATIENCE)
                return msgspec.json.decode(body, type=Report)
            except (*FAULTS, *UNREADABLE):
                return None

        async def ask() -> dict[str, Report | None]:
            peers = _peers(config)
            return dict(zip(peers, await asyncio.gather(*map(of, peers.values())), strict=True))

        return await self._shared("usage", ask)

    async def _shared(self, question: str, ask: Callable[[], Awaitable[T]]) -> T:
        asked = self._asked.get(question)
        if asked is None or (asked.done() and time.monotonic() - self._answered.get(question, 0) > FRESH):
            asked = self._asked[question] = asyncio.ensure_future(ask())
            asked.add_done_callback(lambda _: self._answered.update({question: time.monotonic()}))
        answer: T = await asyncio.shield(asked)
        return answer

    async def _sight(self, name: str, peer: Peer) -> Sighting:
        seen, get = partial(Sighting, name=name, origin=peer.origin), self._client.get
        try:
            code, body = await get(f"{peer.origin}/status", (peer.headers or {}) | {PROBE_HEADER: "true"}, PATIENCE)
            if code == 401 and peer.headers is None:
                _, body = await get(f"{peer.origin}/capabilities", {}, PATIENCE)
                roles = msgspec.json.decode(body, type=dict[str, Role])
                return seen(state="locked", roles={role: each.ready for role, each in roles.items() if each.loaded})
            if code == 401:
                return seen(state="wrong_key")
            if code >= 500:
                return seen(state="unreachable", cause=f"it answers {code}")
            status = msgspec.json.decode(body, type=Told)
        except FAULTS as fault:
            return seen(state="unreachable", cause=describe(fault))
        except UNREADABLE:
            return seen(state="wrong_origin")
        return seen(state="up", status=status) if status.host == name else seen(state="wrong_origin")


def _peers(config: Config) -> dict[str, Peer]:
    catalog = config.catalog  # one of version 1 names peers only in its routes
    origins = catalog.gateways | {peer.host: peer.origin for route in catalog.routes.values() for peer in route.peers}
    keyed = {replica.host: replica.headers for replica in config.table.replicas}
    return {name: Peer(origin, keyed.get(name)) for name, origin in origins.items()}
