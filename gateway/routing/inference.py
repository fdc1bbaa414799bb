"""The routes that reach a lane. Each resolves the request, then relays the first answer."""

from aiohttp import web

from contract.catalog import Task
from gateway.config.table import Target
from gateway.routing.attempts import AttemptFailed, first_answer
from gateway.routing.choosing import choose, targets, tier_headers
from gateway.server.call import Call
from gateway.server.intake import Intake
from gateway.server.payload import Payload
from gateway.upstream.relay import is_stream, relay, request_headers, request_url


async def by_model(task: Task, call: Call) -> web.StreamResponse:
    """A JSON request, which goes where its `model` says."""
    settings = call.config.settings
    intake = Intake(call.request, settings, call.gateway.buffers)

    async def attempt(target: Target) -> web.StreamResponse:
        headers = request_headers(call, target)
        headers["Content-Type"] = "application/json"
        url = request_url(call, target)
        reply = await call.gateway.client.post(url, headers, payload.naming(target.model.id, target.fields), settings)
        if is_stream(reply):
            # There can be no second try now, and the stream may outlive its history by minutes.
            payload.close()
            intake.close()
        return await relay(call, target, reply, tier_headers(call, choice, target) if task == "generate" else {})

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
            raise AttemptFailed("the upload is too long to be sent a second time", passing=True)
        headers = request_headers(call, target)
        if intake.length is not None:
            headers["Content-Length"] = str(intake.length)
        reply = await call.gateway.client.upload(request_url(call, target), headers, intake.stream(), settings)
        return await relay(call, target, reply, {})

    try:
        return await first_answer(call, targets(call, choice), attempt)
    finally:
        intake.close()
