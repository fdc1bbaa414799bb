"""Passing the reply of a lane or peer on to the caller."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.attempts import AttemptFailed, judge, timed_out, who
from gateway.routing.resolve import TWINS
from gateway.server.buffers import MB
from gateway.server.call import Call
from gateway.server.stream import EventStream
from gateway.upstream import headers
from gateway.upstream.client import FAULTS, describe, is_silence
from gateway.upstream.events import ERROR_EVENT, Ending, Framer, late_refusal, only_comments
from gateway.upstream.refusals import status_of
from gateway.upstream.reply import Dropped, Reply
from gateway.upstream.watch import OPENING

MAX_EVENT = 64 * MB
MAX_HELD = 16 * MB  # of a reply that states no length, so that it can be given one
FIELD_STARTS = b"de"  # of `data` and `event`


def request_headers(call: Call, target: Target) -> CIMultiDict[str]:
    caller = call.caller
    dropped = headers.NOT_FORWARDED_IF_LIMITED if caller.limits else headers.NOT_FORWARDED
    sent = headers.without(call.request.headers, dropped)
    if target.host and not caller.may_use(TWINS.get(target.name, target.name)):
        sent[headers.NO_FALLBACK] = "true"
    sent.update(target.headers)
    sent["X-Request-Id"], sent["Accept-Encoding"] = call.id, "identity"
    return sent


def request_url(call: Call, target: Target) -> str:
    query = call.request.rel_url.raw_query_string
    return target.url_of(f"{call.request.path}?{query}" if query else call.request.path)


async def relay(
    call: Call, target: Target, reply: Reply, added: dict[str, str], committed: Callable[[], None] = lambda: None
) -> web.StreamResponse:
    """Raises AttemptFailed, or one of the client's FAULTS, only while the caller has had no content.

    `committed` is called when a long answer has begun, and so no other target will need the request.
    """
    try:
        returned = reply_headers(reply.status, reply.headers, added)
        if reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream"):
            return await _events(call, target, reply, returned, committed)
        if (body := reply.arrived()) is not None:
            return _counted(call, target, reply, returned, body)
        return await _body(call, target, reply, returned, committed)
    finally:
        reply.release()


def reply_headers(status: int, given: Mapping[str, str], added: dict[str, str]) -> CIMultiDict[str]:
    returned = headers.without(given, headers.NOT_RETURNED)
    if status != 429:  # whose reason stays `busy`
        returned.update(added)
    return returned


def whole(call: Call, target: Target, status: int, returned: Mapping[str, str], body: bytes) -> web.Response:
    status = status_of(status, body)
    judge(call, target, status, body)
    response = web.Response(body=body, status=status, headers=returned)
    if target.host and status == 429:
        raise AttemptFailed("it is busy", passing=True, reply=response)
    call.mark_first_byte()
    return response


def _counted(call: Call, target: Target, reply: Reply, returned: Mapping[str, str], body: bytes) -> web.Response:
    if call.meter and reply.status < 300:
        call.meter.whole(reply.headers, body)
    return whole(call, target, reply.status, returned, body)


async def _body(
    call: Call, target: Target, reply: Reply, returned: CIMultiDict[str], committed: Callable[[], None]
) -> web.StreamResponse:
    """A short reply is held whole, so that one which breaks off can be tried elsewhere. A long one is piped.

    So is speech that is still being made, which its listener wants at once.
    """
    chunks: list[bytes] = []
    length = reply.content_length
    piped = reply.headers.get("Content-Type", "").startswith("audio/") if length is None else length > MB
    size, most = 0, 0 if piped else MAX_HELD
    share, meter = call.share(), call.meter if reply.status < 300 else None
    while chunk := await reply.read_some():
        call.heard += 1
        chunks.append(chunk)
        size += len(chunk)
        if size > most or not share.hold(size):
            break
    # A caller that has had the 200 of a stream will get an error event in any case.
    if not chunk or call.streaming:
        return _counted(call, target, reply, returned, b"".join(chunks))
    judge(call, target, reply.status, chunks[0])
    response = web.StreamResponse(status=reply.status, headers=returned)
    response.content_length = length
    await call.begin(response)
    call.mark_first_byte()
    committed()
    if meter:
        meter.begin(reply.headers)
        for held in chunks:
            meter.piece(held)
    while chunks:
        await response.write(chunks.pop(0))
    share.release()
    while True:
        try:
            chunk = await reply.read_some()
        except FAULTS as fault:
            return await call.fail(_broken(call, target, fault))
        if not chunk:
            return response
        call.heard += 1
        if meter:
            meter.piece(chunk)
        await response.write(chunk)


async def _events(
    call: Call, target: Target, reply: Reply, returned: CIMultiDict[str], committed: Callable[[], None]
) -> web.StreamResponse:
    stream, framer, share = call.expect_stream(), Framer(), call.share()
    # Where only the connection's end ends the stream, only the last event shows that the server did not die.
    ending = None if reply.framed else Ending()
    # A caller that has gone must not count against the lane. aiohttp cancels its request.
    with suppress(ConnectionError):
        await stream.open(returned)
    response, meter, alive, held = stream.response, call.meter, False, 0
    assert response is not None
    while True:
        try:
            chunk = await reply.read_some(renew=alive)
            if not chunk and ending and not ending.feed(bytes(framer.pending)):
                raise Dropped
        except FAULTS as fault:
            if call.response is None:
                raise
            return await call.fail(_broken(call, target, fault))
        if not chunk:
            call.response = response
            last = bytes(framer.pending)
            return await stream.end(meter.end(last) if meter else last)

        events = framer.feed(chunk)
        if framer.pending or held:
            held = len(framer.pending)
            if held > MAX_EVENT:
                return await call.fail(_failed(call, target, f"an event passed {MAX_EVENT // MB} MB"))
            if not share.hold(held):
                return await call.fail(share.refusal())
        # Comments come from whatever stands in front of a lane, and say nothing of the lane itself.
        alive = not only_comments(events or bytes(framer.pending[:1]))
        call.heard += alive
        if not events:
            continue
        if not alive:
            with suppress(ConnectionError):
                await response.write(events)
        else:
            if call.response is None:
                if target.host and (refusal := late_refusal(events)):
                    return whole(call, target, refusal.status, {}, refusal.body)
                call.response = response
                call.mark_first_byte()
                committed()
                if meter:
                    meter.begin(reply.headers)
                if not ending and (outlet := stream.outlet()):
                    reply.shortcut = _shortcut(call, stream, framer, outlet)
            # An engine sends its 200 before it has run anything, so this is how it fails every stream.
            if call.heard <= OPENING and ERROR_EVENT.search(events):
                call.outcome = "server_error"
                call.gateway.monitor.of(target).watch.erred()
            if ending:
                ending.feed(events)
            if meter and not (events := meter.events(events)):
                continue
            await response.write(events)
        stream.written_at = time.monotonic()


def _shortcut(
    call: Call, stream: EventStream, framer: Framer, outlet: asyncio.WriteTransport
) -> Callable[[bytes], bool]:
    """What `_events` does with whole events in the middle of a stream, for a caller that keeps up.

    Waking the request's task for each token would cost as much as all the rest.
    """
    meter = call.meter

    def take(events: bytes) -> bool:
        if framer.pending or events[0] not in FIELD_STARTS or events[-2:] != b"\n\n":
            return False
        if outlet.is_closing() or outlet.get_write_buffer_size():
            return False
        if call.heard < OPENING and ERROR_EVENT.search(events):
            return False
        call.heard += 1
        if passed := meter.events(events) if meter else events:
            outlet.write(b"%x\r\n%b\r\n" % (len(passed), passed))
            stream.written_at = time.monotonic()
        return True

    return take


def _broken(call: Call, target: Target, fault: BaseException) -> ApiError:
    return timed_out(call, target) if is_silence(fault) else _failed(call, target, describe(fault))


def _failed(call: Call, target: Target, cause: str) -> ApiError:
    message = f"{who(call, target)} failed mid-stream: {cause}. Send the request again, and see `lobesctl logs`."
    return ApiError(502, "upstream_unavailable", message)
