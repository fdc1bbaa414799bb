"""The callers' connections. aiohttp speaks HTTP on each; which are open, and which must give way, is known here."""

import asyncio
import logging
import resource
from collections.abc import Awaitable, Callable
from typing import cast

import msgspec
from aiohttp import StreamReader, web

from gateway.errors import bad_request
from gateway.telemetry import log, request_id

MAX_HEADER = 32 * 1024  # a browser sends the cookies of every service that shares this host's name
Handler = Callable[["Connection", web.BaseRequest], Awaitable[web.StreamResponse]]


class Connections:
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.idle: dict[Connection, None] = {}  # the longest idle first
        self.busy: set[Connection] = set()
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The rest is for probes, config files and a handover.
        self._descriptors = limit - max(limit // 8, 32)

    def __len__(self) -> int:
        return len(self.idle) + len(self.busy)

    def accept(self) -> "Connection":
        return Connection(self)

    def make_room(self) -> None:
        """A busy connection needs a second descriptor, for its lane."""
        while self.idle and len(self.idle) + 2 * len(self.busy) > self._descriptors:
            oldest = next(iter(self.idle))
            del self.idle[oldest]
            oldest.transport.abort()

    def close_idle(self) -> None:
        for connection in self.idle:
            connection.transport.close()  # which still sends what is buffered

    def abort(self) -> None:
        for connection in (*self.idle, *self.busy):
            connection.transport.abort()


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._last_body: StreamReader | None = None
        self.admit: Callable[[int], bool] | None = None  # told the size of what arrives, which it may refuse
        server = web.Server(
            self._serve,
            handler_cancellation=True,
            auto_decompress=False,
            max_field_size=MAX_HEADER,
            access_log=None,
            logger=Complaints(self),
        )
        self._http: asyncio.Protocol = server()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self._connections.make_room()
        self._connections.idle[self] = None

    def data_received(self, data: bytes) -> None:
        if self.admit is None or self.admit(len(data)):
            self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.idle.pop(self, None)
        self._connections.busy.discard(self)
        self._http.connection_lost(exc)
        self._last_body = None  # only a collection frees a connection, and a refused body may lie unread

    def refuse(self, fault: BaseException) -> None:
        """Answer broken HTTP in the API's error shape, ahead of aiohttp's plain text."""
        # A body with broken chunks has had its 400, but aiohttp meets it again as it skips the rest.
        if self.transport.is_closing() or (self._last_body and self._last_body.exception() is fault):
            return
        error = bad_request(f"The request is not valid HTTP, or has a header over {MAX_HEADER // 1024} KB.")
        body, identity = msgspec.json.encode({"error": error.fields}), request_id()
        head = (
            "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nX-Request-Id: {identity}\r\n\r\n"
        )
        log(f"Refused broken HTTP ({type(fault).__name__}). id={identity}")
        self.transport.write(head.encode() + body)
        self.transport.close()

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        connections, self._last_body = self._connections, request.content
        connections.idle.pop(self, None)
        connections.busy.add(self)
        connections.make_room()
        try:
            return await connections.handler(self, request)
        finally:
            connections.busy.discard(self)
            if request.transport is not None:
                connections.idle[self] = None


class Complaints(logging.LoggerAdapter[logging.Logger]):
    """aiohttp tells of broken HTTP only through its logger, and quotes bytes that may hold a key."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(logging.root)
        self._connection = connection

    def log(self, *_: object, exc_info: object = None, **__: object) -> None:
        if isinstance(exc_info, BaseException):
            self._connection.refuse(exc_info)
