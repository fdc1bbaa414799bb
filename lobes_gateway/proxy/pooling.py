"""Makes the replies of embed and rerank lanes mean the same on every engine: `dimensions`, and the scale of scores."""

import asyncio
import base64
import io
import math
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import web

from lobes_contract import samples
from lobes_contract.catalog import Task
from lobes_gateway.config.table import Table, Target
from lobes_gateway.decoding import UNREADABLE, decode_or_none
from lobes_gateway.errors import bad_request
from lobes_gateway.health.trials import send_sample
from lobes_gateway.health.upstream_errors import cause_of
from lobes_gateway.http.payload import FALSE, NULL, Fields, Payload
from lobes_gateway.http.reply import Reply
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.relay import relay
from lobes_gateway.proxy.upstream_failure import AttemptFailed
from lobes_gateway.proxy.whole import whole

Adjustment = Callable[[Target, bytes], Awaitable[bytes]]  # of the body of a lane's 200

# The list in a reply of /v1/rerank or /v1/score, and the field of its entries that has the score.
SCORES = {"results": "relevance_score", "data": "score"}
# A model that gives logits puts at least one of these far outside 0 to 1.
QUERY, DOCUMENTS = "What is the capital of France?", ["Paris is the capital of France.", "Bananas are yellow."]

_fields, _entries = msgspec.json.Decoder(Fields), msgspec.json.Decoder(list[Fields])
_vector, _number = msgspec.json.Decoder(str | list[float]), msgspec.json.Decoder(float)
# The lanes that were found to score from 0 to 1. A new config, as for each new instance, forgets them.
_bounded: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


def adjustment(ctx: RequestContext, task: Task, payload: Payload) -> Adjustment | None:
    """Return what the reply to this request needs, or None if it can pass as it comes."""
    if task == "rerank":
        wants_logits = payload.fields.get("use_activation") == FALSE  # as vLLM calls it
        return None if wants_logits else partial(_scored_from_0_to_1, ctx)
    if task != "embed" or payload.fields.get("dimensions", NULL) == NULL:
        return None
    dimensions = decode_or_none(payload.fields["dimensions"], int, strict=False) or 0
    if dimensions < 1:
        raise bad_request("`dimensions` must be a whole number of at least 1. Leave it out to get whole vectors.")
    return partial(_shortened, dimensions)


async def relay_adjusted(ctx: RequestContext, target: Target, reply: Reply, adjust: Adjustment) -> web.StreamResponse:
    """Relay a reply as `relay` does, but hold a JSON 200 whole and adjust it."""
    if reply.status != 200 or "json" not in reply.headers.get("Content-Type", ""):
        return await relay(ctx, target, reply)
    held, reservation = io.BytesIO(), ctx.reserve_buffer()
    with closing(reply):
        while chunk := await reply.read_some():
            ctx.heard += 1
            held.write(chunk)
            reservation.require(2 * held.tell())  # with the adjusted copy
    body = held.getvalue()
    returned = await adjusted(adjust, target, body)
    if ctx.meter:
        ctx.meter.whole(reply.headers, body)
    return whole(ctx, target, 200, reply.headers, returned)


async def adjusted(adjust: Adjustment, target: Target, body: bytes) -> bytes:
    try:
        return await adjust(target, body)
    except msgspec.ValidationError:
        return body  # it is JSON, but holds no vectors or scores in a known place
    except (*UNREADABLE, ValueError, struct.error):
        raise AttemptFailed("its reply is cut short or damaged") from None


async def _shortened(dimensions: int, target: Target, body: bytes) -> bytes:
    """Cut each vector to its first dimensions, at unit length, unless the engine has. Refuse more than it has."""
    reply = _fields.decode(body)
    entries: list[dict[str, Any]] = _entries.decode(reply.get("data", NULL))
    for entry in entries:
        given = _vector.decode(entry.get("embedding", NULL))
        vector = _unpacked(given) if isinstance(given, str) else given
        if len(vector) == dimensions:
            return body
        if len(vector) < dimensions:
            raise bad_request(f"{target.name} has {len(vector)} dimensions. Ask for that many or fewer.")
        length = math.hypot(*vector[:dimensions]) or 1
        short = [value / length for value in vector[:dimensions]]
        entry["embedding"] = struct.pack(f"<{dimensions}f", *short) if isinstance(given, str) else short
        await asyncio.sleep(0)  # a large batch must not stall the streams
    return msgspec.json.encode(reply | {"data": entries})  # bytes become base64


def _unpacked(packed: str) -> list[float]:
    data = base64.b64decode(packed)
    return list(struct.unpack(f"<{len(data) // 4}f", data))


async def _scored_from_0_to_1(ctx: RequestContext, target: Target, body: bytes) -> bytes:
    """Replace logits with their sigmoids. Which of the two an engine gives depends on the model too."""
    reply = _fields.decode(body)
    listing, entries, scores = _scores(reply)
    bounded = _bounded.setdefault(ctx.gateway.folder.config.table, set())
    if _in_range(scores):
        # A peer has done this for its own lane.
        if target.host or not scores or target.lane in bounded:
            return body
        if not await _gives_logits(ctx, target):
            bounded.add(target.lane)
            return body
    elif not target.host:
        bounded.discard(target.lane)
    for entry, score in zip(entries, scores, strict=True):
        entry[SCORES[listing]] = _sigmoid(score)
    return msgspec.json.encode(reply | {listing: entries})


async def _gives_logits(ctx: RequestContext, target: Target) -> bool:
    """Ask a lane to rank a sample, since logits too may all happen to lie from 0 to 1."""
    sample = samples.rerank(target.model.id, QUERY, DOCUMENTS)
    status, body = await send_sample(ctx.gateway.client, target, sample, ctx.config.settings)
    if status == 429 or cause_of(target, status, body):
        raise AttemptFailed(f"it answered {status} to the sample that shows the scale of its scores")
    return status == 200 and not _in_range(_scores(_fields.decode(body))[2])


def _scores(reply: Fields) -> tuple[str, list[dict[str, Any]], list[float]]:
    """Return the name of the reply's list, its entries, and their scores."""
    listing = "results" if "results" in reply else "data"
    entries = _entries.decode(reply.get(listing, NULL))
    return listing, entries, [_number.decode(entry.get(SCORES[listing], NULL)) for entry in entries]


def _in_range(scores: list[float]) -> bool:
    return all(0 <= score <= 1 for score in scores)


def _sigmoid(logit: float) -> float:
    small = math.exp(-abs(logit))  # which cannot overflow
    return 1 / (1 + small) if logit >= 0 else small / (1 + small)
