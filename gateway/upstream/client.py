"""All dialling of lanes and peers.

Inference goes through a small client of our own, since aiohttp's would add half again to the cost of a request.
Probes and WebSockets use aiohttp's.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import lru_cache

import aiohttp
from yarl import URL

from contract.catalog import GatewaySettings
from gateway.upstream.connection import Connection, Pool, Unreachable, socket_to, why_unreachable
from gateway.upstream.reply import MAX_SHORT_BODY, Dropped, Garbled, Reply

FAULTS = (aiohttp.ClientError, OSError)
CROSSING = 0.5  # seconds within which a close may have crossed our request on the wire
Pieces = tuple[bytes | memoryview, ...]


class Rejected(Exception):
    """An ordinary reply to a WebSocket handshake."""

    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


class Client:
    def __init__(self) -> None:
        self._pools: dict[str, Pool] = {}  # by origin
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, socket_factory=socket_to),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        self._sockets = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=socket_to),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            middlewares=[_upgraded],
        )

    async def close(self) -> None:
        self.keep_only(())
        await self._session.close()
        await self._sockets.close()

    def keep_only(self, urls: Iterable[str]) -> None:
        """The agent stops an instance that it has replaced once no connection to it is left."""
        for origin in self._pools.keys() - {str(URL(url).origin()) for url in urls}:
            self._pools.pop(origin).close()

    async def get(self, url: str, headers: Mapping[str, str], seconds: float) -> tuple[int, bytes]:
        async with asyncio.timeout(seconds), self._session.get(url, headers=headers, allow_redirects=False) as reply:
            return reply.status, await reply.read()

    async def post(
        self, url: str, headers: Mapping[str, str], pieces: Pieces, limits: GatewaySettings, method: str = "POST"
    ) -> Reply:
        """Send a request, and again only if it met a connection that the other side was closing as idle.

        The signs of that: the connection was a kept one, it ended at once without a byte, and the server still takes
        new ones. An engine that the request has crashed takes longer than that to come back.
        """
        pool, head = self._address(method, url, headers, sum(map(len, pieces)))
        kept = pool.take()
        connection = kept or await pool.dial(limits.connect_timeout)
        reply, sent = _send(connection, (head, *pieces), limits), time.monotonic()
        try:
            return await reply.head()
        except Dropped:
            if not kept or reply.begun or time.monotonic() - sent > CROSSING:
                raise
        try:
            connection = await pool.dial(limits.connect_timeout)
        except Unreachable:
            raise Dropped from None
        return await _send(connection, (head, *pieces), limits).head()

    async def upload(
        self,
        url: str,
        headers: Mapping[str, str],
        chunks: AsyncIterator[bytes],
        limits: GatewaySettings,
        length: int | None = None,
    ) -> Reply:
        """Send a body as it arrives. It may not be at hand for a second try, so it gets a new connection."""
        pool, head = self._address("POST", url, headers, length)
        connection = await pool.dial(limits.connect_timeout)
        reply = _send(connection, (head,), limits)
        reply.upload = asyncio.create_task(_upload(connection, reply, chunks, chunked=length is None))
        return await reply.head()

    async def websocket(
        self, url: str, headers: Mapping[str, str], max_message: int, limits: GatewaySettings
    ) -> aiohttp.ClientWebSocketResponse:
        # aiohttp pings after `heartbeat` seconds of silence, and waits half as long again.
        heartbeat = limits.read_timeout * 2 / 3
        try:
            async with asyncio.timeout(2 * limits.connect_timeout):
                return await self._sockets.ws_connect(
                    URL(url), headers=headers, max_msg_size=max_message, heartbeat=heartbeat
                )
        except TimeoutError as fault:
            raise Unreachable(why_unreachable(fault)) from None

    def _address(self, method: str, url: str, headers: Mapping[str, str], length: int | None) -> tuple[Pool, bytes]:
        origin, opening = _opening(method, url)
        if origin not in self._pools:
            self._pools[origin] = Pool(URL(origin))
        # Every value has been checked to be printable, so none can start another line.
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        return self._pools[origin], f"{opening}{lines}{framing}\r\n\r\n".encode()


def was_sent(fault: BaseException) -> bool:
    """Whether the request may have reached the other side."""
    return not isinstance(fault, Unreachable | aiohttp.ClientConnectorError)


def is_silence(fault: BaseException) -> bool:
    """Whether the other side took the request and then said nothing for `read_timeout`."""
    return isinstance(fault, TimeoutError) and not fault.errno


def describe(fault: BaseException) -> str:
    """The cause in plain words. A library's own would give away the lane's address."""
    if isinstance(fault, Unreachable):
        return str(fault)
    if isinstance(fault, aiohttp.ClientConnectorError):
        return why_unreachable(fault.os_error)
    if isinstance(fault, TimeoutError):
        return "it did not answer in time"
    if isinstance(fault, Garbled | aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"
    return "it dropped the connection"


def _send(connection: Connection, pieces: Pieces, limits: GatewaySettings) -> Reply:
    if connection.transport.is_closing():
        raise Dropped
    connection.transport.writelines(pieces)
    return Reply(connection, limits.read_timeout)


async def _upload(connection: Connection, reply: Reply, chunks: AsyncIterator[bytes], *, chunked: bool) -> None:
    transport = connection.transport
    try:
        async for chunk in chunks:
            if transport.is_closing():
                return
            transport.writelines((b"%x\r\n" % len(chunk), chunk, b"\r\n") if chunked else (chunk,))
            await connection.writable.wait()
            reply.renew()
        if chunked and not transport.is_closing():
            transport.write(b"0\r\n\r\n")
    except Exception as fault:
        reply.fail(fault)


async def _upgraded(
    request: aiohttp.ClientRequest, send: Callable[[aiohttp.ClientRequest], Awaitable[aiohttp.ClientResponse]]
) -> aiohttp.ClientResponse:
    """Left alone, aiohttp would follow a redirect, and drop the body of a refusal."""
    reply = await send(request)
    if reply.status == 101:
        return reply
    async with reply:
        body = bytearray()
        while len(body) < MAX_SHORT_BODY and (chunk := await reply.content.readany()):
            body += chunk
    raise Rejected(reply.status, reply.headers, bytes(body))


@lru_cache(maxsize=1024)
def _opening(method: str, url: str) -> tuple[str, str]:
    """The origin of a URL, and the first two lines of a request for it."""
    parsed = URL(url)
    return str(parsed.origin()), f"{method} {parsed.raw_path_qs} HTTP/1.1\r\nHost: {parsed.host_port_subcomponent}\r\n"
