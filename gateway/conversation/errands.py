"""The requests of a conversation. They go to its own gateway, with the caller's key, like any client's."""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec
from msgspec import Raw, Struct
from yarl import URL

from gateway.conversation.protocol import Json, Settings
from gateway.errors import ApiError, error_of_reply
from gateway.routing.resolve import generate_lane
from gateway.server.access import socket_key
from gateway.server.call import Call
from gateway.upstream.client import FAULTS, describe
from gateway.upstream.events import Framer
from gateway.upstream.headers import SESSION
from gateway.upstream.reply import Reply
from gateway.usage.counts import UNREADABLE, Usage

CARRIED = ("Authorization", "X-Api-Key", "X-Lobes-Override")
TOO_LONG = re.compile("context|length", re.IGNORECASE)  # as vLLM and llama.cpp word it
MAX_CLAUSE_BYTES = 8 * 2**20  # three minutes
PATIENCE = 86_400  # seconds; the request that it waits for has the timeouts


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class ToolCall(Struct):
    index: int = 0
    id: str | None = None
    function: Function | None = None


class Delta(Struct):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Raw = Raw()


class Errands:
    def __init__(self, call: Call) -> None:
        self._call = call

    def lane_named(self, model: str | None) -> str | None:
        return generate_lane(self._call.gateway.folder.config.table, model)

    @property
    def default_lane(self) -> str:
        return self._call.gateway.folder.config.table.default

    def context_of(self, lane: str) -> int:
        """In tokens, or 0 if nobody has stated it."""
        destination = self._call.gateway.folder.config.table.destinations.get(lane)
        return destination.model.context if destination and destination.served else 0

    async def chat(self, lane: str, requests: Iterable[Json]) -> AsyncGenerator[Chunk, None]:
        """The stream of the first request that is not too long."""
        with _blaming(lane):
            reply, framer = await self._first_that_fits(requests), Framer()
            try:
                while data := await reply.read_some():
                    for line in framer.feed(data).splitlines():
                        if line.startswith(b"data:") and line[5:].strip() not in (b"", b"[DONE]"):
                            yield _chunk(line[5:])
            finally:
                reply.release()

    async def speak(self, text: str, settings: Settings) -> bytes:
        ask = {"model": "tts", "input": text.strip(), "voice": settings.voice, "speed": settings.speed}
        with _blaming("tts"):
            reply, audio = await self._post("/v1/audio/speech", {**ask, "response_format": "pcm"}), bytearray()
            try:
                while data := await reply.read_some():
                    audio += data
                    if len(audio) > MAX_CLAUSE_BYTES:
                        raise ApiError(502, "upstream_unavailable", "It gave minutes of audio for one clause.")
            finally:
                reply.release()
        return bytes(audio[: len(audio) // 2 * 2])

    async def _first_that_fits(self, requests: Iterable[Json]) -> Reply:
        for request in requests:
            try:
                return await self._post("/v1/chat/completions", request)
            except ApiError as error:
                if error.status != 400 or not TOO_LONG.search(str(error)):
                    raise
                refusal = error
        raise refusal

    async def _post(self, path: str, body: object) -> Reply:
        call, given = self._call, self._call.request.headers
        host, port, *_ = call.connection.transport.get_extra_info("sockname")
        headers = {name: given[name] for name in CARRIED if name in given and given[name].isprintable()}
        if (key := socket_key(call.request)) and key.isprintable():
            headers.setdefault("X-Api-Key", key)
        mark = next(iter(call.gateway.folder.config.session_marks), "")
        headers |= {"Content-Type": "application/json", "X-Request-Id": call.id, SESSION: mark}
        url, limits = URL.build(scheme="http", host=host, port=port, path=path), call.config.settings
        pieces = (msgspec.json.encode(body),)
        reply = await call.gateway.client.post(str(url), headers, pieces, replace(limits, read_timeout=PATIENCE))
        if reply.status == 200:
            return reply
        try:
            raise error_of_reply(reply.status, await reply.read())
        finally:
            reply.release()


def _chunk(data: bytes) -> Chunk:
    try:
        chunk = msgspec.json.decode(data, type=Chunk)
    except UNREADABLE:
        raise ApiError(502, "upstream_unavailable", "Its stream is not that of a chat completion.") from None
    if bytes(chunk.error) not in (b"", b"null"):
        raise error_of_reply(502, data)
    return chunk


@contextmanager
def _blaming(role: str) -> Iterator[None]:
    """A lane's own words do not say which of a conversation's three it is."""
    try:
        yield
    except ApiError as error:
        raise ApiError(error.status, error.fields["code"], f"{role} failed. {error}") from None
    except FAULTS as fault:
        raise ApiError(502, "upstream_unavailable", f"{role} failed: {describe(fault)}. Try again.") from None
