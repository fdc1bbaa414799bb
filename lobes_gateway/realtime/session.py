"""The WebSocket of `/v1/realtime`, relayed message by message. At the first gateway, a Conversation sees each."""

import asyncio
import codecs
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Literal

from aiohttp import ClientWebSocketResponse, WSCloseCode, WSMessage, WSMsgType, web
from aiohttp.http_websocket import WSMessageTextBytes
from multidict import CIMultiDict
from yarl import URL

from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError
from lobes_gateway.http.buffers import MB, BufferReservation
from lobes_gateway.http.client import FAULTS, Rejected, describe
from lobes_gateway.http.headers import RETURNED
from lobes_gateway.proxy.attempts import first_answer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import request_headers, request_url
from lobes_gateway.proxy.targets import Targets, find_route
from lobes_gateway.proxy.upstream_failure import AttemptFailed, timed_out, who
from lobes_gateway.proxy.whole import whole
from lobes_gateway.realtime.conversation import Conversation
from lobes_gateway.realtime.gateway_client import OwnGateway
from lobes_gateway.realtime.lanes import Lanes
from lobes_gateway.realtime.memory import MemoryAccount, footprint
from lobes_gateway.realtime.protocol import APPEND, LINK, refusal
from lobes_gateway.telemetry import bug
from lobes_gateway.usage import media

MAX_MESSAGE = 32 * MB  # above the lane's own limit, so that it is the lane that explains a refusal
DATA = (WSMsgType.TEXT, WSMsgType.BINARY)
CLOSING = 2  # seconds for either side to answer a close
REDIAL = 1  # seconds between a conversation's tries to get stt back

Caller = web.WebSocketResponse[Literal[False]]
Message = WSMessage | WSMessageTextBytes


async def realtime(ctx: RequestContext) -> web.StreamResponse:
    # Without autoclose, the caller's close reaches the lane before the caller is free to hang up.
    # Its text stays bytes: as a string, one emoji would make a message four times as large.
    caller: Caller = web.WebSocketResponse(
        max_msg_size=MAX_MESSAGE,
        compress=False,
        autoclose=False,
        protocols=("realtime",),
        timeout=CLOSING,
        decode_text=False,
    )
    if not caller.can_prepare(ctx.request):
        message = "/v1/realtime is a WebSocket. Connect with a WebSocket client, or POST to /v1/audio/transcriptions."
        raise ApiError(426, "upgrade_required", message, {"Upgrade": "websocket"})
    ctx.start_meter()
    if ctx.marker is not None:
        return await Session(ctx, caller, None).run(Targets(ctx, find_route(ctx, "stt")))
    lanes = Lanes(ctx)
    targets = Targets(ctx, find_route(ctx, "stt", model=lanes.stt or "stt"))
    reservation = ctx.reserve_buffer()
    memory = MemoryAccount(partial(_hold, ctx, reservation))
    conversation = Conversation(OwnGateway(ctx, lanes, memory), memory, ctx.request.query.get("model"))
    try:
        return await Session(ctx, caller, conversation).run(targets)
    finally:
        conversation.close()
        reservation.release()  # now, since the last error may wait for a caller that does not read


def _hold(ctx: RequestContext, reservation: BufferReservation, size: int) -> bool:
    """Grow or shrink a reservation to `size`, and end the session if there is no room."""
    if not reservation.hold(size):
        ctx.interrupt(reservation.refusal())
    return ctx.interruption is None


