"""All dialling of lanes and peers."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from gateway.catalog import Settings
from gateway.errors import ApiError
from gateway.table import is_loopback

FAULTS = (aiohttp.ClientError, OSError, aiohttp.http.HttpProcessingError)
STALE = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
BUFFER = 64 * 1024
Pieces = tuple[bytes | memoryview, ...]


class Rejected(Exception):
    """An ordinary reply to a WebSocket handshake."""

    def __init__(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        self.reply, self.body = reply, body


class Scattered(aiohttp.Payload):
    """A large body, written without a copy."""

    _autoclose = True

    def __init__(self, pieces: Pieces, patience: float) -> None:
        super().__init__(pieces)
        self._size, self._patience = sum(map(len, pieces)), patience

    async def write(self, writer: AbstractStreamWriter) -> None:
        # aiohttp's clock starts once the body is sent, which it never is if the lane has stopped reading.
        async with asyncio.timeout(self._patience):
            for piece in self._value:
                await writer.write(piece)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)


class Client:
    def __init__(self) -> None:
        # vLLM drops idle connections after 5 s.
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_socket))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=_socket))
        self._sockets = _session(aiohttp.TCPConnector(limit=0, socket_factory=_socket), middlewares=[_upgraded])

    async def close(self) -> None:
        for session in (self._pooled, self._fresh, self._sockets):
            await session.close()

    async def get(self, url: str, headers: Mapping[str, str], seconds: float) -> tuple[int, bytes]:
        async with asyncio.timeout(seconds), self._pooled.get(url, headers=headers, allow_redirects=False) as reply:
            return reply.status, await reply.read()

    async def post(
        self, url: str, headers: Mapping[str, str], pieces: Pieces, limits: Settings
    ) -> aiohttp.ClientResponse:
        body = pieces[0] if len(pieces) == 1 and len(pieces[0]) <= BUFFER else Scattered(pieces, limits.read_timeout)
        timeout = _timeout(limits.connect_timeout, limits.read_timeout)
        try:
            return await self._pooled.post(
                _url(url), headers=headers, data=body, timeout=timeout, allow_redirects=False
            )
        except aiohttp.ClientConnectorError:
            raise
        except STALE:
            return await self._fresh.post(_url(url), headers=headers, data=body, timeout=timeout, allow_redirects=False)

    async def upload(
        self, url: str, headers: Mapping[str, str], chunks: AsyncIterator[bytes], limits: Settings
    ) -> aiohttp.ClientResponse:
        """Send a body as it arrives. It may not be at hand for a second try, so it gets a new connection."""
        timeout, loop = _timeout(limits.connect_timeout, limits.read_timeout), asyncio.get_running_loop()
        waiting = True

        async def paced() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                if waiting and not silence.expired():
                    silence.reschedule(loop.time() + limits.read_timeout)
                yield chunk

        try:
            async with asyncio.timeout(None) as silence:
                return await self._fresh.post(
                    _url(url), headers=headers, data=paced(), timeout=timeout, allow_redirects=False
                )
        except aiohttp.ClientConnectionError as fault:
            if isinstance(fault.__cause__, ApiError):
                raise fault.__cause__ from None
            raise
        finally:
            waiting = False

    async def websocket(
        self, url: str, headers: Mapping[str, str], max_message: int, limits: Settings
    ) -> aiohttp.ClientWebSocketResponse:
        try:
            async with asyncio.timeout(2 * limits.connect_timeout):
                return await self._sockets.ws_connect(_url(url), headers=headers, max_msg_size=max_message)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None


def is_silence(fault: BaseException) -> bool:
    """Whether the other side took the request and then said nothing for `read_timeout`."""
    return isinstance(fault, TimeoutError) and not isinstance(fault, aiohttp.ConnectionTimeoutError) and not fault.errno


def describe(fault: BaseException) -> str:
    """The cause in plain words. aiohttp's own would give away the lane's address."""
    if isinstance(fault, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    if isinstance(fault, aiohttp.ClientSSLError):
        return "its TLS handshake failed"
    if isinstance(fault, aiohttp.ClientConnectorError):
        return os.strerror(fault.errno).lower() if fault.errno else "no connection could be made"
    if isinstance(fault, TimeoutError):
        return "it did not answer in time"
    if isinstance(fault, aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"
    return "it dropped the connection"


def _session(connector: aiohttp.TCPConnector, **options: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=BUFFER,
        **options,
    )


def _socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, (host, *_) = address
    made = socket.socket(family, kind, protocol)
    if not is_loopback(str(host)):
        # A host that loses power closes nothing. Have the kernel notice in 30 s, long before `read_timeout`.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
    return made


async def _upgraded(
    request: aiohttp.ClientRequest, send: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]]
) -> aiohttp.ClientResponse:
    """Left alone, aiohttp would follow a redirect, and drop the body of a refusal."""
    reply = await send(request)
    if reply.status != 101:
        raise Rejected(reply, await reply.read())
    return reply


@lru_cache(maxsize=4)
def _timeout(connect: float, read: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=read)


@lru_cache(maxsize=1024)
def _url(url: str) -> URL:
    return URL(url)
