"""One connection to a lane or peer: sending a request on it, and parsing what comes back."""

import asyncio
import math
from typing import TYPE_CHECKING, cast

import httptools

from lobes_gateway.http.headers import RETURNED, named_by
from lobes_gateway.http.inflate import ENCODINGS, Inflater
from lobes_gateway.http.reply import Dropped, Garbled, Reply

if TYPE_CHECKING:
    from lobes_gateway.http.pool import Pool

MAX_FRAMING = 512 * 1024  # bytes of headers or trailers
Pieces = tuple[bytes | memoryview, ...]


class Connection(asyncio.Protocol):
    """Carries one request at a time, and hands what arrives to that request's reply."""

    transport: asyncio.Transport

    def __init__(self, pool: "Pool") -> None:
        self.pool, self.loop = pool, pool.loop
        self.reply: Reply | None = None
        self.writable = asyncio.Event()
        self.writable.set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._framing = 0  # bytes that have come since the last piece of a body, or since the request
        self._withheld: dict[bytes, bytes] = {}  # headers that the caller does not get, by lower-case name
        self._body: list[bytes] = []  # what the parser has found in the data that has just arrived
        self.on_body = self._body.append  # which the parser calls without entering Python
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)

    def send(self, pieces: Pieces, read_timeout: float, stale_within: float = 0) -> Reply:
        """Start a request. Its reply raises Stale if the connection ends without a byte within that many seconds."""
        if self.transport.is_closing():
            raise Dropped
        self.transport.writelines(pieces)
        now, self._framing = self.loop.time(), 0
        self.reply = Reply(self, read_timeout, now + read_timeout, now + stale_within)
        return self.reply

    def check_by(self, deadline: float) -> None:
        """Have the reply's deadline checked by that time. Deadlines mostly move later, so the timer is seldom reset."""
        if deadline < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer, self._timer_at = self.loop.call_at(deadline, self._on_timer), deadline

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self.reply:
            self.reply.check_deadline()

    # What the transport calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        reply = self.reply
        if reply is None:
            self.transport.abort()  # as when a server says 408 to an idle connection
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._give_up(reply)
        if self._body:
            piece, self._framing = b"".join(self._body), 0
            self._body.clear()
            reply.received(piece)
            return
        self._framing += len(data)
        if self._framing > MAX_FRAMING:
            self._give_up(reply)
        reply.wake()

    def _give_up(self, reply: Reply) -> None:
        reply.fail(Garbled())
        self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        del self._parser  # which holds this connection in turn
        if self._timer:
            self._timer.cancel()
        if self.reply:
            any_byte_came = bool(self.reply.status or self._framing)
            self.reply.closed(cleanly=exc is None, begun=any_byte_came)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self.reply is None or self.reply.ended:
            raise Garbled

    def on_header(self, name: bytes, value: bytes) -> None:
        reply = self.reply
        if reply is None or reply.status:
            return  # a trailer
        returned_name = RETURNED[name]
        if not returned_name:
            self._withheld.setdefault(name.lower(), value)
            return
        text = value.decode("utf-8", "surrogateescape")
        # Bytes that are not UTF-8 become surrogates, which cannot be written again.
        if text.isprintable() or (text := text.replace("\t", " ")).isprintable():
            reply.headers.add(returned_name, text)

    def on_headers_complete(self) -> None:
        reply, status = self.reply, self._parser.get_status_code()
        withheld, self._withheld = self._withheld, {}
        assert reply
        if status < 200:
            reply.headers.clear()
            return
        if b"connection" in withheld:
            for name in named_by(withheld[b"connection"].decode("latin-1")):
                reply.headers.popall(name, None)
        length, encoding = withheld.get(b"content-length"), withheld.get(b"content-encoding")
        if encoding is not None:
            reply.inflater = _inflater(encoding.decode("latin-1").lower())
        if length is not None and reply.inflater is None:
            reply.content_length = int(length)
        reply.status, reply.framed = status, length is not None or b"transfer-encoding" in withheld

    def on_message_complete(self) -> None:
        reply = self.reply
        if reply and reply.status:
            reply.ended, reply.reusable = True, self._parser.should_keep_alive()


def _inflater(encoding: str) -> Inflater | None:
    if encoding == "identity":
        return None
    if encoding not in ENCODINGS:
        raise Garbled
    return Inflater(encoding)
