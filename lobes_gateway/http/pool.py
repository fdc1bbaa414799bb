"""Connections to one lane or peer: opening them, keeping them for the next request, and closing them."""

import asyncio
import os
import socket
import ssl
from functools import cache

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from lobes_contract.access import is_loopback
from lobes_gateway.http.connection import Connection

KEEP_IDLE = 4  # vLLM drops idle connections after 5 s
KEEP_ADDRESSES = 10


class Unreachable(OSError):
    """No connection was made. Its text is the cause in plain words."""


class Pool:
    def __init__(self, origin: URL) -> None:
        self._origin, self.loop = origin, asyncio.get_running_loop()
        self._idle: dict[Connection, float] = {}  # to the time when it expires, oldest first
        self._sweeper: asyncio.TimerHandle | None = None
        self._addresses: list[AddrInfoType] = []
        self._addresses_expire = 0.0
        self._closed = False

    def take(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.transport.is_closing():
                return connection
        return None

    def keep(self, connection: Connection) -> None:
        if self._closed:
            connection.transport.close()
            return
        self._idle[connection] = self.loop.time() + KEEP_IDLE
        if self._sweeper is None:
            self._sweeper = self.loop.call_later(KEEP_IDLE, self._sweep)

    def close(self) -> None:
        """Close the idle connections now, and the others when their replies end."""
        self._closed = True
        while connection := self.take():
            connection.transport.abort()

    async def dial(self, seconds: float) -> Connection:
        secure, host = self._origin.scheme == "https", self._origin.raw_host
        try:
            async with asyncio.timeout(seconds):
                made = await start_connection(
                    await self._resolve(), happy_eyeballs_delay=0.25, socket_factory=socket_to
                )
                _, connection = await self.loop.create_connection(
                    lambda: Connection(self),
                    sock=made,
                    ssl=_tls() if secure else None,
                    server_hostname=host if secure else None,
                )
        except OSError as fault:
            fault.__traceback__ = None  # one of its frames holds it in turn, and the others hold the request
            raise Unreachable(why_unreachable(fault)) from None
        return connection

    async def _resolve(self) -> list[AddrInfoType]:
        if self.loop.time() >= self._addresses_expire:
            found = await self.loop.getaddrinfo(self._origin.raw_host, self._origin.port, type=socket.SOCK_STREAM)
            self._addresses, self._addresses_expire = list(found), self.loop.time() + KEEP_ADDRESSES
        return self._addresses

    def _sweep(self) -> None:
        self._sweeper = None
        for connection, expires in list(self._idle.items()):
            if expires > self.loop.time() + 0.1:
                self._sweeper = self.loop.call_at(expires, self._sweep)
                break
            del self._idle[connection]
            connection.transport.close()


def why_unreachable(fault: OSError) -> str:
    if isinstance(fault, socket.gaierror):
        return "its name does not resolve"
    if isinstance(fault, ssl.SSLError):
        return "its TLS handshake failed"
    if isinstance(fault, TimeoutError):
        return "it did not answer in time"
    return os.strerror(fault.errno).lower() if fault.errno else "no connection could be made"


def socket_to(address: AddrInfoType) -> socket.socket:
    family, kind, protocol, _, (host, *_) = address
    made = socket.socket(family, kind, protocol)
    if not is_loopback(str(host)):
        # A host that loses power closes nothing. Have the kernel notice in 30 s, long before `read_timeout`.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 15)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
    return made


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
