"""Sends a conversation's chat and speech requests to its own gateway, with the caller's key."""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import msgspec
from msgspec import Raw, Struct
from yarl import URL

from lobes_contract.sse import data_of
from lobes_gateway.decoding import decode_or_none
from lobes_gateway.errors import ApiError, error_of_reply
from lobes_gateway.http.access import socket_key
from lobes_gateway.http.client import FAULTS, OWN_CONNECTION, describe
from lobes_gateway.http.headers import SESSION
from lobes_gateway.http.reply import Reply
from lobes_gateway.http.sse import Framer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.realtime.lanes import Lanes
from lobes_gateway.realtime.memory import MemoryAccount
from lobes_gateway.realtime.protocol import ConversationSettings, Json
from lobes_gateway.usage.counts import Usage

FORWARDED_HEADERS = ("Authorization", "X-Api-Key", "X-Lobes-Override")
TOO_LONG = re.compile("context|length", re.IGNORECASE)  # as vLLM and llama.cpp word it
MAX_CLAUSE_BYTES = 8 * 2**20  # three minutes
# With this field vLLM's first chunk has the prompt as its chat template wrote it. Other engines lack it.
SHOW_PROMPT = "return_prompt_text"
READ_TIMEOUT = 86_400  # seconds, in effect none: the gateway applies its own timeouts to the request


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class ToolCall(Struct):
    index: int = 0
    id: str | None = None
    function: Function | None = None


class ChunkDelta(Struct):
    content: str | None = None
    reasoning: object = None
    reasoning_content: object = None
    tool_calls: list[ToolCall] | None = None


class ChunkChoice(Struct):
    delta: ChunkDelta | None = None
    finish_reason: str | None = None


class Chunk(Struct):
    choices: list[ChunkChoice] | None = None
    usage: Usage | None = None
    error: Raw = Raw()
    prompt_text: str | None = None


class OwnGateway:
    def __init__(self, ctx: RequestContext, lanes: Lanes, memory: MemoryAccount) -> None:
        self._ctx, self.lanes, self._memory = ctx, lanes, memory
        self._strict: set[str] = set()  # the lanes that have refused SHOW_PROMPT

    async def chat(self, lane: str, requests: Iterable[Json]) -> AsyncGenerator[Chunk, None]:
        """Yield the chunks of the first request that is not too long for the lane."""
        with _errors_named(lane or "The model"):
            reply, framer = await self._first_that_fits(lane, requests), Framer()
            with closing(reply):
                while data := await reply.read_some():
                    for value in data_of(framer.feed(data)):
                        yield _chunk(value)

    async def speak(self, text: str, settings: ConversationSettings) -> bytes:
        ask = {"model": self.lanes.tts, "input": text.strip(), "voice": settings.voice, "speed": settings.speed}
        with _errors_named(self.lanes.tts):
            reply, audio = await self._post("/v1/audio/speech", {**ask, "response_format": "pcm"}), bytearray()
            try:
                while data := await reply.read_some():
                    audio += data
                    self._memory.add(len(data))
                    if len(audio) > MAX_CLAUSE_BYTES:
                        raise ApiError(502, "upstream_unavailable", "It gave minutes of audio for one clause.")
            finally:
                self._memory.add(-len(audio))
                reply.close()
        return bytes(audio[: len(audio) // 2 * 2])

    async def _first_that_fits(self, lane: str, requests: Iterable[Json]) -> Reply:
        for request in requests:
            try:
                return await self._ask(lane, request)
            except ApiError as error:
                if error.status != 400 or not TOO_LONG.search(str(error)):
                    raise
                # The error itself would keep this frame, and so the request, until a collection.
                code, message = error.fields["code"], str(error)
        raise ApiError(400, code, message)

    async def _ask(self, lane: str, request: Json) -> Reply:
        """Send a chat request. Where the lane may be vLLM, ask for the prompt too: it may end inside a thought."""
        if lane not in self._strict and self._may_show_prompt(lane):
            try:
                return await self._post("/v1/chat/completions", request | {SHOW_PROMPT: True})
            except ApiError as error:
                if error.status not in (400, 422) or SHOW_PROMPT not in str(error):
                    raise
                self._strict.add(lane)
        return await self._post("/v1/chat/completions", request)

    def _may_show_prompt(self, lane: str) -> bool:
        destination = self.lanes.answering(lane)
        copies = (destination.local, *destination.replicas) if destination else ()
        return any(copy and copy.model.shows_prompt for copy in copies)

    async def _post(self, path: str, body: object) -> Reply:
        ctx, given = self._ctx, self._ctx.request.headers
        host, port, *_ = ctx.request.connection.wire.get_extra_info("sockname")
        headers = {name: given[name] for name in FORWARDED_HEADERS if name in given and given[name].isprintable()}
        key = socket_key(ctx.request)
        if key and key.isprintable():
            headers.setdefault("X-Api-Key", key)
        mark = next(iter(ctx.gateway.folder.config.session_marks), "")
        headers |= {"Content-Type": "application/json", "X-Request-Id": ctx.id, SESSION: mark}
        headers |= OWN_CONNECTION  # a kept one may have been closed meanwhile
        url, limits = URL.build(scheme="http", host=host, port=port, path=path), ctx.config.settings
        encoded, limits = msgspec.json.encode(body), replace(limits, read_timeout=READ_TIMEOUT)
        with self._memory.holding(len(encoded)):
            reply = await ctx.gateway.client.post(str(url), list(headers.items()), (encoded,), limits)
        if reply.status == 200:
            return reply
        with closing(reply):
            raise error_of_reply(reply.status, await reply.read())


def _chunk(data: bytes) -> Chunk:
    chunk = decode_or_none(data, Chunk)
    if chunk is None:
        raise ApiError(502, "upstream_unavailable", "Its stream is not that of a chat completion.")
    if bytes(chunk.error) not in (b"", b"null"):
        raise error_of_reply(502, data)
    return chunk


@contextmanager
def _errors_named(role: str) -> Iterator[None]:
    """Prefix errors with the lane's name, since a conversation uses three lanes."""
    try:
        yield
    except ApiError as error:
        raise ApiError(error.status, error.fields["code"], f"{role} failed. {error}") from None
    except FAULTS as fault:
        raise ApiError(502, "upstream_unavailable", f"{role} failed: {describe(fault)}. Try again.") from None
