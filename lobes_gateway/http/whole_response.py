"""The response for a reply that is held whole."""

import time
from email.utils import formatdate
from functools import lru_cache
from http.client import responses

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import SERVER_SOFTWARE
from multidict import CIMultiDict

NO_BODY = (204, 304)


class WholeResponse(web.Response):
    """Goes out in one write. aiohttp's own, which must allow for any kind of body, is 5% of a request's cost.

    Its headers must be printable, and have none of those that frame a body or describe the connection.
    """

    # Plain attributes in place of aiohttp's properties.
    __slots__ = ("_request", "body", "headers", "keep_alive", "prepared", "status")
    status: int
    headers: CIMultiDict[str]
    body: bytes
    keep_alive: bool
    prepared: bool

    def __init__(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body
        self.keep_alive, self.prepared = True, False
        self._request: web.BaseRequest | None = None  # until the body is written
        headers.setdefault("Content-Type", "application/octet-stream")

    def force_close(self) -> None:
        self.keep_alive = False

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        if not self.prepared:
            self.prepared, self._request = True, request
            self.keep_alive &= request.keep_alive
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        request, self._request = self._request, None
        if request is None:
            return
        transport = request.transport
        if transport is None or transport.is_closing():
            raise ConnectionResetError
        opening = _opening(self.status, self.keep_alive, int(time.time()))
        ending = "\r\n" if self.status in NO_BODY else f"Content-Length: {len(self.body)}\r\n\r\n"
        head = "\r\n".join([opening, *map(": ".join, self.headers.items()), ending]).encode()
        transport.writelines((head,) if self.status in NO_BODY or request.method == "HEAD" else (head, self.body))
        if transport.get_write_buffer_size():
            await request.writer.drain()


@lru_cache(maxsize=16)
def _opening(status: int, keep_alive: bool, second: int) -> str:
    """Return the status line, and the headers that the server itself adds."""
    lines = [f"HTTP/1.1 {status} {responses.get(status, '')}", f"Date: {formatdate(second, usegmt=True)}"]
    return "\r\n".join([*lines, f"Server: {SERVER_SOFTWARE}", *([] if keep_alive else ["Connection: close"])])