class Session:
    """One WebSocket session. It ends with its connection to stt, unless it is a conversation, which reconnects."""

    def __init__(self, ctx: RequestContext, caller: Caller, conversation: Conversation | None) -> None:
        self._ctx, self._caller, self._conversation = ctx, caller, conversation
        self._inward, self._outward, self._framed = ctx.reserve_buffer(), ctx.reserve_buffer(), ctx.reserve_buffer()
        self._unsent = 0  # bytes that came from the caller and have not yet gone to the lane
        self._lane: ClientWebSocketResponse | None = None
        self._owed = asyncio.timeout(None)  # runs while the lane owes an event
        self._lost: ApiError | None = None  # why the lane has gone
        self._tasks: list[asyncio.Task[None]] = []  # the first reads the caller

    async def run(self, targets: Targets) -> web.StreamResponse:
        """Relay until either side closes."""
        try:
            response = await first_answer(self._ctx, targets, self._attempt)
            if self._lost and self._conversation and self._conversation.active:
                self._start(self._redial(self._conversation, targets))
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
            self._ctx.interrupt(bug(fault))

    async def _redial(self, conversation: Conversation, targets: Targets) -> None:
        while True:
            if self._lost:
                conversation.lose_stt(self._lost)
                self._lost = None
            await asyncio.sleep(REDIAL)
            with suppress(ApiError):
                await first_answer(self._ctx, targets, self._attempt)

    async def _attempt(self, target: Target) -> web.StreamResponse:
        ctx = self._ctx
        url, headers = request_url(ctx, target), request_headers(ctx, target)
        if target.adopted and target.model.runtime == "adopted":  # a server whose model the inventory names
            url = str(URL(url, encoded=True).update_query(model=target.model.id))
        try:
            lane = await ctx.gateway.client.websocket(url, headers, MAX_MESSAGE, ctx.config.settings)
        except Rejected as reply:
            return whole(ctx, target, reply.status, CIMultiDict(RETURNED.of(reply.headers)), reply.body)
        except FAULTS as fault:
            if ctx.response is None:
                raise
            raise AttemptFailed(describe(fault), engines=0) from None
        try:
            # A session begins with an event of the lane's.
            async with asyncio.timeout(ctx.config.settings.read_timeout) as self._owed:
                self._lane = lane
                await self._begin()
                await self._receive(target, lane)
            if self._caller.close_code is not None:
                await self._tasks[0]  # which closes the lane with the caller's code
        except TimeoutError:
            self._lost = timed_out(ctx, target)
        finally:
            self._lane = None
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSING):
                    await lane.close(code=WSCloseCode.GOING_AWAY)
        return self._caller

    async def _begin(self) -> None:
        ctx, conversation = self._ctx, self._conversation
        if ctx.response is None:
            await ctx.begin(self._caller)
            ctx.mark_first_byte()
            ctx.request.connection.admit = self._admit
            if ctx.meter:
                ctx.meter.answered = True
            self._start(self._send())
            if conversation:
                self._start(self._deliver(conversation))
        elif conversation:
            conversation.regain_stt()
            await self._flush(conversation)

    def _admit(self, size: int) -> bool:
        """Count the caller's bytes as they arrive, since aiohttp shows a message only when it is whole."""
        self._unsent += size
        return _hold(self._ctx, self._inward, self._unsent)

    def _expect(self) -> None:
        if self._lane and self._owed.when() is None:
            self._owed.reschedule(asyncio.get_running_loop().time() + self._ctx.config.settings.read_timeout)

    async def _send(self) -> None:
        with suppress(ConnectionError):
            while (message := await self._caller.receive()).type in DATA:
                if message.type is WSMsgType.TEXT and not _is_utf8(message.data):
                    message = WSMessage(WSMsgType.CLOSE, WSCloseCode.INVALID_TEXT, "")
                    break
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

    async def _forward(self, message: Message) -> None:
        text, conversation = message.type is WSMsgType.TEXT, self._conversation
        if text and conversation and await conversation.takes_from_client(message.data):
            await self._flush(conversation)
        elif conversation and self._ctx.caller.limits and LINK.search(message.data):
            # A conversation of ours sends only text, but an adopted stt may hold conversations itself.
            await conversation.refuse(refusal(media.REFUSAL))
        elif self._lane:
            if text and APPEND.encode() not in message.data:  # the one event to which the protocol owes no reply
                self._expect()
            await self._to_lane(self._lane, message.data, message.type)

    async def _flush(self, conversation: Conversation) -> None:
        if conversation.awaits_stt:
            self._expect()
        while self._lane and (message := conversation.stt_queue.take()):
            await self._to_lane(self._lane, message, WSMsgType.TEXT)

    async def _to_lane(self, lane: ClientWebSocketResponse, data: bytes, kind: WSMsgType) -> None:
        """Send a message. It is masked into a copy, which waits in the transport while the lane does not read."""
        try:
            if _hold(self._ctx, self._framed, len(data)):
                await lane.send_frame(data, kind)
        finally:
            self._framed.release()

    async def _deliver(self, conversation: Conversation) -> None:
        with suppress(ConnectionError):
            await conversation.outbox.deliver(partial(self._caller.send_frame, opcode=WSMsgType.TEXT))

    async def _receive(self, target: Target, lane: ClientWebSocketResponse) -> None:
        ctx, conversation = self._ctx, self._conversation
        with suppress(ConnectionError):
            while (message := await lane.receive()).type in DATA:
                self._owed.reschedule(None)
                self._outward.require(footprint(message.data))
                text = message.type is WSMsgType.TEXT
                if text and ctx.meter:
                    ctx.meter.message(message.data)
                if not (text and conversation and conversation.takes_from_stt(message.data)):
                    await self._caller.send_frame(message.data.encode() if text else message.data, message.type)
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
                self._lost = ApiError(502, "upstream_unavailable", f"{who(ctx, target)} dropped the session. {remedy}")


def _is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        for _ in codecs.iterdecode((data[start : start + MB] for start in range(0, len(data), MB)), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _closed_with(last: Message) -> tuple[int | None, bytes]:
    """Return the close code, unless that side sent none, and its reason."""
    if last.type is not WSMsgType.CLOSE:
        return None, b""
    return last.data or WSCloseCode.OK, (last.extra or "").encode()
