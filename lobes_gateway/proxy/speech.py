"""The speech routes over HTTP. Their bodies are read only where `model` can make a difference."""

from collections.abc import AsyncIterator

from aiohttp import web

from lobes_contract.catalog import Task
from lobes_gateway.config.table import Target
from lobes_gateway.errors import bad_request
from lobes_gateway.http import form
from lobes_gateway.http.body import MAX_REPLAY, BodyReader
from lobes_gateway.http.buffers import MB, BufferReservation
from lobes_gateway.http.connection import Pieces
from lobes_gateway.http.payload import Payload
from lobes_gateway.proxy.attempts import first_answer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import forward, request_headers, request_url
from lobes_gateway.proxy.relay import relay
from lobes_gateway.proxy.targets import Targets, find_route
from lobes_gateway.proxy.upstream_failure import AttemptFailed
from lobes_gateway.routing.resolve import ModelRoute

LOOKAHEAD = MAX_REPLAY // 2  # bytes of an upload that are held while its `model` is looked for


async def speech(ctx: RequestContext) -> web.StreamResponse:
    reservation = ctx.reserve_buffer()
    body = await BodyReader(ctx.request, ctx.config.settings, reservation).whole()
    if _name_matters(ctx, "tts"):
        ctx.payload = Payload(body)
    route = find_route(ctx, "tts")
    ctx.payload = None  # its text is no prompt to count
    ctx.start_meter()

    async def send(target: Target) -> web.StreamResponse:
        pieces: Pieces = (body,)
        if _has_own_model(ctx, target):
            reservation.require(2 * len(body))  # with the rewritten copy
            pieces = Payload(body).with_model(target.model.id)
        return await relay(ctx, target, await forward(ctx, target, pieces, is_json=False))

    return await first_answer(ctx, Targets(ctx, route), send)


async def voices(ctx: RequestContext) -> web.StreamResponse:
    async def send(target: Target) -> web.StreamResponse:
        return await relay(ctx, target, await forward(ctx, target, (), is_json=False))

    return await first_answer(ctx, Targets(ctx, find_route(ctx, "tts")), send)


async def transcription(ctx: RequestContext) -> web.StreamResponse:
    settings, reservation = ctx.config.settings, ctx.reserve_buffer()
    reader = BodyReader(ctx.request, settings, reservation)
    reader.expect_upload()
    boundary = form.boundary_of(ctx.request.headers.get("Content-Type", ""))
    model, may_come_later = None, False
    if boundary and _name_matters(ctx, "stt"):
        model, may_come_later = await _early_model(reader, reservation, boundary)
    route = find_route(ctx, "stt", model=model)
    ctx.start_meter()

    async def send(target: Target) -> web.StreamResponse:
        if not reader.replayable:
            raise AttemptFailed("the upload is too long to be sent a second time", temporary=True)
        headers, chunks, length = request_headers(ctx, target), reader.stream(), reader.length
        if boundary and may_come_later:
            chunks = _checking_late_model(ctx, route, target, chunks, boundary)
        if boundary and _has_own_model(ctx, target):
            chunks, length = form.with_model(target.model.id, chunks, boundary), None
        reply = await ctx.gateway.client.upload(request_url(ctx, target), headers, chunks, settings, length)
        return await relay(ctx, target, reply)

    return await first_answer(ctx, Targets(ctx, route), send)


def _name_matters(ctx: RequestContext, task: Task) -> bool:
    """Return whether a speech request's `model` could choose a lane or model, so that its body must be read."""
    return ctx.marker is None and task in ctx.gateway.folder.config.table.tasks_with_choice


async def _early_model(reader: BodyReader, reservation: BufferReservation, boundary: bytes) -> tuple[str | None, bool]:
    """Return the `model` in the start of an upload, and whether one may yet follow. The reader keeps what is read."""
    finder, size = form.ModelFinder(boundary), 0
    async for chunk in reader.stream():
        if not reader.replayable:
            raise reservation.refusal()
        finder.feed(chunk)
        size += len(chunk)
        if finder.model is not None or size > LOOKAHEAD:
            return finder.model, finder.model is None
    return None, False


async def _checking_late_model(
    ctx: RequestContext, route: ModelRoute, target: Target, chunks: AsyncIterator[bytes], boundary: bytes
) -> AsyncIterator[bytes]:
    """Pass an upload on, but break it off if a `model` after its file names another than the target."""
    finder, checked = form.ModelFinder(boundary), False
    async for chunk in chunks:
        finder.feed(chunk)
        if finder.model is not None and not checked:
            wanted, checked = find_route(ctx, "stt", model=finder.model).destination, True
            if wanted.name != route.destination.name or (wanted.only and not wanted.only.matches(target.model)):
                raise bad_request(
                    f"`model` came after more than {LOOKAHEAD // MB} MB of the form. Send it before `file`."
                )
        yield chunk


def _has_own_model(ctx: RequestContext, target: Target) -> bool:
    """Return whether this is an adopted server whose model the inventory names. Our own speech lanes take any name."""
    role = ctx.config.catalog.roles.get(target.lane)
    return target.adopted and (role is None or target.model.id != role.default.id)
