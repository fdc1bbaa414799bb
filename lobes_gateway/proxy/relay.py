"""Passing the reply of a lane or peer on to the caller."""

from aiohttp import web

from lobes_gateway.config.table import Target
from lobes_gateway.http.brackets import Brackets
from lobes_gateway.http.buffers import MB
from lobes_gateway.http.client import FAULTS
from lobes_gateway.http.reply import Reply, Unfinished
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.events import EventRelay
from lobes_gateway.proxy.upstream_failure import broke_off, raise_for_upstream_error
from lobes_gateway.proxy.whole import whole

MAX_HELD = 16 * MB  # of a reply that states no length, so that it can be given one


async def relay(ctx: RequestContext, target: Target, reply: Reply) -> web.StreamResponse:
    """Pass a reply on to the caller.

    Raises AttemptFailed, or one of the client's FAULTS, only while the caller has had no content.
    """
    try:
        if reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream"):
            return await EventRelay(ctx, target, reply).run()
        body = reply.arrived()
        if body is None:
            return await _body(ctx, target, reply)
        if ctx.meter and reply.status < 300:
            ctx.meter.whole(reply.headers, body)
        return whole(ctx, target, reply.status, reply.headers, body)
    finally:
        reply.close()


async def _body(ctx: RequestContext, target: Target, reply: Reply) -> web.StreamResponse:
    """Relay a body that is still arriving.

    A short one is held whole, so that it can be asked for elsewhere if it breaks off. A long one is piped, and so is
    speech that is still being made.
    """
    chunks: list[bytes] = []
    length = reply.content_length
    piped = reply.headers.get("Content-Type", "").startswith("audio/") if length is None else length > MB
    size, most = 0, 0 if piped else MAX_HELD
    reservation, meter = ctx.reserve_buffer(), ctx.meter if reply.status < 300 else None
    is_json = reply.status == 200 and reply.headers.get("Content-Type", "").startswith("application/json")
    brackets = Brackets() if is_json and length is None else None
    while chunk := await _next_piece(ctx, reply, brackets):
        chunks.append(chunk)
        size += len(chunk)
        if size > most or not reservation.hold(size):
            break
    # A caller that has had the 200 of a stream will get an error event in any case.
    if not chunk or ctx.streaming:
        body = b"".join(chunks)
        if meter:
            meter.whole(reply.headers, body)
        return whole(ctx, target, reply.status, reply.headers, body)
    raise_for_upstream_error(ctx, target, reply.status, reply.headers, chunks[0])
    ctx.commit(target)
    response = web.StreamResponse(status=reply.status, headers=reply.headers)
    seal = ctx.seal
    response.content_length = None if seal else length
    await ctx.begin(response)
    if meter:
        meter.begin(reply.headers)
        for held in chunks:
            meter.piece(held)
    while chunks:
        await response.write(seal.piece(chunks.pop(0)) if seal else chunks.pop(0))
    reservation.release()
    while chunk:
        try:
            chunk = await _next_piece(ctx, reply, brackets)
        except FAULTS as fault:
            return await ctx.fail(broke_off(ctx, target, fault))
        if meter:
            meter.piece(chunk)
        await response.write(seal.piece(chunk) if seal else chunk)
    return response


async def _next_piece(ctx: RequestContext, reply: Reply, brackets: Brackets | None) -> bytes:
    """Return the next piece of a body, or an empty one at its end. Raises Unfinished if that is within its JSON."""
    chunk = await reply.read_some()
    ctx.heard += bool(chunk)
    if brackets and chunk:
        brackets.feed(chunk)
    elif brackets and not brackets.closed:
        raise Unfinished
    return chunk
