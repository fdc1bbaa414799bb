"""Passing the reply of a lane or peer on to the caller."""

from aiohttp import web
from multidict import CIMultiDict

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.attempts import AttemptFailed, judge, timed_out, who
from gateway.server.call import Call
from gateway.server.intake import MB
from gateway.upstream import headers
from gateway.upstream.client import FAULTS, Reply, describe, is_silence
from gateway.upstream.events import Framer, error_event

MAX_EVENT = 64 * MB


def request_headers(call: Call, target: Target) -> CIMultiDict[str]:
    sent = headers.without(call.request.headers, headers.NOT_FORWARDED)
    sent.update(target.headers)
    sent["X-Request-Id"], sent["Accept-Encoding"] = call.id, "identity"
    return sent


def request_url(call: Call, target: Target) -> str:
    query = call.request.rel_url.raw_query_string
    return target.url_of(f"{call.request.path}?{query}" if query else call.request.path)


def is_stream(reply: Reply) -> bool:
    return reply.status == 200 and reply.headers.get("Content-Type", "").startswith("text/event-stream")


async def relay(call: Call, target: Target, reply: Reply, added: dict[str, str]) -> web.StreamResponse:
    """Raises AttemptFailed, or one of the client's FAULTS, only while the caller has had nothing."""
    try:
        if is_stream(reply):
            response = await _events(call, target, reply, added)
        elif reply.status == 200 and (reply.content_length or 0) > MB and "Content-Encoding" not in reply.headers:
            response = await _piped(call, reply, added)
        else:
            body = await reply.read()
            response = whole(call, target, reply, body, added)
    finally:
        # This closes a connection whose reply is unfinished, which tells the lane to stop.
        reply.release()
    return response


def whole(call: Call, target: Target, reply: Reply, body: bytes, added: dict[str, str]) -> web.Response:
    judge(call, target, reply.status, body)
    response = web.Response(body=body, status=reply.status, headers=_reply_headers(reply, added))
    if target.host and reply.status == 429:
        raise AttemptFailed("it is busy", passing=True, reply=response)
    call.mark_first_byte()
    return response


def _reply_headers(reply: Reply, added: dict[str, str]) -> CIMultiDict[str]:
    returned = headers.without(reply.headers, headers.NOT_RETURNED)
    if reply.status != 429:  # whose reason stays `busy`
        returned.update(added)
    return returned


async def _events(call: Call, target: Target, reply: Reply, added: dict[str, str]) -> web.StreamResponse:
    unbuffered = {"X-Accel-Buffering": "no", "Cache-Control": "no-cache"}
    response = web.StreamResponse(headers=_reply_headers(reply, added | unbuffered))
    await call.begin(response)
    framer, read, write = Framer(), reply.content.readany, call.request.writer.write
    while True:
        try:
            chunk = await read()
        except FAULTS as fault:
            error = timed_out(call, target) if is_silence(fault) else _broken(call, target, describe(fault))
            break
        if not chunk:
            # Only a stream with a framed end can show that its last, unterminated event is whole.
            if framer.pending and "Transfer-Encoding" not in reply.headers and reply.content_length is None:
                error = _broken(call, target, "it dropped the connection")
                break
            await response.write_eof(bytes(framer.pending))
            return response
        if call.first_byte is None:
            call.mark_first_byte()
        if events := framer.feed(chunk):
            await write(events)
        elif len(framer.pending) > MAX_EVENT:
            error = _broken(call, target, f"an event passed {MAX_EVENT // MB} MB")
            break
    call.outcome = error.code
    await response.write_eof(error_event(call.request.path, error))
    return response


async def _piped(call: Call, reply: Reply, added: dict[str, str]) -> web.StreamResponse:
    """A large reply of known length, such as long speech, is never held whole."""
    response = web.StreamResponse(headers=_reply_headers(reply, added))
    response.content_length = reply.content_length
    await call.begin(response)
    call.mark_first_byte()
    while True:
        try:
            chunk = await reply.content.readany()
        except FAULTS:
            # The caller learns of it from a body that is shorter than its length.
            call.outcome = "upstream_unavailable"
            response.force_close()
            return response
        if not chunk:
            return response
        await response.write(chunk)


def _broken(call: Call, target: Target, cause: str) -> ApiError:
    message = f"{who(call, target)} failed mid-stream: {cause}. Send the request again, and see `lobesctl logs`."
    return ApiError(502, "upstream_unavailable", message)
