"""The caller's side of a stream of events, which comment lines keep open during a silence."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from lobes_gateway.http.request import Request

QUIET = 15  # seconds. Proxies commonly give up after 60, and Cloudflare's tunnel after 100.
COMMENT = b": waiting\n\n"
UNBUFFERED = {"X-Accel-Buffering": "no", "Cache-Control": "no-cache"}


class EventStream:
    """A request's stream. It outlives each attempt, so that whichever target answers can continue it."""

    __slots__ = ("_chunked", "_commenter", "_head_only", "_prepare", "_request", "_written_at", "response", "wire")

    def __init__(self, request: Request, prepare: Callable[[web.StreamResponse], Awaitable[object]]) -> None:
        self._request, self._prepare = request, prepare
        self.wire, self._chunked = request.connection.wire, request.version >= HttpVersion11
        self._head_only = request.method == "HEAD"
        self.response: web.StreamResponse | None = None  # once the caller has had its 200
        self._written_at = time.monotonic()
        # Most streams end before a comment could be due, so the task that writes them starts late.
        self._commenter: asyncio.TimerHandle | asyncio.Task[None] | None
        self._commenter = asyncio.get_running_loop().call_later(QUIET, self._start_commenting)

    async def open(self, headers: Mapping[str, str]) -> web.StreamResponse:
        """Send the 200, unless it has gone already."""
        if self.response is None:
            sent = CIMultiDict(headers)
            sent.update(UNBUFFERED)
            self.response, self._written_at = web.StreamResponse(headers=sent), time.monotonic()
            await self._prepare(self.response)
        return self.response

    def write(self, events: bytes) -> None:
        """Write to an open stream without waiting. `drain` then waits for a slow caller."""
        self._written_at = time.monotonic()
        if not (self._head_only or self.wire.is_closing()):
            self.wire.write(b"%x\r\n%b\r\n" % (len(events), events) if self._chunked else events)

    async def drain(self) -> None:
        """Wait until the caller can take more. Raises ConnectionError if it has gone."""
        if self.wire.is_closing():
            raise ConnectionResetError
        if self.wire.get_write_buffer_size():
            await self._request.writer.drain()

    async def end(self, last: bytes) -> web.StreamResponse:
        assert self.response is not None
        self.stop()
        await self.response.write_eof(last)
        return self.response

    def stop(self) -> None:
        if self._commenter:
            self._commenter.cancel()
        # A cancelled task keeps its frames, and through them would keep the whole request until a collection.
        self._commenter = None

    def _start_commenting(self) -> None:
        self._commenter = asyncio.create_task(self._keep_open())

    async def _keep_open(self) -> None:
        with suppress(ConnectionError):
            while not self.wire.is_closing():
                if (left := self._written_at + QUIET - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                    continue
                await self.open({"Content-Type": "text/event-stream; charset=utf-8"})
                self._written_at = time.monotonic()
                # A caller that has unread data needs no comment.
                if not self.wire.get_write_buffer_size():
                    self.write(COMMENT)
