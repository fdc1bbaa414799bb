"""The callers' connections: tracking them, closing idle ones, and cutting off a caller that stops reading."""

import asyncio
import resource
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

from aiohttp import web

from lobes_gateway.http.request import HttpProtocol, Request
from lobes_gateway.telemetry import log

MAX_READ = 512 * 1024  # bytes, as many as aiohttp holds of a body. What comes in one read need not be joined.
PROGRESS_CHECKS = 10  # within one write timeout


class CallerConnections:
    def __init__(
        self, handler: Callable[[Request], Awaitable[web.StreamResponse]], write_timeout: Callable[[], float]
    ) -> None:
        # aiohttp's types do not allow for a factory whose requests are of a subclass.
        self.server = web.Server(cast(Any, handler), request_factory=cast(Any, Request), handler_cancellation=True)
        self.write_timeout = write_timeout
        self.read_buffer = memoryview(bytearray(MAX_READ))  # one for all, since each read is copied out at once
        self.open: set[CallerConnection] = set()
        self.idle: dict[CallerConnection, None] = {}  # the longest idle first
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._descriptors = limit - max(limit // 8, 32)  # the rest is for probes, config files and a handover

    def accept(self) -> "CallerConnection":
        return CallerConnection(self)

    def make_room(self) -> None:
        """Close idle connections while descriptors are short. A busy connection needs a second one, for its lane."""
        while 2 * len(self.open) - len(self.idle) > self._descriptors and self.idle:
            oldest = next(iter(self.idle))
            self.forget(oldest)
            oldest.wire.abort()

    def forget(self, connection: "CallerConnection") -> None:
        self.open.discard(connection)
        self.idle.pop(connection, None)

    def close_idle(self) -> None:
        for connection in self.idle:
            connection.wire.close()  # which still sends what is buffered

    def abort(self) -> None:
        for connection in list(self.open):
            connection.wire.abort()


class CallerConnection(asyncio.BufferedProtocol):
    """Reads a caller's socket for aiohttp, in larger pieces than its own protocol could, and watches the writing."""

    wire: asyncio.Transport  # unlike aiohttp's `transport`, it stays set while the connection closes

    def __init__(self, connections: CallerConnections) -> None:
        self._connections, self.loop = connections, asyncio.get_running_loop()
        self.remote: str | None = None
        self.admit: Callable[[int], bool] | None = None  # is told the size of what arrives, and may refuse it
        self._write_timer: asyncio.TimerHandle | None = None
        self._http = HttpProtocol(connections.server, self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.wire = cast(asyncio.Transport, transport)
        self.remote, *_ = transport.get_extra_info("peername") or [None]
        self._connections.make_room()
        self._connections.open.add(self)
        self._connections.idle[self] = None
        self._http.connection_made(transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._connections.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self.admit is None or self.admit(nbytes):
            self._http.data_received(self._connections.read_buffer[:nbytes].tobytes())

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.forget(self)
        self._stop_write_timer()
        self._http.connection_lost(exc)
        self.admit = None
        del self._http  # which holds this connection in turn

    def pause_writing(self) -> None:
        self._http.pause_writing()
        self._check_progress(0, 0)

    def resume_writing(self) -> None:
        self._stop_write_timer()
        self._http.resume_writing()

    def _check_progress(self, unsent_before: int, progress_at: float) -> None:
        """Cut off a caller that reads nothing for the write timeout. It would keep its lane busy for ever."""
        unsent, now, timeout = self.wire.get_write_buffer_size(), time.monotonic(), self._connections.write_timeout()
        if unsent != unsent_before or not progress_at:
            progress_at = now
        if now - progress_at < timeout:
            self._write_timer = self.loop.call_later(
                timeout / PROGRESS_CHECKS, self._check_progress, unsent, progress_at
            )
        else:
            log(f"Cut off {self.remote}, which has read nothing for {timeout:g} s.")
            self.wire.abort()

    def _stop_write_timer(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()
            self._write_timer = None
