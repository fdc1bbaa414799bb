"""The HTTP/1.1 reply of a lane or peer, read as it arrives."""

import asyncio
from collections.abc import Awaitable, Callable

import httptools
from multidict import CIMultiDict

from gateway.inflate import ENCODINGS, Corrupt, Inflater
from gateway.upstream.connection import Connection

MAX_UNREAD = 64 * 1024  # beyond which the sender is held back
MAX_FRAMING = 512 * 1024  # of headers or trailers
MAX_SHORT_BODY = 2**20


class Dropped(OSError):
    """The connection ended before the reply did."""


class Garbled(OSError):
    """What came is not HTTP."""


class Reply:
    """Raises TimeoutError after `read_timeout` of silence. Whoever is given a reply must release it."""

    def __init__(self, connection: Connection, read_timeout: float) -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.content_length: int | None = None  # of the body as `read_some` gives it
        self.framed = True  # False if only the end of the connection marks the end of the body
        self.begun = False
        self.upload: asyncio.Task[None] | None = None  # which may still be sending the request
        # Offered each piece that arrives while the reader waits. If it takes the piece, the reader sleeps on.
        self.shortcut: Callable[[bytes], bool] | None = None

        self._connection, self._read_timeout = connection, read_timeout
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)
        self._inflater: Inflater | None = None
        self._chunks: list[bytes] = []
        self._unread = self._framing = 0
        self._ended = self._reusable = False
        self._fault: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.renew()
        connection.receiver = self

    def renew(self) -> None:
        """Count the silence from now."""
        self._deadline = self._connection.loop.time() + self._read_timeout

    async def head(self) -> "Reply":
        try:
            while not self.status:
                await self._news()
        except BaseException:
            self.release()
            raise
        return self

    def arrived(self) -> bytes | None:
        """The whole body, if it is short and came with the head, as most do."""
        if not self._ended or self._inflater or self._unread > MAX_UNREAD:
            return None
        body, self._chunks, self._unread = b"".join(self._chunks), [], 0
        return body

    def read_some(self, *, renew: bool = True) -> Awaitable[bytes]:
        """The next piece of the body, or an empty one at its end."""
        if renew:
            self.renew()
        return self._inflate(self._inflater) if self._inflater else self._receive()

    async def read(self) -> bytes:
        """A body that should be short, as an error's is. Of a long one, only the start."""
        body = bytearray()
        while len(body) < MAX_SHORT_BODY and (chunk := await self.read_some()):
            body += chunk
        return bytes(body)

    def release(self) -> None:
        """Keep the connection, or close it if the exchange is unfinished, which tells the lane to stop."""
        connection, transport = self._connection, self._connection.transport
        if connection.receiver is not self:
            return
        connection.receiver = self._parser = self.shortcut = None
        still_sending = (self.upload and self.upload.cancel()) or transport.get_write_buffer_size()
        if self._reusable and not (still_sending or self._fault or self._unread):
            connection.pool.keep(connection)
        else:
            transport.abort()  # closing would wait for a lane that has stopped reading
        self._fault = self.upload = None  # their frames lead back here, and hold the request

    def fail(self, fault: Exception) -> None:
        self._fault = self._fault or fault
        self._wake()

    async def _receive(self) -> bytes:
        while not self._chunks and not self._ended:
            await self._news()
        if self._unread > MAX_UNREAD and not self._fault:
            self._connection.transport.resume_reading()
        chunk = b"".join(self._chunks)
        self._chunks, self._unread = [], 0
        return chunk

    async def _inflate(self, inflater: Inflater) -> bytes:
        try:
            return await inflater.read(self._receive)
        except Corrupt:
            raise Garbled from None

    def _news(self) -> Awaitable[None]:
        if self._fault:
            raise self._fault
        self._connection.check_by(self._deadline)
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # What the connection calls.

    def received(self, data: bytes) -> None:
        assert self._parser
        self.begun = True
        self._framing += len(data)
        try:
            self._parser.feed_data(data)
            valid = self._framing <= MAX_FRAMING
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            valid = False
        if not valid:
            self.fail(Garbled())
            self._connection.transport.abort()
        elif self._unread > MAX_UNREAD:
            self._connection.transport.pause_reading()
        elif self.shortcut and self._chunks and not (self._ended or self._inflater):
            waiter = self._waiter
            if waiter and not waiter.done() and self.shortcut(b"".join(self._chunks)):
                self._chunks, self._unread = [], 0
                self.renew()
                return
        self._wake()

    def closed(self, cleanly: bool) -> None:
        if cleanly and not self.framed and not self._fault:
            self._ended = True
        self.fail(Dropped())

    def check_deadline(self) -> None:
        if self._waiter is None or self._waiter.done():
            return  # it is the caller who is slow
        if self._connection.loop.time() >= self._deadline:
            self.fail(TimeoutError())
        else:
            self._connection.check_by(self._deadline)

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self._ended:
            raise Garbled

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.add(name.decode("latin-1"), value.decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        assert self._parser
        headers, status = self.headers, self._parser.get_status_code()
        if status < 200:
            headers.clear()
            return
        length, encoding = headers.get("Content-Length"), headers.get("Content-Encoding", "identity").lower()
        if encoding in ENCODINGS:
            self._inflater = Inflater(encoding)
        elif encoding != "identity":
            raise Garbled
        elif length is not None:
            self.content_length = int(length)
        self.status, self.framed = status, length is not None or "Transfer-Encoding" in headers

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self._unread += len(chunk)
        self._framing = 0

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self._ended, self._reusable = True, self._parser.should_keep_alive()
