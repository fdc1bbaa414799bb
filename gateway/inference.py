"""The routes that reach a lane. Each resolves the request, then relays the first answer."""

from collections.abc import Callable, Iterator

from aiohttp import web

from gateway.attempts import Miss, first_answer
from gateway.catalog import Task
from gateway.intake import Intake
from gateway.payload import Payload
from gateway.relay import is_stream, relay, request_headers, request_url
from gateway.replicas import in_order
from gateway.resolve import Ask, Choice, resolve
from gateway.state import Call
from gateway.table import Target


async def by_model(task: Task, call: Call) -> web.StreamResponse:
    """A JSON request, which goes where its `model` says."""
    settings = call.config.settings
    intake = Intake(call.request, settings, call.gateway.buffers)

    async def attempt(target: Target) -> web.StreamResponse:
        headers = request_headers(call, target)
        headers["Content-Type"] = "application/json"
        url = request_url(call, target)
        reply = await call.gateway.client.post(url, headers, payload.naming(target.model.id), settings)
        if is_stream(reply):
            # There can be no second try now, and the stream may outlive its history by minutes.
            payload.close()
            intake.close()
        return await relay(call, target, reply, _tier(call, choice, target) if task == "generate" else {})

    try:
        payload = Payload(await intake.whole())
        choice = choose(call, task, payload)
        conversation = payload.conversation if task == "generate" else None
        return await first_answer(call, targets(call, choice, conversation), attempt)
    finally:
        intake.close()


async def speech(call: Call) -> web.StreamResponse:
    settings, choice = call.config.settings, choose(call, "tts")
    intake = Intake(call.request, settings, call.gateway.buffers)

    async def attempt(target: Target) -> web.StreamResponse:
        reply = await call.gateway.client.post(
            request_url(call, target), request_headers(call, target), (body,), settings
        )
        return await relay(call, target, reply, {})

    try:
        body = await intake.whole()
        return await first_answer(call, targets(call, choice), attempt)
    finally:
        intake.close()


async def transcription(call: Call) -> web.StreamResponse:
    settings, choice = call.config.settings, choose(call, "stt")
    intake = Intake(call.request, settings, call.gateway.buffers)
    intake.expect_upload()

    async def attempt(target: Target) -> web.StreamResponse:
        if not intake.replayable:
            raise Miss("the upload is too long to be sent a second time", passing=True)
        headers = request_headers(call, target)
        if intake.length is not None:
            headers["Content-Length"] = str(intake.length)
        reply = await call.gateway.client.upload(request_url(call, target), headers, intake.stream(), settings)
        return await relay(call, target, reply, {})

    try:
        return await first_answer(call, targets(call, choice), attempt)
    finally:
        intake.close()


def choose(call: Call, task: Task, payload: Payload | None = None) -> Choice:
    ask = Ask(task, marker=call.marker) if payload is None else Ask(task, payload.model, call.marker, payload)
    choice = resolve(call.config.table, ask)
    call.role = choice.service.name
    return choice


def targets(call: Call, choice: Choice, conversation: Callable[[], int] | None = None) -> Iterator[Target]:
    forwarded = call.marker is not None
    return in_order(choice, call.gateway.vitals, conversation, forwarded=forwarded, override=call.override)


def _tier(call: Call, choice: Choice, target: Target) -> dict[str, str]:
    substitute = choice.substitute or target.lane != choice.service.name
    if target.host:
        # The peer names the tier, but cannot know that the caller asked for another.
        return {"X-Lobes-Tier-Reason": "fallback"} if substitute else {}
    reason = "fallback" if substitute else "manual_override" if call.override else "default"
    return {"X-Lobes-Tier": call.config.table.services[target.lane].tier, "X-Lobes-Tier-Reason": reason}
