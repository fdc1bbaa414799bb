"""The caller's side of a stream of events, which is kept open while nothing is to be said."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

QUIET = 15  # seconds. Proxies commonly give up after 60, and Cloudflare's tunnel after 100.
COMMENT = b": waiting\n\n"
UNBUFFERED = {"X-Accel-Buffering": "no", "Cache-Control": "no-cache"}


class EventStream:
    """It belongs to the call and not to one attempt, so that whoever answers in the end can go on with it."""

    def __init__(self, request: web.BaseRequest, prepare: Callable[[web.StreamResponse], Awaitable[None]]) -> None:
        self._request, self._prepare = request, prepare
        self.response: web.StreamResponse | None = None  # once the caller has had its 200
        self.written_at = time.monotonic()
        self._keeper: asyncio.Task[None] | None = asyncio.create_task(self._keep_open())

    async def open(self, headers: Mapping[str, str]) -> web.StreamResponse:
        """Send the 200, unless it has gone already."""
        if self.response is None:
            sent = CIMultiDict(headers)
            sent.update(UNBUFFERED)
            self.response, self.written_at = web.StreamResponse(headers=sent), time.monotonic()
            await self._prepare(self.response)
        return self.response

    def outlet(self) -> asyncio.WriteTransport | None:
        """The caller's connection, if events can be written to it as HTTP chunks. HTTP/1.0 has none."""
        assert self.response is not None
        return self._request.transport if self.response.headers.get("Transfer-Encoding") == "chunked" else None

    async def end(self, last: bytes) -> web.StreamResponse:
        assert self.response is not None
        self.stop()
        await self.response.write_eof(last)
        return self.response

    def stop(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        # A cancelled task keeps its frames, and through them would keep the whole call until a collection.
        self._keeper = None

    async def _keep_open(self) -> None:
        with suppress(ConnectionError):
            while transport := self._request.transport:
                if (left := self.written_at + QUIET - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                    continue
                response = await self.open({"Content-Type": "text/event-stream; charset=utf-8"})
                self.written_at = time.monotonic()
                # A caller that is behind with its reading has something to read.
                if not transport.get_write_buffer_size():
                    await response.write(COMMENT)
