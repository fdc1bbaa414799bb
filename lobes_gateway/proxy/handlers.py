"""The handler of JSON requests: chat, completions, messages, responses, embeddings and reranking."""

from collections.abc import Mapping
from functools import partial

from aiohttp import web

from lobes_contract.catalog import Task
from lobes_gateway.config.table import Target
from lobes_gateway.proxy import bulk, pooling, responses, slices, tokens
from lobes_gateway.proxy.attempts import first_answer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import forward
from lobes_gateway.proxy.relay import relay
from lobes_gateway.proxy.targets import Targets, find_route, name_tier
from lobes_gateway.usage.meter import PATHS_THAT_ASK, send_asking_for_usage


async def json_request(task: Task, ctx: RequestContext) -> web.StreamResponse:
    """Read a request, resolve its `model`, and relay the first answer. `Server.serve` has checked the key."""
    payload = await ctx.read_json()
    route = find_route(ctx, task)
    targets = Targets(ctx, route)

    adjust = None
    if task == "generate":
        targets.conversation = payload.conversation
        if payload.wants_stream:
            ctx.expect_stream()
    else:
        if task == "embed":
            tokens.check_input(ctx, payload)
        adjust = pooling.adjustment(ctx, task, payload)

    ctx.start_meter()
    if ctx.seal:  # a keyed request of the Responses API
        responses.confine(ctx, payload)
    if ctx.ticket:  # the key has limits
        ctx.ticket.admit_body(ctx.path, payload, route.destination.name)
    if "previous_response_id" in payload.fields:
        await responses.keep_to_holder(ctx, payload, targets)
    if task == "embed" and slices.is_bulk(payload):
        response = await bulk.embed(ctx, route, payload, adjust)
        if response is not None:
            return response

    async def send(target: Target, options: Mapping[str, object] | None = None) -> web.StreamResponse:
        fields = {**target.fields, **options} if options else target.fields
        reply = await forward(ctx, target, payload.with_model(target.model.id, fields))
        if adjust:
            return await pooling.relay_adjusted(ctx, target, reply, adjust)
        if task == "generate" and reply.status != 429:  # whose reason stays `busy`
            name_tier(ctx, route, target, reply.headers)
        return await relay(ctx, target, reply)

    if ctx.meter and "stream" in payload.fields and ctx.path in PATHS_THAT_ASK:
        return await first_answer(ctx, targets, partial(send_asking_for_usage, send, payload, ctx.meter))
    return await first_answer(ctx, targets, send)
