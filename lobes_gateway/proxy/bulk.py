"""A large embedding request goes out in slices, so that a query waits for one slice and not for all of it."""

import asyncio
import io
import itertools
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing

from aiohttp import web
from msgspec import Raw, structs
from multidict import CIMultiDict

from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError, unavailable
from lobes_gateway.http.buffers import BufferReservation
from lobes_gateway.http.payload import Payload
from lobes_gateway.proxy import pooling
from lobes_gateway.proxy.attempts import first_answer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import forward
from lobes_gateway.proxy.joined_reply import JoinedReply, Vectors
from lobes_gateway.proxy.slices import Slice, Texts
from lobes_gateway.proxy.targets import Targets, set_target
from lobes_gateway.proxy.turns import AT_ONCE, Turns
from lobes_gateway.proxy.upstream_failure import AttemptFailed
from lobes_gateway.proxy.whole import whole
from lobes_gateway.routing.resolve import ModelRoute

AHEAD = 4  # slices that may wait to be joined, for each that may be open. A slow replica then holds back the others.

Outcome = Vectors | web.StreamResponse | None  # of a slice: its vectors, a refusal, or None if no text was left for it


async def embed(
    ctx: RequestContext, route: ModelRoute, payload: Payload, adjust: pooling.Adjustment | None
) -> web.StreamResponse | None:
    """Answer a bulk request. None means that it is to be sent whole."""
    if ctx.marker is not None or ctx.override:  # a peer has cut it already, or the caller insists on this host's lane
        return None
    texts = await Texts.of(payload, ctx.reserve_buffer())
    if texts is None or texts.fitting(_turns(ctx, next(iter(Targets(ctx, route)))).size) == len(texts):
        return None
    # A deploy may give the name another model meanwhile, and one reply must not have the vectors of two.
    pinned = structs.replace(route, by_id=True)
    try:
        return await Bulk(ctx, pinned, payload, texts, adjust).answer()
    except ApiError as error:
        if error.code != "model_not_found" or route.by_id:
            raise
        message = f"{route.destination.name} got another model during this request. Send it again."
        raise unavailable(message, ctx.config.settings.retry_after) from None


def _turns(ctx: RequestContext, target: Target) -> Turns:
    return ctx.gateway.turns[target.host, target.lane, target.model.id]


class IdlestFirst(Targets):
    """The targets, after that usable one which has the fewest of this gateway's requests."""

    def __iter__(self) -> Iterator[Target]:
        in_flight = self.ctx.gateway.monitor.in_flight
        if usable := self.usable():
            yield min(usable, key=lambda target: (len(in_flight[target.host, target.lane]), target.host or ""))
        yield from super().__iter__()

    def usable(self) -> list[Target]:
        return [target for target in super().__iter__() if self.ctx.gateway.monitor.of(target).usable]


class Bulk:
    """One bulk request. Its slices are sent side by side, and joined in order."""

    def __init__(
        self, ctx: RequestContext, route: ModelRoute, payload: Payload, texts: Texts, adjust: pooling.Adjustment | None
    ) -> None:
        self._ctx, self._route, self._payload, self._texts, self._adjust = ctx, route, payload, texts, adjust
        self._numbers = itertools.count(1)
        self._unjoined: deque[asyncio.Task[Outcome]] = deque()
        self._reservation, self._held = ctx.reserve_buffer(), 0

    async def answer(self) -> web.StreamResponse:
        reply = JoinedReply(self._ctx)
        try:
            while self._texts or self._unjoined:
                await asyncio.wait(self._start_slices(), return_when=asyncio.FIRST_COMPLETED)
                # In order, so that an error is that of the first bad text.
                while self._unjoined and self._unjoined[0].done():
                    done = self._unjoined.popleft().result()
                    if isinstance(done, web.StreamResponse):
                        return reply.refused(done)
                    if done is not None:
                        self._hold(-len(done.entries))
                        await reply.add(done)
            return await reply.end()
        finally:
            for task in self._unjoined:
                task.cancel()
            await asyncio.gather(*self._unjoined, return_exceptions=True)
            self._unjoined.clear()

    def _start_slices(self) -> list[asyncio.Task[Outcome]]:
        """Start as many slices as keep each usable copy busy, and return all that are open."""
        opened = [task for task in self._unjoined if not task.done()]
        most = AT_ONCE * max(len(IdlestFirst(self._ctx, self._route).usable()), 1) if self._texts else 0
        while len(opened) < most and len(self._unjoined) < AHEAD * most:
            opened.append(asyncio.create_task(self._next_slice()))
            self._unjoined.append(opened[-1])
        return opened

    async def _next_slice(self) -> Outcome:
        if not self._texts:
            return None
        # A slice fails over as a request of its own, also once the caller's reply has begun. vLLM needs ids to differ.
        own_id = f"{self._ctx.id}.{next(self._numbers)}"
        ctx = structs.replace(self._ctx, id=own_id, headers={}, peer=None, response=None)
        targets = IdlestFirst(ctx, self._route)
        cut, embedded = self._texts.cut(_turns(ctx, next(iter(targets))).size), list[Vectors]()

        async def send(target: Target) -> web.StreamResponse:
            set_target(self._ctx, target)
            status, headers, body = await self._exchange(ctx, target, cut)
            if status != 200:
                return whole(ctx, target, status, headers, cut.placed(body))
            if self._adjust:
                body = await pooling.adjusted(self._adjust, target, body)
            vectors = Vectors.of(cut, headers, body)
            if vectors is None:
                raise AttemptFailed("its reply does not have one vector for each text")
            self._hold(len(vectors.entries))
            embedded.append(vectors)
            return web.Response()

        response = await first_answer(ctx, targets, send)
        return embedded[0] if embedded else response

    async def _exchange(self, ctx: RequestContext, target: Target, cut: Slice) -> tuple[int, CIMultiDict[str], bytes]:
        """Send a slice when its turn has come, and return the whole reply."""
        turns, body = _turns(ctx, target), io.BytesIO()
        reservation = BufferReservation(ctx.gateway.buffers, ctx.config, ctx.caller.name)
        async with turns.take(ctx.caller.name):
            try:
                reservation.require(2 * len(cut.texts))  # they are copied into a list, and that into a body
                fields = target.fields | {"input": Raw(b"".join((b"[", cut.texts, b"]")))}
                began = time.monotonic()
                with closing(await forward(ctx, target, self._payload.with_model(target.model.id, fields))) as reply:
                    while chunk := await reply.read_some():
                        body.write(chunk)
                        reservation.require(2 * len(cut.texts) + body.tell())
            finally:
                reservation.release()
        if reply.status == 200:
            turns.learn(cut.size, time.monotonic() - began)
        return reply.status, reply.headers, body.getvalue()

    def _hold(self, more: int) -> None:
        """Count the vectors that wait to be joined against the gateway's buffers, or raise the 503."""
        self._reservation.require(self._held + more)
        self._held += more
