"""A stream of Chat or Completions has counts only if the request asks for them, so the gateway asks."""

from collections.abc import Iterator

import msgspec
from aiohttp import web
from msgspec import Raw

from gateway.server.payload import TRUE, Fields, Payload
from gateway.usage.counts import UNREADABLE
from gateway.usage.meter import Meter

PATHS = ("/v1/chat/completions", "/v1/completions")
OPTIONS, TOTAL, RUNNING = "stream_options", "include_usage", "continuous_usage_stats"

_options = msgspec.json.Decoder[Fields | None](Fields | None)


def ways_to_ask(payload: Payload, meter: Meter) -> Iterator[dict[str, Fields]]:
    """The fields to add, best first, for a strict server may refuse any. Each tells the meter what to hide.

    A count on every chunk is vLLM's extension, and makes a stream exact that the caller cuts.
    """
    try:
        own = _options.decode(payload.fields.get(OPTIONS, b"null")) or {}
    except UNREADABLE:
        return  # the lane will say what is wrong with it
    has_total = own.get(TOTAL) == TRUE
    meter.hides_total = not has_total
    if not (has_total and own.get(RUNNING) == TRUE):
        meter.hides_running = True
        if _has_one_choice(payload.fields):
            yield {OPTIONS: own | {TOTAL: TRUE, RUNNING: TRUE}}
    meter.hides_running = not has_total
    if not has_total:
        yield {OPTIONS: {name: value for name, value in own.items() if name != RUNNING} | {TOTAL: TRUE}}
    meter.hides_running = meter.hides_total = False


def is_refusal(response: web.StreamResponse) -> bool:
    """Whether a server has refused the request for what was added to it."""
    body = response.body if response.status in (400, 422) and isinstance(response, web.Response) else None
    return isinstance(body, bytes) and any(name.encode() in body for name in (OPTIONS, TOTAL, RUNNING))


def _has_one_choice(fields: Fields) -> bool:
    """A running count is of one choice alone."""
    prompts = bytes(memoryview(fields.get("prompt", Raw()))[:1]) == b"["
    return bytes(fields.get("n", b"1")) in (b"1", b"null") and not prompts
