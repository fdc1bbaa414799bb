"""The routes that reach a lane. Each resolves the request, then relays the first answer."""

from collections.abc import Mapping

from aiohttp import web

from contract.catalog import Task
from gateway.config.table import Target
from gateway.errors import bad_request
from gateway.routing import stored, tokens
from gateway.routing.attempts import AttemptFailed, first_answer
from gateway.routing.choosing import choose, targets, tier_headers
from gateway.server import form
from gateway.server.call import Call
from gateway.server.intake import Intake
from gateway.server.payload import Payload
from gateway.upstream.relay import relay, request_headers, request_url
from gateway.usage import asking


async def by_model(task: Task, call: Call) -> web.StreamResponse:
    """A JSON request, which goes where its `model` says."""
    settings = call.config.settings
    intake = Intake(call.request, settings, call.share())
    payload = Payload(await intake.whole())
    choice = choose(call, task, payload)
    if task == "generate" and payload.wants_stream:
        call.expect_stream()
    elif task == "embed":
        tokens.check_input(call, payload)
    meter = call.start_meter()
    limits = call.caller.limits
    if limits and (limits.concurrent or limits.tokens_per_day) and payload.may_want("background"):
        raise bad_request("A background response would escape this key's limits. Leave out `background`.")

    def forget_body() -> None:
        """A stream may outlive its history by minutes."""
        if meter:
            meter.prompt_bytes = payload.text_size()
        payload.close()
        intake.close()

    async def attempt(target: Target) -> web.StreamResponse:
        if meter and payload.may_want("stream") and call.request.path in asking.PATHS:
            for options in asking.ways_to_ask(payload, meter):
                if not asking.is_refusal(response := await send(target, target.fields | options)):
                    return response
        return await send(target, target.fields)

    async def send(target: Target, fields: Mapping[str, object]) -> web.StreamResponse:
        url, headers = request_url(call, target), request_headers(call, target)
        headers["Content-Type"] = "application/json"
        reply = await call.gateway.client.post(url, headers, payload.naming(target.model.id, fields), settings)
        added = tier_headers(call, choice, target) if task == "generate" else {}
        return await relay(call, target, reply, added, forget_body)

    order = targets(call, choice, payload.conversation if task == "generate" else None)
    if "previous_response_id" in payload.fields:
        order = await stored.continuing(call, payload, order)
    return await first_answer(call, order, attempt)


async def speech(call: Call) -> web.StreamResponse:
    settings, choice = call.config.settings, choose(call, "tts")
    intake = Intake(call.request, settings, call.share())
    body = await intake.whole()
    call.start_meter()

    async def attempt(target: Target) -> web.StreamResponse:
        pieces = Payload(body).naming(target.model.id) if _has_own_model(call, target) else (body,)
        url, headers = request_url(call, target), request_headers(call, target)
        return await relay(call, target, await call.gateway.client.post(url, headers, pieces, settings), {})

    return await first_answer(call, targets(call, choice), attempt)


async def voices(call: Call) -> web.StreamResponse:
    async def attempt(target: Target) -> web.StreamResponse:
        url, headers = request_url(call, target), request_headers(call, target)
        reply = await call.gateway.client.post(url, headers, (), call.config.settings, "GET")
        return await relay(call, target, reply, {})

    return await first_answer(call, targets(call, choose(call, "tts")), attempt)


async def transcription(call: Call) -> web.StreamResponse:
    settings, choice = call.config.settings, choose(call, "stt")
    intake = Intake(call.request, settings, call.share())
    intake.expect_upload()
    call.start_meter()

    async def attempt(target: Target) -> web.StreamResponse:
        if not intake.replayable:
            raise AttemptFailed("the upload is too long to be sent a second time", passing=True)
        headers, chunks, length = request_headers(call, target), intake.stream(), intake.length
        if _has_own_model(call, target) and (boundary := form.boundary_of(headers.get("Content-Type", ""))):
            chunks, length = form.naming(target.model.id, chunks, boundary), None
        reply = await call.gateway.client.upload(request_url(call, target), headers, chunks, settings, length)
        return await relay(call, target, reply, {})

    return await first_answer(call, targets(call, choice), attempt)


def _has_own_model(call: Call, target: Target) -> bool:
    """Whether it is an adopted server whose model the inventory names. Our own speech lanes take any name."""
    role = call.config.catalog.roles.get(target.lane)
    return target.adopted and (role is None or target.model.id != role.default.id)
