"""Passing on a stream of server-sent events, byte for byte and each as soon as it is whole."""

from contextlib import suppress

from aiohttp import web
from multidict import CIMultiDict

from lobes_gateway.config.table import Target
from lobes_gateway.health.passive import OPENING
from lobes_gateway.health.upstream_errors import blames_caller
from lobes_gateway.http.buffers import MB
from lobes_gateway.http.client import FAULTS
from lobes_gateway.http.reply import Reply, Unfinished
from lobes_gateway.http.sse import ERROR_EVENT, LATE_REFUSAL, Ending, Framer, only_comments
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.upstream_failure import broke_off, failed_mid_stream
from lobes_gateway.proxy.whole import whole

MAX_EVENT = 64 * MB
FIELD_STARTS = b"de"  # of `data` and `event`


class EventRelay:
    """One target's stream. In mid-stream, events go from socket to socket without waking the request's task."""

    __slots__ = ("_ctx", "_ending", "_meter", "_reply", "_seal", "_stream", "_target")

    def __init__(self, ctx: RequestContext, target: Target, reply: Reply) -> None:
        self._ctx, self._target, self._reply = ctx, target, reply
        self._stream, self._meter, self._seal = ctx.expect_stream(), ctx.meter, ctx.seal
        self._ending = Ending(framed=reply.framed)

    async def run(self) -> web.StreamResponse:
        """Relay the stream to its end. Raises AttemptFailed or one of FAULTS only while the caller has had nothing."""
        ctx, target, reply, stream = self._ctx, self._target, self._reply, self._stream
        # A caller that has gone must not count against the lane. aiohttp cancels its request.
        with suppress(ConnectionError):
            await stream.open(reply.headers)
        framer, reservation = Framer(), ctx.reserve_buffer()
        alive = False  # the last piece came from the lane itself, and so restarts the read timeout
        begun = False  # the caller has had content
        while True:
            try:
                taker = self._take_at_once if begun and not framer.pending else None
                chunk = await reply.read_some(renew=alive, taker=taker)
                if not chunk and not self._ending.is_whole(bytes(framer.pending)):
                    raise Unfinished
            except FAULTS as fault:
                if ctx.response is None:
                    raise
                return await ctx.fail(broke_off(ctx, target, fault))
            if not chunk:
                return await self._end(bytes(framer.pending))

            events = framer.feed(chunk)
            if len(framer.pending) > MAX_EVENT:
                return await ctx.fail(failed_mid_stream(ctx, target, f"an event passed {MAX_EVENT // MB} MB"))
            if not reservation.hold(len(framer.pending)):
                return await ctx.fail(reservation.refusal())
            # Comments come from whatever stands in front of a lane, and say nothing of the lane itself.
            alive = not only_comments(events or bytes(framer.pending[:1]))
            ctx.heard += alive
            if not events:
                continue
            if not alive:
                stream.write(events)
                with suppress(ConnectionError):
                    await stream.drain()
                continue
            if not begun:
                if target.host and (refusal := LATE_REFUSAL.search(events)):
                    headers = CIMultiDict({"Content-Type": "application/json"})
                    return whole(ctx, target, int(refusal[1]), headers, refusal[2])
                self._begin()
                begun = True
            self._pass_on(events)
            await stream.drain()

    def _begin(self) -> None:
        self._ctx.commit(self._target)
        self._ctx.response = self._stream.response
        if self._meter:
            self._meter.begin(self._reply.headers)

    def _take_at_once(self, piece: bytes) -> bool:
        """Pass a piece on if it is whole events and the caller keeps up, and return whether it has gone."""
        if piece[0] not in FIELD_STARTS or not piece.endswith(b"\n\n") or self._stream.wire.get_write_buffer_size():
            return False
        self._ctx.heard += 1
        self._pass_on(piece)
        return True

    def _pass_on(self, events: bytes) -> None:
        # An engine sends its 200 before it has run anything, so this is how it fails every stream.
        if self._ctx.heard <= OPENING and ERROR_EVENT.search(events):
            self._note_error(events)
        self._ending.feed(events)
        if self._meter:
            events = self._meter.events(events)
        if events:
            self._stream.write(self._seal.whole(events) if self._seal else events)

    def _note_error(self, events: bytes) -> None:
        ctx = self._ctx
        ctx.outcome = "client_error" if blames_caller(events.decode(errors="replace")) else "server_error"
        if ctx.outcome == "server_error":
            ctx.gateway.monitor.of(self._target).passive.erred()

    async def _end(self, rest: bytes) -> web.StreamResponse:
        ctx = self._ctx
        if ctx.on_content:
            ctx.on_content(self._target)
        ctx.response, rest = self._stream.response, ctx.sealed(rest)
        return await self._stream.end(self._meter.end(rest) if self._meter else rest)
