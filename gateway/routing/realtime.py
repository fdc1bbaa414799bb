"""The WebSocket of `/v1/realtime`, relayed message by message."""

import asyncio
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMsgType, web

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.attempts import first_answer, who
from gateway.routing.choosing import choose, targets
from gateway.server.call import Call
from gateway.server.intake import MB
from gateway.upstream.client import Rejected
from gateway.upstream.relay import request_headers, request_url, whole

Socket = web.WebSocketResponse | ClientWebSocketResponse
MAX_MESSAGE = 32 * MB  # above the lane's own limit, so that it is the lane that explains a refusal


async def realtime(call: Call) -> web.StreamResponse:
    # Without autoclose, the caller's close reaches the lane before the caller is free to hang up.
    caller = web.WebSocketResponse(max_msg_size=MAX_MESSAGE, compress=False, autoclose=False, protocols=("realtime",))
    if not caller.can_prepare(call.request):
        message = "/v1/realtime is a WebSocket. Connect with a WebSocket client, or POST to /v1/audio/transcriptions."
        raise ApiError(426, "upgrade_required", message, {"Upgrade": "websocket"})

    async def attempt(target: Target) -> web.StreamResponse:
        url, headers = request_url(call, target), request_headers(call, target)
        try:
            lane = await call.gateway.client.websocket(url, headers, MAX_MESSAGE, call.config.settings)
        except Rejected as rejected:
            return whole(call, target, rejected.reply, rejected.body, {})
        async with lane:
            await call.begin(caller)
            call.mark_first_byte()
            async with asyncio.TaskGroup() as both:
                both.create_task(_send(caller, lane))
                both.create_task(_receive(call, target, lane, caller))
        return caller

    return await first_answer(call, targets(call, choose(call, "stt")), attempt)


async def _send(caller: web.WebSocketResponse, lane: ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        code, reason = await _pump(caller, lane)
        await lane.close(code=code or WSCloseCode.GOING_AWAY, message=reason)
        await caller.close(code=code or WSCloseCode.GOING_AWAY)


async def _receive(call: Call, target: Target, lane: ClientWebSocketResponse, caller: web.WebSocketResponse) -> None:
    with suppress(ConnectionError):
        code, reason = await _pump(lane, caller)
        if code is None and caller.close_code is not None:
            return
        if code is None:
            message = f"{who(call, target)} dropped the session. Connect again, and see `lobesctl logs`."
            error = ApiError(502, "upstream_unavailable", message)
            call.outcome = error.code
            await caller.send_json({"type": "error", "event_id": f"event_{call.id}", "error": error.fields})
        await caller.close(code=code or WSCloseCode.INTERNAL_ERROR, message=reason)


async def _pump(source: Socket, sink: Socket) -> tuple[int | None, bytes]:
    """Pass messages on until the source ends. Return its close code, unless it sent none, and its reason."""
    while True:
        message = await source.receive()
        if message.type is WSMsgType.TEXT:
            await sink.send_str(message.data)
        elif message.type is WSMsgType.BINARY:
            await sink.send_bytes(message.data)
        elif message.type is WSMsgType.CLOSE:
            return message.data or WSCloseCode.OK, (message.extra or "").encode()
        else:
            return None, b""
