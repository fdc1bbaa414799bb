"""The HTTP/1.1 reply of a lane or peer, read as it arrives."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import Struct, field
from multidict import CIMultiDict

from lobes_gateway.http.inflate import Corrupt, Inflater

if TYPE_CHECKING:
    from lobes_gateway.http.connection import Connection

MAX_UNREAD = 64 * 1024  # beyond which the sender is held back
MAX_SHORT_BODY = 2**20

Taker = Callable[[bytes], bool]  # is offered a piece of a body, and says whether it has taken it


class Dropped(OSError):
    """The connection ended before the reply did."""


class Stale(Dropped):
    """A kept connection ended at once and without a byte. The other side was probably closing it as idle."""


class Unfinished(Dropped):
    """The body ended as HTTP allows, but in the middle of its JSON or before its last event."""


class Garbled(OSError):
    """The reply is not valid HTTP."""


class Reply(Struct, eq=False):
    """A reply, which its reader must close. Reading raises TimeoutError after `read_timeout` of silence."""

    _connection: "Connection"
    _read_timeout: float
    _deadline: float
    _stale_until: float  # an end without a byte counts as Stale until then

    # What the connection has parsed.
    status: int = 0
    headers: CIMultiDict[str] = field(default_factory=CIMultiDict)  # only those that may be passed on
    content_length: int | None = None  # of the body as `read_some` gives it
    framed: bool = True  # False if only the end of the connection marks the end of the body
    inflater: Inflater | None = None
    ended: bool = False
    reusable: bool = False

    upload: asyncio.Task[None] | None = None  # which may still be sending the request
    _unread: bytes = b""
    _taker: Taker | None = None  # of the reader's latest wait
    _fault: Exception | None = None
    _waiter: asyncio.Future[None] | None = None

    def renew(self) -> None:
        """Restart the read timeout."""
        self._deadline = self._connection.loop.time() + self._read_timeout

    async def head(self) -> "Reply":
        try:
            while not self.status:
                await self._wait()
        except BaseException:
            self.close()
            raise
        return self

    def arrived(self) -> bytes | None:
        """Return the whole body if it states its length, is short and came with the head, as most do."""
        body = self._unread
        if not self.ended or self.content_length is None or len(body) > MAX_UNREAD:
            return None
        self._unread = b""
        return body

    def read_some(self, *, renew: bool = True, taker: Taker | None = None) -> Awaitable[bytes]:
        """Return the next piece of the body, or an empty one at its end.

        A piece that arrives during the wait is first offered to the `taker`. If that takes it, the wait goes on.
        """
        if renew:
            self.renew()
        return self._inflate(self.inflater) if self.inflater else self._receive(taker)

    async def read(self) -> bytes:
        """Return a short body, such as an error's. A long one is cut at about MAX_SHORT_BODY."""
        body = bytearray()
        while len(body) < MAX_SHORT_BODY and (chunk := await self.read_some()):
            body += chunk
        return bytes(body)

    def close(self) -> None:
        """Keep the connection, or close it if the exchange is unfinished, which tells the lane to stop."""
        connection = self._connection
        if connection.reply is not self:
            return
        connection.reply = self._taker = None
        still_sending = (self.upload and self.upload.cancel()) or connection.transport.get_write_buffer_size()
        if self.reusable and not (still_sending or self._fault or self._unread):
            connection.pool.keep(connection)
        else:
            connection.transport.abort()  # closing would wait for a lane that has stopped reading
            self._fault = self.upload = None  # their frames lead back here, and hold the request

    def fail(self, fault: Exception) -> None:
        self._fault = self._fault or fault
        self.wake()

    async def _receive(self, taker: Taker | None = None) -> bytes:
        while not self._unread and not self.ended:
            self._taker = taker
            await self._wait()
        piece, self._unread = self._unread, b""
        if len(piece) > MAX_UNREAD and not self._fault:
            self._connection.transport.resume_reading()
        return piece

    async def _inflate(self, inflater: Inflater) -> bytes:
        try:
            return await inflater.read(self._receive)
        except Corrupt:
            raise Garbled from None

    def _wait(self) -> Awaitable[None]:
        if self._fault:
            raise self._fault
        self._connection.check_by(self._deadline)
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    # What the connection calls.

    def received(self, piece: bytes) -> None:
        taker, waiter = self._taker, self._waiter
        if taker and waiter and not waiter.done() and not self.ended and taker(piece):
            self.renew()
            return
        self._unread += piece
        if len(self._unread) > MAX_UNREAD and not self._connection.transport.is_closing():
            self._connection.transport.pause_reading()
        self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def closed(self, *, cleanly: bool, begun: bool) -> None:
        if cleanly and not self.framed and not self._fault:
            self.ended = True
        self.fail(Stale() if not begun and self._connection.loop.time() < self._stale_until else Dropped())

    def check_deadline(self) -> None:
        if self._waiter is None or self._waiter.done():
            return  # it is the caller who is slow
        if self._connection.loop.time() >= self._deadline:
            self.fail(TimeoutError())
        else:
            self._connection.check_by(self._deadline)
