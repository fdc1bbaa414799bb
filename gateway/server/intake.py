"""Reading a request's body, within the limits on its size and on the memory that all bodies hold together."""

import asyncio
import io
import zlib
from collections.abc import AsyncIterator
from contextlib import nullcontext

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from contract.catalog import GatewaySettings
from gateway.errors import ApiError, bad_request

MB = 2**20
MAX_UPLOAD = 1024 * MB
MAX_REPLAY = 8 * MB
UNCOUNTED = 64 * 1024  # so that large bodies never crowd out small ones
GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
NO_LIMIT = nullcontext()
SILENCE = 60  # seconds for which a caller that stopped sending may keep its share


class Buffers:
    """The bytes of request bodies that the gateway holds now."""

    held = 0


class Intake:
    """One request's body, and its share of the buffers."""

    def __init__(self, request: web.BaseRequest, settings: GatewaySettings, buffers: Buffers) -> None:
        self._request, self._settings, self._buffers = request, settings, buffers
        self._kept: list[bytes] = []
        self._share = self._received = self._size = 0  # the size is once inflated
        self.replayable = True
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise bad_request("Content-Encoding must be gzip or deflate. Use one of those, or none.")
        self._inflater = None if encoding == "identity" else zlib.decompressobj(GZIP_OR_ZLIB)

    @property
    def length(self) -> int | None:
        """The body's size, where it is known before it is read."""
        return None if self._inflater else self._request.content_length

    async def whole(self) -> bytes:
        limit = min(self._settings.max_body_mb, self._settings.max_buffered_mb) * MB
        if not self._request.content.is_eof():
            self._admit(self._request.content_length or 0, limit)
            await self._invite()
        body = io.BytesIO()
        while chunk := await self._read():
            self._admit(self._size, limit)
            body.write(chunk)
        return body.getvalue()

    def expect_upload(self) -> None:
        if max(self._size, self._request.content_length or 0) > MAX_UPLOAD:
            raise ApiError(413, "body_too_large", "An upload may be 1 GB at most. Compress the recording, or split it.")

    async def stream(self) -> AsyncIterator[bytes]:
        """Pass an upload on as it arrives. A short one is also kept, so that another replica can be given it."""
        if not self._size:
            await self._invite()
        for chunk in self._kept.copy():
            yield chunk
        while chunk := await self._read():
            self.expect_upload()
            if self.replayable and self._size <= MAX_REPLAY and self._reserve(self._size):
                self._kept.append(chunk)
            else:
                self.close()
            yield chunk

    def close(self) -> None:
        self._buffers.held -= self._share
        self._kept.clear()
        self._share, self.replayable = 0, False

    async def _invite(self) -> None:
        """curl waits for leave before it sends a large body."""
        request = self._request
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _read(self) -> bytes:
        chunk = await (self._inflate(self._inflater) if self._inflater else self._receive())
        self._size += len(chunk)
        return chunk

    async def _receive(self) -> bytes:
        content, chunk = self._request.content, b""
        try:
            while not chunk and not content.at_eof():
                # A timer is dear, and bytes that have arrived need none. `readany` would copy them.
                async with NO_LIMIT if content.total_bytes > self._received else asyncio.timeout(SILENCE):
                    chunk, _ = await content.readchunk()
                self._received += len(chunk)
        except TimeoutError:
            raise ApiError(408, "request_timeout", f"The body stopped for {SILENCE} s. Send it again.") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise bad_request("The body's chunks are not valid HTTP.") from None
        return chunk

    async def _inflate(self, inflater: "zlib._Decompress") -> bytes:
        """A step at a time, as asked. aiohttp would also inflate the rest of a refused body, while streams waited."""
        chunk = b""
        while not chunk:
            await asyncio.sleep(0)
            packed = (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) or await self._receive()
            if inflater.eof:
                if not packed:
                    break
                # gzip files may be joined end to end.
                inflater = self._inflater = zlib.decompressobj(GZIP_OR_ZLIB)
            try:
                chunk = inflater.decompress(packed, MB)
            except zlib.error:
                raise bad_request("The body is not in the Content-Encoding that it names.") from None
            if not (packed or chunk or inflater.eof):
                raise bad_request("The compressed body is cut short. Send it again.")
        return chunk

    def _admit(self, size: int, limit: float) -> None:
        settings = self._settings
        if size > limit:
            setting = "max_body_mb" if settings.max_body_mb <= settings.max_buffered_mb else "max_buffered_mb"
            message = f"The body is over {limit / MB:g} MB. Send less, or raise lobes_gateway.{setting}."
            raise ApiError(413, "body_too_large", message)
        if not self._reserve(size):
            message = (
                f"The bodies that the gateway holds would pass {settings.max_buffered_mb:g} MB with this one. "
                "Retry shortly, or raise lobes_gateway.max_buffered_mb."
            )
            raise ApiError(503, "buffers_full", message, {"Retry-After": str(settings.retry_after)})

    def _reserve(self, size: int) -> bool:
        more = size - self._share
        if more <= 0 or size <= UNCOUNTED:
            return True
        if self._buffers.held + more > self._settings.max_buffered_mb * MB:
            return False
        self._buffers.held += more
        self._share = size
        return True
