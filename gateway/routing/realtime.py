"""The WebSocket of `/v1/realtime`, relayed message by message. Where it enters the mesh, a conversation listens in."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMessage, WSMsgType, web

from gateway.config.table import Target
from gateway.conversation.conversation import Conversation
from gateway.conversation.errands import Errands
from gateway.conversation.protocol import APPEND
from gateway.errors import ApiError
from gateway.routing.attempts import AttemptFailed, first_answer, timed_out, who
from gateway.routing.choosing import choose, targets
from gateway.server.buffers import MB
from gateway.server.call import Call
from gateway.telemetry import bug
from gateway.upstream.client import FAULTS, Rejected, describe
from gateway.upstream.relay import reply_headers, request_headers, request_url, whole

MAX_MESSAGE = 32 * MB  # above the lane's own limit, so that it is the lane that explains a refusal
DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
CLOSING = 2  # seconds for either side to answer a close
REDIAL = 1  # seconds between a conversation's tries to get stt back


async def realtime(call: Call) -> web.StreamResponse:
    # Without autoclose, the caller's close reaches the lane before the caller is free to hang up.
    caller = web.WebSocketResponse(
        max_msg_size=MAX_MESSAGE, compress=False, autoclose=False, protocols=("realtime",), timeout=CLOSING
    )
    if not caller.can_prepare(call.request):
        message = "/v1/realtime is a WebSocket. Connect with a WebSocket client, or POST to /v1/audio/transcriptions."
        raise ApiError(426, "upgrade_required", message, {"Upgrade": "websocket"})
    call.start_meter()
    order = targets(call, choose(call, "stt"))
    if call.marker is not None:
        return await Session(call, caller, None).run(order)
    conversation = Conversation(Errands(call), call.request.query.get("model"))
    try:
        return await Session(call, caller, conversation).run(order)
    finally:
        conversation.close()


class Session:
    """It lasts as long as its connection to stt. Once it is a conversation, it outlasts that, and dials again."""

    def __init__(self, call: Call, caller: web.WebSocketResponse, conversation: Conversation | None) -> None:
        self._call, self._caller, self._conversation = call, caller, conversation
        self._inward, self._outward, self._kept = call.share(), call.share(), call.share()
        self._unsent = 0  # bytes that came from the caller and have not yet gone to the lane
        self._lane: ClientWebSocketResponse | None = None
        self._owed = asyncio.timeout(None)  # runs while the lane owes an event
        self._lost: ApiError | None = None  # why the lane has gone
        self._tasks: list[asyncio.Task[None]] = []  # the first reads the caller

    async def run(self, order: Iterable[Target]) -> web.StreamResponse:
        """Relay until either side closes."""
        try:
            response = await first_answer(self._call, order, self._attempt)
            if self._lost and self._conversation and self._conversation.active:
                self._start(self._redial(self._conversation, order))
            elif self._lost:
                raise self._lost
            if self._tasks:
                await self._tasks[0]
            return response
        finally:
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (fault := task.exception()):
            self._call.interrupt(bug(fault))

    async def _redial(self, conversation: Conversation, order: Iterable[Target]) -> None:
        while True:
            if self._lost:
                conversation.lose_stt(self._lost)
                self._lost = None
            await asyncio.sleep(REDIAL)
            with suppress(ApiError):
                await first_answer(self._call, order, self._attempt)

    async def _attempt(self, target: Target) -> web.StreamResponse:
        call = self._call
        url, headers = request_url(call, target), request_headers(call, target)
        try:
            lane = await call.gateway.client.websocket(url, headers, MAX_MESSAGE, call.config.settings)
        except Rejected as reply:
            return whole(call, target, reply.status, reply_headers(reply.status, reply.headers, {}), reply.body)
        except FAULTS as fault:
            if call.response is None:
                raise
            raise AttemptFailed(describe(fault), engines=0) from None
        try:
            # A session begins with an event of the lane's.
            async with asyncio.timeout(call.config.settings.read_timeout) as self._owed:
                self._lane = lane
                await self._begin()
                await self._receive(target, lane)
            if self._caller.close_code is not None:
                await self._tasks[0]  # which closes the lane with the caller's code
        except TimeoutError:
            self._lost = timed_out(call, target)
        finally:
            self._lane = None
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING):
                    await lane.close(code=WSCloseCode.GOING_AWAY)
        return self._caller

    async def _begin(self) -> None:
        call, conversation = self._call, self._conversation
        if call.response is None:
            await call.begin(self._caller)
            call.mark_first_byte()
            call.connection.admit = self._admit
            if call.meter:
                call.meter.answered = True
            self._start(self._send())
            if conversation:
                self._start(self._deliver(conversation))
        elif conversation:
            conversation.regain_stt()
            await self._flush(conversation)

    def _admit(self, size: int) -> bool:
        """Counted as it arrives, since aiohttp shows a message only once it holds all of it."""
        self._unsent += size
        if not self._inward.hold(self._unsent):
            self._call.interrupt(self._inward.refusal())
        return self._call.interruption is None

    def _expect(self) -> None:
        if self._lane and self._owed.when() is None:
            self._owed.reschedule(asyncio.get_running_loop().time() + self._call.config.settings.read_timeout)

    async def _send(self) -> None:
        with suppress(ConnectionError):
            while (message := await self._caller.receive()).type in DATA:
                arrived = self._unsent
                with suppress(ConnectionError):  # of the lane, whose end `_receive` sees too
                    await self._forward(message)
                del message  # which would else be held until the next one comes
                self._unsent -= arrived
                self._inward.hold(self._unsent)
            code, reason = _closed_with(message)
            if self._conversation:
                self._conversation.close()  # before the wait for an stt that may hang
            if self._lane:
                await self._lane.close(code=code or WSCloseCode.GOING_AWAY, message=reason)
            await self._caller.close(code=code or WSCloseCode.GOING_AWAY)

    async def _forward(self, message: WSMessage) -> None:
        text, conversation = message.type is WSMsgType.TEXT, self._conversation
        if text and conversation and await conversation.takes_from_client(message.data):
            await self._flush(conversation)
        elif self._lane:
            if text and APPEND not in message.data:  # the one event to which the protocol owes no reply
                self._expect()
            await _pass_on(message, self._lane)

    async def _flush(self, conversation: Conversation) -> None:
        if not self._kept.hold(conversation.size):
            self._call.interrupt(self._kept.refusal())
        if conversation.awaits_stt:
            self._expect()
        while self._lane and conversation.link.outgoing:
            await self._lane.send_str(conversation.link.outgoing.popleft())

    async def _deliver(self, conversation: Conversation) -> None:
        with suppress(ConnectionError):
            await conversation.outbox.deliver(self._caller.send_str)

    async def _receive(self, target: Target, lane: ClientWebSocketResponse) -> None:
        call, conversation = self._call, self._conversation
        with suppress(ConnectionError):
            while (message := await lane.receive()).type in DATA:
                self._owed.reschedule(None)
                if not self._outward.hold(len(message.data)):
                    raise self._outward.refusal()
                text = message.type is WSMsgType.TEXT
                if text and call.meter:
                    call.meter.message(message.data)
                if not (text and conversation and conversation.takes_from_stt(message.data)):
                    await _pass_on(message, self._caller)
                elif conversation.awaits_stt:
                    self._expect()
                del message
                self._outward.release()
            code, reason = _closed_with(message)
            if isinstance(lane.exception(), TimeoutError):
                raise TimeoutError
            if self._caller.close_code is not None:
                return
            talking = conversation and conversation.active
            if code is not None and not talking:
                await self._caller.close(code=code, message=reason)
            else:
                remedy = "See `lobesctl logs`." if talking else "Connect again, and see `lobesctl logs`."
                self._lost = ApiError(502, "upstream_unavailable", f"{who(call, target)} dropped the session. {remedy}")


async def _pass_on(message: WSMessage, sink: web.WebSocketResponse | ClientWebSocketResponse) -> None:
    await (sink.send_str if message.type is WSMsgType.TEXT else sink.send_bytes)(message.data)


def _closed_with(last: WSMessage) -> tuple[int | None, bytes]:
    """The close code, unless that side sent none, and its reason."""
    if last.type is not WSMsgType.CLOSE:
        return None, b""
    return last.data or WSCloseCode.OK, (last.extra or "").encode()
