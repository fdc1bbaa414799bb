"""The stt routes."""

import tempfile
from collections.abc import Iterator

import numpy as np
from aiohttp import WSCloseCode, web

from sidecars import server
from sidecars.audio import Samples
from sidecars.errors import Refusal
from sidecars.stt import events, recording, subtitles, upload
from sidecars.stt.engine import Engine, Segment, Transcriber
from sidecars.stt.realtime import Session
from sidecars.stt.vad import RATE
from sidecars.worker import Urgency

SHORT_BYTES = 160_000  # five seconds of a wav at 16 kHz
FORMATS = ("json", "text", "verbose_json", "srt", "vtt")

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
        form = _format(fields)
        urgency = Urgency.SHORT if file.tell() <= SHORT_BYTES else Urgency.LONG
        language = transcriber.language(fields.get("language"))
        audio = measured(recording.read(file))
        if form in ("json", "text"):
            text = await transcriber.transcribe(audio, language, urgency)
            response = web.json_response({"text": text}) if form == "json" else web.Response(text=text)
        else:
            segments = await transcriber.segments(audio, language, urgency)
            response = _timed(form, segments, heard / RATE)
    response.headers.update(server.audio_headers(heard / RATE))
    return response


def _format(fields: dict[str, str]) -> str:
    form = fields.get("response_format") or "json"
    if form not in FORMATS:
        raise Refusal(f"response_format {form!r} is not offered. Use {', '.join(FORMATS)}.", param="response_format")
    if fields.get("stream") == "true":
        raise Refusal("A transcript is not streamed. Leave out `stream`, or use /v1/realtime.", param="stream")
    if form == "verbose_json" and "word" in fields.get("timestamp_granularities[]", ""):
        raise Refusal("Segments have times, and words do not. Ask for `segment`.", param="timestamp_granularities")
    return form


def _timed(form: str, segments: list[Segment], seconds: float) -> web.Response:
    if form == "srt":
        return web.Response(text=subtitles.srt(segments))
    if form == "vtt":
        return web.Response(text=subtitles.vtt(segments), content_type="text/vtt")
    return web.json_response(subtitles.verbose(segments, seconds))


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
