"""All dialling of lanes and peers.

Inference goes through a small client of our own, since aiohttp's would add half again to the cost of a request.
Probes and WebSockets use aiohttp's.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import closing
from functools import lru_cache

import aiohttp
from yarl import URL

from lobes_contract.catalog import GatewaySettings
from lobes_gateway.http.connection import Connection, Pieces
from lobes_gateway.http.headers import Headers
from lobes_gateway.http.pool import Pool, Unreachable, socket_to, why_unreachable
from lobes_gateway.http.reply import MAX_SHORT_BODY, Garbled, Reply, Unfinished

FAULTS = (aiohttp.ClientError, OSError)
CROSSING = 0.5  # seconds within which a close may have crossed our request on the wire
CLOSE = ("Connection", "close")
OWN_CONNECTION = dict([CLOSE])  # the request gets a new connection, which is not kept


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
            middlewares=[_upgraded],
        )

    async def close(self) -> None:
        self.keep_only(())
        await self._session.close()

    def keep_only(self, urls: Iterable[str]) -> None:
        """Close the pools of all other origins. The agent stops a replaced instance once it has no connection."""
        for origin in self._pools.keys() - {str(URL(url).origin()) for url in urls}:
            self._pools.pop(origin).close()

    async def get(self, url: str, headers: Mapping[str, str] | Headers, seconds: float) -> tuple[int, bytes]:
        async with asyncio.timeout(seconds), self._session.get(url, headers=headers, allow_redirects=False) as reply:
            return reply.status, await reply.read()

    def post(
        self, url: str, headers: Headers, pieces: Pieces, limits: GatewaySettings, method: str = "POST"
    ) -> Awaitable[Reply]:
        """Send a request once, and return its reply when the head has come. Await it at once: it may be on its way.

        Raises Stale if a kept connection seems to have been closed as idle. A server that reads a request and hangs up
        looks the same, so the caller decides whether to resend. That never happens with OWN_CONNECTION in the headers.
        """
        pool, head = self._prepare(method, url, headers, sum(map(len, pieces)))
        kept = None if CLOSE in headers else pool.take()
        if kept is None:
            return _send_on_new(pool, (head, *pieces), limits)
        return kept.send((head, *pieces), limits.read_timeout, stale_within=CROSSING).head()

    async def fetch(
        self, url: str, headers: dict[str, str], body: bytes, limits: GatewaySettings, method: str = "POST"
    ) -> tuple[int, bytes]:
        """Send a request on a connection of its own, and return the status and body of its short reply."""
        sent = list((headers | OWN_CONNECTION).items())
        with closing(await self.post(url, sent, (body,), limits, method)) as reply:
            return reply.status, await reply.read()

    async def upload(
        self,
        url: str,
        headers: Headers,
        chunks: AsyncIterator[bytes],
        limits: GatewaySettings,
        length: int | None = None,
    ) -> Reply:
        """Send a body as it arrives. It cannot always be sent twice, so it gets a new connection."""
        pool, head = self._prepare("POST", url, headers, length)
        connection = await pool.dial(limits.connect_timeout)
        reply = connection.send((head,), limits.read_timeout)
        reply.upload = asyncio.create_task(_upload(connection, reply, chunks, chunked=length is None))
        return await reply.head()

    async def websocket(
        self, url: str, headers: Headers, max_message: int, limits: GatewaySettings
    ) -> aiohttp.ClientWebSocketResponse:
        # aiohttp pings after `heartbeat` seconds of silence, and waits half as long again.
        heartbeat = limits.read_timeout * 2 / 3
        try:
            async with asyncio.timeout(2 * limits.connect_timeout):
                return await self._session.ws_connect(
                    url, headers=headers, max_msg_size=max_message, heartbeat=heartbeat
                )
        except TimeoutError as fault:
            raise Unreachable(why_unreachable(fault)) from None

    def _prepare(self, method: str, url: str, headers: Headers, length: int | None) -> tuple[Pool, bytes]:
        origin, opening = _request_start(method, url)
        if origin not in self._pools:
            self._pools[origin] = Pool(URL(origin))
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        # Every value has been checked to be printable, so none can start another line.
        lines = "\r\n".join([opening, *map(": ".join, headers), framing, "\r\n"])
        return self._pools[origin], lines.encode()


def was_sent(fault: BaseException) -> bool:
    """Return whether the request may have reached the other side."""
    return not isinstance(fault, Unreachable | aiohttp.ClientConnectorError)


def is_silence(fault: BaseException) -> bool:
    """Return whether the other side took the request and then said nothing for `read_timeout`."""
    return isinstance(fault, TimeoutError) and not fault.errno


def describe(fault: BaseException) -> str:
    """Return the cause in plain words. A library's own message would reveal the lane's address."""
    if isinstance(fault, Unreachable):
        return str(fault)
    if isinstance(fault, aiohttp.ClientConnectorError):
        return why_unreachable(fault.os_error)
    if isinstance(fault, TimeoutError):
        return "it did not answer in time"
    if isinstance(fault, Garbled | aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"
    if isinstance(fault, Unfinished):
        return "its reply broke off"
    return "it dropped the connection"


async def _send_on_new(pool: Pool, pieces: Pieces, limits: GatewaySettings) -> Reply:
    connection = await pool.dial(limits.connect_timeout)
    return await connection.send(pieces, limits.read_timeout).head()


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
    """Raise Rejected for a WebSocket handshake that fails. aiohttp would follow a redirect, and drop the body."""
    reply = await send(request)
    if reply.status == 101 or "Upgrade" not in request.headers:
        return reply
    async with reply:
        body = bytearray()
        while len(body) < MAX_SHORT_BODY and (chunk := await reply.content.readany()):
            body += chunk
    raise Rejected(reply.status, reply.headers, bytes(body))


@lru_cache(maxsize=1024)
def _request_start(method: str, url: str) -> tuple[str, str]:
    """Return the origin of a URL, and the first two lines of a request for it."""
    parsed = URL(url)
    return str(parsed.origin()), f"{method} {parsed.raw_path_qs} HTTP/1.1\r\nHost: {parsed.host_port_subcomponent}"
