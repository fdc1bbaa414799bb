"""Stored responses. Each is in the memory of the engine that made it, so a request about one must reach that engine.

The gateway asks who has it, and remembers nothing. That costs other requests nothing, and survives a gateway swap.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from aiohttp import web
from msgspec import Struct

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.routing.attempts import AttemptFailed, aim, who
from gateway.routing.choosing import Only, choose, targets
from gateway.server.call import Call
from gateway.server.payload import Payload
from gateway.upstream.client import FAULTS, describe
from gateway.upstream.refusals import cause_of
from gateway.upstream.relay import relay, request_headers, request_url

ID = re.compile(r"resp_[\w-]{1,200}", re.ASCII)  # it becomes part of a path at the lane


class Stored(Struct, frozen=True):
    id: str
    model: str = ""


class Answer(Struct, frozen=True):
    """What a target said when it was asked for a response."""

    target: Target
    response: bytes | None = None
    fault: str | None = None  # why it could not say


async def read(call: Call) -> web.StreamResponse:
    holder = await _holder(call)
    if call.request.query_string:  # which may ask for the response's events
        return await _pass_on(call, holder.target)
    return web.Response(body=holder.response, content_type="application/json")


async def cancel(call: Call) -> web.StreamResponse:
    return await _pass_on(call, (await _holder(call)).target)


async def continuing(call: Call, payload: Payload, order: Iterable[Target]) -> Iterable[Target]:
    """The targets of a request with a `previous_response_id`: only that response's holder, if it can be found."""
    previous, candidates = "", list(order)
    with suppress(msgspec.DecodeError, UnicodeError):
        previous = msgspec.json.decode(payload.fields["previous_response_id"], type=str)
    if len(candidates) < 2 or not ID.fullmatch(previous):
        return order
    holder = next((answer.target for answer in await _ask_all(call, candidates, previous) if answer.response), None)
    return Only(order, lambda each: (each.host, each.name) == (holder.host, holder.name)) if holder else order


async def _holder(call: Call) -> Answer:
    response_id = call.request.path.split("/")[3]
    answers = await _ask_all(call, _candidates(call), response_id)
    if holder := next((answer for answer in answers if answer.response), None):
        call.role = holder.target.name
        aim(call, holder.target)
        return holder
    if faults := [f"{who(call, answer.target)}: {answer.fault}" for answer in answers if answer.fault]:
        message = f"No lane that answered holds {response_id}, and no answer came from {'; '.join(faults[:4])}."
        retry = {"Retry-After": str(call.config.settings.retry_after)}
        raise ApiError(503, "backend_unavailable", f"{message} Retry shortly.", retry)
    message = (
        f"No running lane holds {response_id}. vLLM stores responses only with VLLM_ENABLE_RESPONSES_API_STORE=1 "
        "in its lane's `env`, and only until it stops."
    )
    raise ApiError(404, "response_not_found", message)


def _candidates(call: Call) -> Iterable[Target]:
    if call.marker is not None:
        return targets(call, choose(call, "generate"))
    destinations = call.gateway.folder.config.table.destinations.values()
    generating = (each for each in destinations if each.task == "generate" and call.caller.may_use(each.name))
    return [target for each in generating for target in (each.local, *each.replicas) if target]


async def _ask_all(call: Call, candidates: Iterable[Target], response_id: str) -> list[Answer]:
    """Ask side by side, until one has it. A lane that is not running has lost what it stored, and is left alone."""
    monitor, answers = call.gateway.monitor, []
    running = (each for each in candidates if (monitor.link(each).listed if each.host else monitor.lane(each).up))
    asking = [asyncio.create_task(_ask(call, target, response_id)) for target in running]
    try:
        for asked in asyncio.as_completed(asking):
            answers.append(await asked)
            if answers[-1].response:
                break
    finally:
        for task in asking:
            task.cancel()
    return answers


async def _ask(call: Call, target: Target, response_id: str) -> Answer:
    # A peer needs time to give up on its own lane.
    seconds = call.config.settings.connect_timeout * (2 if target.host else 1)
    url, headers = target.url_of(f"/v1/responses/{response_id}"), request_headers(call, target)
    try:
        status, body = await call.gateway.client.get(url, headers, seconds)
    except FAULTS as fault:
        return Answer(target, fault=describe(fault))
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if status == 200 and (stored := msgspec.json.decode(body, type=Stored)).id == response_id:
            return Answer(target, body if _made_by(call, target, stored) else None)
    return Answer(target, fault=cause_of(target, status, body))


def _made_by(call: Call, target: Target, stored: Stored) -> bool:
    """A lane and its adapters share one store, though a key may be allowed only some of them."""
    adapters = call.config.table.lane_of
    return bool(target.host) or stored.model == target.name or not (stored.model in adapters or target.name in adapters)


async def _pass_on(call: Call, target: Target) -> web.StreamResponse:
    """Unlike an attempt, this is not shed, held or tried elsewhere: a cancel is most wanted when a lane is loaded."""
    url, headers = request_url(call, target), request_headers(call, target)
    method = "POST" if call.request.method == "POST" else "GET"
    try:
        reply = await call.gateway.client.post(url, headers, (), call.config.settings, method)
        return await relay(call, target, reply, {})
    except AttemptFailed as failure:
        cause = failure.cause
    except FAULTS as fault:
        if call.response is not None or call.request.transport is None:
            raise  # it is the caller who has gone
        cause = describe(fault)
    raise ApiError(502, "upstream_unavailable", f"No answer from {who(call, target)}: {cause}. See `lobesctl logs`.")
