"""aiohttp's side of a caller's connection: the request that it makes, and its answer to broken HTTP."""

import asyncio
from typing import TYPE_CHECKING, Any

from aiohttp import HttpVersion, StreamReader, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError, RawRequestMessage
from multidict import CIMultiDictProxy
from yarl import URL

from lobes_gateway.errors import bad_request
from lobes_gateway.telemetry import bug, log, log_bug, request_id

if TYPE_CHECKING:
    from lobes_gateway.http.server import CallerConnection

MAX_HEADER = 32 * 1024  # a browser sends the cookies of every service that shares this host's name
OPTIONS: dict[str, Any] = {"auto_decompress": False, "max_field_size": MAX_HEADER, "access_log": None}


class Request(web.BaseRequest):
    """aiohttp's request, with plain attributes in place of the properties that every request reads."""

    __slots__ = ("connection", "content", "headers", "keep_alive", "method", "path", "rel_url", "version")
    content: StreamReader
    headers: CIMultiDictProxy[str]
    keep_alive: bool
    method: str
    path: str
    rel_url: URL
    version: HttpVersion

    def __init__(
        self,
        message: RawRequestMessage,
        content: StreamReader,
        protocol: "HttpProtocol",
        writer: AbstractStreamWriter,
        task: asyncio.Task[None],
    ) -> None:
        connection, url = protocol.connection, message.url
        web.BaseRequest.__init__(self, message, content, protocol, writer, task, connection.loop)
        self.connection, self.content, self.headers = connection, content, message.headers
        self.method, self.version, self.keep_alive = message.method, message.version, not message.should_close
        self.rel_url = url.relative() if url.absolute else url
        self.path = self.rel_url.path


class HttpProtocol(web.RequestHandler):
    """Parses the requests of one connection, and runs the handler for each."""

    def __init__(self, server: web.Server, connection: "CallerConnection") -> None:
        self.connection = connection
        self._held_back = False  # until more of a body has been read
        super().__init__(server, loop=connection.loop, **OPTIONS)

    def pause_reading(self) -> None:
        self._held_back = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this for each piece of a body that is read, and would run its parser again every time.
        if self._held_back:
            self._held_back = False
            super().resume_reading(resume_parser)

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """Answer broken HTTP in the API's error shape. aiohttp's own reply quotes bytes that may hold a key."""
        identity = request_id()
        if status == 400 or exc is None:
            error = bad_request(f"The request is not valid HTTP, or has a header over {MAX_HEADER // 1024} KB.")
            log(f"Refused broken HTTP ({type(exc).__name__}). id={identity}")
        else:
            error = bug(exc)
        if request.writer.output_size:
            raise ConnectionAbortedError  # a reply has begun
        response = web.json_response({"error": error.fields}, status=error.status, headers={"X-Request-Id": identity})
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        # A body with broken chunks has had its 400, but aiohttp meets the fault again as it skips the rest.
        if not isinstance(kw["exc_info"], web.RequestPayloadError | HttpProcessingError):
            log_bug(kw["exc_info"])
