"""All dialling of lanes and peers."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from yarl import URL

from contract.catalog import GatewaySettings
from gateway.config.table import is_loopback
from gateway.errors import ApiError

FAULTS = (aiohttp.ClientError, OSError, aiohttp.http.HttpProcessingError)
STALE = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
BUFFER = 64 * 1024
Pieces = tuple[bytes | memoryview, ...]


class Rejected(Exception):
    """An ordinary reply to a WebSocket handshake."""

    def __init__(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        self.reply, self.body = reply, body


class Posted:
    """What the relay needs of a ClientResponse."""

    def __init__(self, connection: Connection, message: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection, self.status, self.headers, self.content = connection, message.code, message.headers, content
        length = message.headers.get("Content-Length")
        self.content_length = None if length is None else int(length)

    async def read(self) -> bytes:
        return self.content.read_nowait() if self.content.is_eof() else await self.content.read()

    def release(self) -> None:
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():
            transport.abort()  # it answered without reading all of the request
        self._connection.release()


Reply = aiohttp.ClientResponse | Posted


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

    async def post(self, url: str, headers: Mapping[str, str], pieces: Pieces, limits: GatewaySettings) -> Posted:
        try:
            return await _post(self._pooled, url, headers, pieces, limits)
        except aiohttp.ClientConnectorError:
            raise
        except STALE:
            return await _post(self._fresh, url, headers, pieces, limits)

    async def upload(
        self, url: str, headers: Mapping[str, str], chunks: AsyncIterator[bytes], limits: GatewaySettings
    ) -> Reply:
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
                    URL(url), headers=headers, data=paced(), timeout=timeout, allow_redirects=False
                )
        except aiohttp.ClientConnectionError as fault:
            if isinstance(fault.__cause__, ApiError):
                raise fault.__cause__ from None
            raise
        finally:
            waiting = False

    async def websocket(
        self, url: str, headers: Mapping[str, str], max_message: int, limits: GatewaySettings
    ) -> aiohttp.ClientWebSocketResponse:
        try:
            async with asyncio.timeout(2 * limits.connect_timeout):
                return await self._sockets.ws_connect(URL(url), headers=headers, max_msg_size=max_message)
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None


async def _post(
    session: aiohttp.ClientSession, url: str, headers: Mapping[str, str], pieces: Pieces, limits: GatewaySettings
) -> Posted:
    """Every inference request passes here, so it uses only the session's pool and parser, and writes once, uncopied.

    `session.post` would add half again to the cost of a request, for redirects, cookies and forms.
    """
    request, opening = _opening(url)
    assert session.connector
    try:
        connection = await session.connector.connect(request, [], _timeout(limits.connect_timeout, None))
    except TimeoutError:
        raise aiohttp.ConnectionTimeoutError from None
    protocol, transport = connection.protocol, connection.transport
    try:
        if protocol is None or transport is None or transport.is_closing():
            raise aiohttp.ServerDisconnectedError
        protocol.set_response_params(read_until_eof=True, read_timeout=limits.read_timeout, read_bufsize=BUFFER)
        # Every value has been checked to be printable, so none can start another line.
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        transport.writelines([f"{opening}{lines}Content-Length: {sum(map(len, pieces))}\r\n\r\n".encode(), *pieces])
        protocol.start_timeout()
        message, content = await protocol.read()
        while message.code < 200:
            message, content = await protocol.read()
        return Posted(connection, message, content)
    except BaseException:
        if transport:
            transport.abort()  # closing would wait for a lane that has stopped reading
        connection.close()
        raise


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
def _timeout(connect: float, read: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect, sock_read=read)


@lru_cache(maxsize=1024)
def _opening(url: str) -> tuple[aiohttp.ClientRequest, str]:
    request = aiohttp.ClientRequest("POST", URL(url), loop=asyncio.get_running_loop())
    return request, f"POST {request.url.raw_path_qs} HTTP/1.1\r\nHost: {request.headers['Host']}\r\n"
