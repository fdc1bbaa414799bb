"""The stt routes."""

import tempfile
from collections.abc import Iterator

import numpy as np
from aiohttp import WSCloseCode, web

from sidecars import server
from sidecars.audio import Samples
from sidecars.errors import Refusal
from sidecars.stt import events, recording, upload
from sidecars.stt.engine import Engine, Transcriber
from sidecars.stt.realtime import Session
from sidecars.stt.vad import RATE
from sidecars.worker import Urgency

SHORT_BYTES = 160_000  # five seconds of a wav at 16 kHz

TRANSCRIBER = web.AppKey("transcriber", Transcriber)
MODEL = web.AppKey("model", str)
SOCKETS = web.AppKey("sockets", set[web.WebSocketResponse])


async def transcriptions(request: web.Request) -> web.Response:
    transcriber, heard = request.app[TRANSCRIBER], 0

    def measured(pieces: Iterator[Samples]) -> Iterator[Samples]:
        nonlocal heard
        for samples in pieces:
            heard += len(samples)
            yield samples

    with tempfile.TemporaryFile() as file:
        fields = await upload.receive(request, file)
        form = fields.get("response_format") or "json"
        if form not in ("json", "text"):
            raise Refusal(f"response_format {form!r} is not offered. Use json or text.", param="response_format")
        if fields.get("stream") == "true":
            raise Refusal("A transcript is not streamed. Leave out `stream`, or use /v1/realtime.", param="stream")
        urgency = Urgency.SHORT if file.tell() <= SHORT_BYTES else Urgency.LONG
        language = transcriber.language(fields.get("language"))
        text = await transcriber.transcribe(measured(recording.read(file)), language, urgency)
    headers = server.audio_headers(heard / RATE)
    if form == "json":
        return web.json_response({"text": text}, headers=headers)
    return web.Response(text=text, headers=headers)


async def realtime(request: web.Request) -> web.StreamResponse:
    # Twice the limit, so that an event a little too large gets an error and keeps its session.
    socket = web.WebSocketResponse(max_msg_size=2 * events.MAX_EVENT_BYTES, compress=False)
    if not socket.can_prepare(request):
        response = Refusal("/v1/realtime is a WebSocket. Connect with a WebSocket client.", status=426).response()
        response.headers["Upgrade"] = "websocket"
        return response
    settings = events.SessionSettings(
        rate=events.rate(request.query.get("input_sample_rate") or events.SessionSettings().rate)
    )
    await socket.prepare(request)
    request.app[SOCKETS].add(socket)
    try:
        await Session(socket, request.app[TRANSCRIBER], request.app[MODEL], settings).run()
    finally:
        request.app[SOCKETS].discard(socket)
    return socket


async def close_sessions(app: web.Application) -> None:
    for socket in list(app[SOCKETS]):
        await socket.close(code=WSCloseCode.SERVICE_RESTART, message=b"The stt lane is stopping.")


def create_app(engine: Engine, model: str) -> web.Application:
    silence = np.zeros(RATE, np.float32)
    app = server.application(model, 0, lambda worker: worker.run(Urgency.SHORT, engine.transcribe, silence, None))
    app[TRANSCRIBER] = Transcriber(engine, app[server.WORKER])
    app[MODEL] = model
    app[SOCKETS] = set()
    app.on_shutdown.append(close_sessions)
    app.add_routes([web.post("/v1/audio/transcriptions", transcriptions), web.get("/v1/realtime", realtime)])
    return app
