"""The WebSocket of `/v1/realtime`, relayed message by message."""

import asyncio
import math
import time
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMessage, WSMsgType, web

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.attempts import first_answer, timed_out, who
from gateway.routing.choosing import choose, targets
from gateway.server.buffers import MB
from gateway.server.call import Call
from gateway.upstream.client import Rejected
from gateway.upstream.relay import reply_headers, request_headers, request_url, whole

MAX_MESSAGE = 32 * MB  # above the lane's own limit, so that it is the lane that explains a refusal
DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
UNANSWERED = "input_audio_buffer.append"  # the one event of a client to which the protocol owes no reply
WATCH_INTERVAL = 0.5
CLOSING = 2  # seconds for either side to answer a close


async def realtime(call: Call) -> web.StreamResponse:
    # Without autoclose, the caller's close reaches the lane before the caller is free to hang up.
    caller = web.WebSocketResponse(
        max_msg_size=MAX_MESSAGE, compress=False, autoclose=False, protocols=("realtime",), timeout=CLOSING
    )
    if not caller.can_prepare(call.request):
        message = "/v1/realtime is a WebSocket. Connect with a WebSocket client, or POST to /v1/audio/transcriptions."
        raise ApiError(426, "upgrade_required", message, {"Upgrade": "websocket"})

    meter = call.start_meter()

    async def attempt(target: Target) -> web.StreamResponse:
        url, headers = request_url(call, target), request_headers(call, target)
        try:
            lane = await call.gateway.client.websocket(url, headers, MAX_MESSAGE, call.config.settings)
        except Rejected as reply:
            return whole(call, target, reply.status, reply_headers(reply.status, reply.headers, {}), reply.body)
        try:
            await call.begin(caller)
            call.mark_first_byte()
            if meter:
                meter.answered = True
            error = await Session(call, target, caller, lane).run()
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING):
                    await lane.close(code=WSCloseCode.GOING_AWAY)
        return await call.fail(error) if error else caller

    return await first_answer(call, targets(call, choose(call, "stt")), attempt)


class Session:
    def __init__(
        self, call: Call, target: Target, caller: web.WebSocketResponse, lane: ClientWebSocketResponse
    ) -> None:
        self._call, self._target, self._caller, self._lane = call, target, caller, lane
        self._inward, self._outward = call.share(), call.share()
        self._unsent = 0  # bytes that came from the caller and have not yet gone to the lane
        self._owed_since = time.monotonic()  # a session begins with an event of the lane's
        self._refused = False

    async def run(self) -> ApiError | None:
        """Relay until either side closes. Return the error that the caller is still to be told."""
        self._call.connection.admit = self._admit
        error = None
        try:
            async with asyncio.TaskGroup() as group:
                watch = group.create_task(self._watch())
                await asyncio.wait([group.create_task(self._send()), group.create_task(self._receive())])
                watch.cancel()
        except* ApiError as errors:
            error = next(each for each in errors.exceptions if isinstance(each, ApiError))
        return error

    def _admit(self, size: int) -> bool:
        """Counted as it arrives, since aiohttp shows a message only once it holds all of it."""
        self._unsent += size
        self._refused = self._refused or not self._inward.hold(self._unsent)
        return not self._refused

    async def _watch(self) -> None:
        call = self._call
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            if self._refused:
                raise self._inward.refusal()
            if time.monotonic() - self._owed_since > call.config.settings.read_timeout:
                raise timed_out(call, self._target)

    async def _send(self) -> None:
        with suppress(ConnectionError):
            while (message := await self._caller.receive()).type in DATA:
                if message.type is WSMsgType.TEXT and UNANSWERED not in message.data:
                    self._owed_since = min(self._owed_since, time.monotonic())
                arrived = self._unsent
                await _pass_on(message, self._lane)
                del message  # which would else be held until the next one comes
                self._unsent -= arrived
                self._inward.hold(self._unsent)
            code, reason = _closed_with(message)
            await self._lane.close(code=code or WSCloseCode.GOING_AWAY, message=reason)
            await self._caller.close(code=code or WSCloseCode.GOING_AWAY)

    async def _receive(self) -> None:
        call, target = self._call, self._target
        with suppress(ConnectionError):
            while (message := await self._lane.receive()).type in DATA:
                self._owed_since = math.inf
                if not self._outward.hold(len(message.data)):
                    raise self._outward.refusal()
                if call.meter and message.type is WSMsgType.TEXT:
                    call.meter.message(message.data)
                await _pass_on(message, self._caller)
                del message
                self._outward.release()
            code, reason = _closed_with(message)
            if code is not None:
                await self._caller.close(code=code, message=reason)
            elif isinstance(self._lane.exception(), TimeoutError):
                raise timed_out(call, target)
            elif self._caller.close_code is None:
                cause = f"{who(call, target)} dropped the session. Connect again, and see `lobesctl logs`."
                raise ApiError(502, "upstream_unavailable", cause)


async def _pass_on(message: WSMessage, sink: web.WebSocketResponse | ClientWebSocketResponse) -> None:
    await (sink.send_str if message.type is WSMsgType.TEXT else sink.send_bytes)(message.data)


def _closed_with(last: WSMessage) -> tuple[int | None, bytes]:
    """The close code, unless that side sent none, and its reason."""
    if last.type is not WSMsgType.CLOSE:
        return None, b""
    return last.data or WSCloseCode.OK, (last.extra or "").encode()
