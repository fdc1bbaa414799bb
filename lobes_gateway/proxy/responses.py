"""Stored responses. Each is in the memory of the engine that made it, so a request about one must reach that engine.

The gateway remembers nothing, and asks each lane. That costs other requests nothing, and survives a gateway swap.
The response's id shows which key owns it: see `usage/seal.py`.
"""

import asyncio
import re
from collections.abc import Iterable

import msgspec
from aiohttp import web
from msgspec import Raw, Struct, structs

from lobes_gateway.config.table import Target
from lobes_gateway.decoding import UNREADABLE, decode_or_none
from lobes_gateway.errors import ApiError, bad_request, unavailable
from lobes_gateway.health.upstream_errors import cause_of
from lobes_gateway.http.client import FAULTS, OWN_CONNECTION, describe
from lobes_gateway.http.payload import Payload
from lobes_gateway.proxy.context import RequestContext
from lobes_gateway.proxy.forward import forward, request_headers
from lobes_gateway.proxy.relay import relay
from lobes_gateway.proxy.targets import Targets, find_route, set_place
from lobes_gateway.proxy.upstream_failure import AttemptFailed, who

ID = re.compile(r"resp_[\w-]{1,300}", re.ASCII)  # sealed or not. It becomes part of a path at the lane.


class StoredResponse(Struct, frozen=True):
    id: str
    model: str = ""


class Lookup(Struct, frozen=True):
    """What a target said when it was asked for a response."""

    target: Target
    response: bytes | None = None
    fault: str | None = None  # why it could not say


