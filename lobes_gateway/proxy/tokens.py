"""Token ids, which mean something to one model only: the routes that make and read them, and their use as input."""

import re

from aiohttp import web

from lobes_contract.status import TOKEN_ID_RISK
from lobes_gateway.config.table import Target
from lobes_gateway.errors import ApiError
from lobes_gateway.http.payload import Payload
from lobes_gateway.proxy.attempts import first_answer
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import forward
from lobes_gateway.proxy.relay import relay
from lobes_gateway.proxy.targets import Targets, find_route
from lobes_gateway.routing.resolve import task_of
from lobes_gateway.telemetry import log
from lobes_gateway.usage.media import check_inline

IDS = re.compile(rb"\[\s*(?:\[\s*)?\d")


async def tokenizer(ctx: RequestContext) -> web.StreamResponse:
    """Relay `/tokenize` or `/detokenize`, to a lane of any task."""
    payload = await ctx.read_json()
    route = find_route(ctx, task_of(ctx.gateway.folder.config.table, payload.model, ctx.marker))
    if ctx.caller.limits:
        check_inline(payload)

    async def send(target: Target) -> web.StreamResponse:
        return await relay(ctx, target, await forward(ctx, target, payload.with_model(target.model.id)))

    # The fallback lane has another vocabulary.
    targets = Targets(ctx, route, fits=lambda target: target.name == route.destination.name)
    return await first_answer(ctx, targets, send)


def check_input(ctx: RequestContext, payload: Payload) -> None:
    """Refuse token ids as the input to embed, unless the settings allow them. Only the first gateway checks."""
    if ctx.marker is not None or not IDS.match(payload.fields.get("input", b"")):
        return
    if ctx.config.settings.token_ids == "reject":
        remedy = "If they are this model's own, set lobes_gateway.token_ids: warn."
        raise ApiError(400, "token_ids_refused", f"This gateway takes `input` only as text. {TOKEN_ID_RISK} {remedy}")
    if ctx.caller.name not in ctx.gateway.token_id_keys:
        ctx.gateway.token_id_keys.add(ctx.caller.name)
        log(f"key={ctx.caller.name} sends token ids to {ctx.role}. {TOKEN_ID_RISK}")
