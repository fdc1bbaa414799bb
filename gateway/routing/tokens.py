"""Token ids, which mean something to one model only: the routes that make and read them, and their use as input."""

import re

from aiohttp import web

from gateway.config.table import Target
from gateway.errors import ApiError
from gateway.reports.status import TOKEN_ID_RISK
from gateway.routing.attempts import first_answer
from gateway.routing.choosing import Only, choose, targets
from gateway.routing.resolve import task_of
from gateway.server.call import Call
from gateway.server.intake import Intake
from gateway.server.payload import Payload
from gateway.telemetry import log
from gateway.upstream.relay import relay, request_headers, request_url

IDS = re.compile(rb"\[\s*(?:\[\s*)?\d")


async def tokenizer(call: Call) -> web.StreamResponse:
    """`/tokenize` and `/detokenize`, for a lane of any task."""
    settings = call.config.settings
    payload = Payload(await Intake(call.request, settings, call.share()).whole())
    choice = choose(call, task_of(call.gateway.folder.config.table, payload.model, call.marker), payload)

    async def attempt(target: Target) -> web.StreamResponse:
        url, headers = request_url(call, target), request_headers(call, target)
        headers["Content-Type"] = "application/json"
        reply = await call.gateway.client.post(url, headers, payload.naming(target.model.id), settings)
        return await relay(call, target, reply, {})

    # The fallback lane has another vocabulary.
    own = Only(targets(call, choice), lambda target: target.name == choice.destination.name)
    return await first_answer(call, own, attempt)


def check_input(call: Call, payload: Payload) -> None:
    """Token ids to embed may be the model's own, so they pass with a warning unless the owner refuses them."""
    if not IDS.match(payload.fields.get("input", b"")):
        return
    if call.config.settings.token_ids == "reject":
        raise ApiError(400, "token_ids_refused", f"This gateway takes `input` only as text. {TOKEN_ID_RISK}")
    # The gateway that a caller dialled is the one that knows its key.
    if call.marker is None and call.key not in call.gateway.token_id_keys:
        call.gateway.token_id_keys.add(call.key)
        log(f"key={call.key} sends token ids to {call.role}. {TOKEN_ID_RISK}")