class InputItem(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    id: Raw = Raw()

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or (bool(self.id) and self.type is None and self.role is None)


_items = msgspec.json.Decoder(list[InputItem | str])


async def read(ctx: RequestContext) -> web.StreamResponse:
    response_id = _engine_id(ctx, ctx.request.path.split("/")[3])
    holder = await _holder(ctx, response_id)
    if ctx.request.query_string:  # which may ask for the response's events
        return await _pass_on(ctx, holder.target, response_id)
    assert holder.response
    return web.Response(body=ctx.sealed(holder.response), content_type="application/json")


async def cancel(ctx: RequestContext) -> web.StreamResponse:
    response_id = _engine_id(ctx, ctx.request.path.split("/")[3])
    return await _pass_on(ctx, (await _holder(ctx, response_id)).target, f"{response_id}/cancel")


def confine(ctx: RequestContext, payload: Payload) -> None:
    """Refuse the fields that would reach stored data by an id that is not tied to the caller's key."""
    assert ctx.seal
    fields = payload.fields
    if payload.may_want("conversation"):
        raise bad_request("`conversation` cannot be tied to a key. Use `previous_response_id`, or send the history.")
    if bytes(memoryview(fields.get("input", b""))[:1]) == b"[":
        try:
            items = payload.read(fields["input"], _items)
        except UNREADABLE as fault:
            raise bad_request(f"`input` must be a text or a list of items. {fault}.") from None
        if any(isinstance(item, InputItem) and item.is_reference for item in items):
            raise bad_request(
                "An item reference cannot be tied to a key. Send the item itself, as with `store: false`."
            )
    # vLLM takes this for the response's id, and overwrites any response that has it.
    if payload.may_want("request_id"):
        fields["request_id"] = Raw(msgspec.json.encode(ctx.seal.engine_id_for(bytes(fields["request_id"]))))


async def keep_to_holder(ctx: RequestContext, payload: Payload, targets: Targets) -> None:
    """Narrow the targets to the one that holds the request's `previous_response_id`, if it can be found."""
    candidates = list(targets)
    given = payload.fields["previous_response_id"]
    previous = decode_or_none(memoryview(given)[:1024], str) or ""
    if ctx.seal and bytes(memoryview(given)[:5]) not in (b"null", b'""'):
        previous = _engine_id(ctx, previous)
        payload.fields["previous_response_id"] = Raw(msgspec.json.encode(previous))
    if len(candidates) < 2 or not ID.fullmatch(previous):
        return
    holder = next((answer.target for answer in await _ask_all(ctx, candidates, previous) if answer.response), None)
    if holder:
        targets.fits = lambda target: (target.host, target.name) == (holder.host, holder.name)


def _engine_id(ctx: RequestContext, given: str) -> str:
    """Return the id under which an engine would hold a response, or raise the 404 if it is not the caller's."""
    response_id = ctx.seal.open(given) if ctx.seal else given
    if response_id is None:
        raise _not_found()
    return response_id


def _not_found() -> ApiError:
    message = (
        "No running lane holds that response for this key. vLLM stores responses only with "
        "VLLM_ENABLE_RESPONSES_API_STORE=1 in its lane's `env`, and only until it stops."
    )
    return ApiError(404, "response_not_found", message)


async def _holder(ctx: RequestContext, response_id: str) -> Lookup:
    answers = await _ask_all(ctx, _candidates(ctx), response_id)
    if holder := next((answer for answer in answers if answer.response), None):
        ctx.role = holder.target.name
        set_place(ctx, holder.target)
        return holder
    if faults := [f"{who(ctx, answer.target)}: {answer.fault}" for answer in answers if answer.fault]:
        message = f"No lane that answered holds that response, and no answer came from {'; '.join(faults[:4])}."
        raise unavailable(f"{message} Retry shortly.", ctx.config.settings.retry_after)
    raise _not_found()


def _candidates(ctx: RequestContext) -> Iterable[Target]:
    if ctx.marker is not None:
        return Targets(ctx, find_route(ctx, "generate"))
    destinations = ctx.gateway.folder.config.table.destinations.values()
    generating = (each for each in destinations if each.task == "generate" and ctx.caller.may_use(each.name))
    return [target for each in generating for target in (each.local, *each.replicas) if target]


async def _ask_all(ctx: RequestContext, candidates: Iterable[Target], response_id: str) -> list[Lookup]:
    """Ask all running targets at once, until one has the response. A stopped lane has lost what it stored."""
    monitor, answers = ctx.gateway.monitor, []
    running = (each for each in candidates if (monitor.link(each).listed if each.host else monitor.lane(each).up))
    asking = [asyncio.create_task(_ask(ctx, target, response_id)) for target in running]
    try:
        for asked in asyncio.as_completed(asking):
            answers.append(await asked)
            if answers[-1].response:
                break
    finally:
        for task in asking:
            task.cancel()
    return answers


async def _ask(ctx: RequestContext, target: Target, response_id: str) -> Lookup:
    # A peer needs time to give up on its own lane.
    seconds = ctx.config.settings.connect_timeout * (2 if target.host else 1)
    url, headers = target.url_of(f"/v1/responses/{response_id}"), request_headers(ctx, target)
    try:
        status, body = await ctx.gateway.client.get(url, headers, seconds)
    except FAULTS as fault:
        return Lookup(target, fault=describe(fault))
    stored = decode_or_none(body, StoredResponse) if status == 200 else None
    if stored and stored.id == response_id:
        return Lookup(target, body if _made_by(ctx, target, stored) else None)
    return Lookup(target, fault=cause_of(target, status, body))


def _made_by(ctx: RequestContext, target: Target, stored: StoredResponse) -> bool:
    """Return whether this target made the response. A lane and its adapters share one store, but not their keys."""
    adapters = ctx.config.table.lane_of
    return bool(target.host) or stored.model == target.name or not (stored.model in adapters or target.name in adapters)


async def _pass_on(ctx: RequestContext, target: Target, path: str) -> web.StreamResponse:
    """Relay the request to the response's lane. It is never shed or held, since a busy lane needs a cancel most."""
    ctx.path = f"/v1/responses/{path}"  # with the engine's own id
    target = structs.replace(target, headers=target.headers | OWN_CONNECTION)
    try:
        reply = await forward(ctx, target, (), is_json=False)
        return await relay(ctx, target, reply)
    except AttemptFailed as failure:
        cause = failure.cause
    except FAULTS as fault:
        if ctx.response is not None or ctx.request.transport is None:
            raise  # it is the caller who has gone
        cause = describe(fault)
    raise ApiError(502, "upstream_unavailable", f"No answer from {who(ctx, target)}: {cause}. See `lobesctl logs`.")
