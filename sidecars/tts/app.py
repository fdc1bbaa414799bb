"""The tts route."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from aiohttp import web
from msgspec import Meta, Struct

from sidecars import replies, server
from sidecars.audio import Samples, to_samples
from sidecars.errors import Refusal
from sidecars.tts import formats, sentences, voices
from sidecars.tts.engine import Engine
from sidecars.worker import Urgency

MAX_CHARACTERS = 20_000
SHORT_CHARACTERS = 50
WARM_UP = "The voice is ready."


class CustomVoice(Struct, frozen=True):
    id: str


class Ask(Struct, frozen=True):
    input: str
    voice: str | CustomVoice | None = None
    response_format: str | None = None
    speed: Annotated[float, Meta(ge=0.25, le=4)] | None = None
    stream_format: Literal["audio"] | None = None


class Speaker(Struct, frozen=True):
    engine: Engine
    voices: Path

    async def speech(self, request: web.Request) -> web.StreamResponse:
        ask = server.decode(await request.read(), Ask)
        if len(ask.input) > MAX_CHARACTERS:
            raise Refusal(f"The input is over {MAX_CHARACTERS} characters. Send it in parts.", param="input")
        pieces = sentences.split(ask.input)
        if not pieces:
            raise Refusal("The input has no words. Send the text to speak.", param="input")
        form = formats.FORMATS.get((ask.response_format or "wav").strip().lower())
        if not form:
            raise Refusal(f"response_format must be one of {', '.join(formats.FORMATS)}.", param="response_format")
        name = ask.voice.id if isinstance(ask.voice, CustomVoice) else ask.voice or ""
        voice = voices.find(self.voices, name.strip())

        urgency = Urgency.SHORT if len(ask.input) <= SHORT_CHARACTERS else Urgency.LONG
        spoken = 0
        with replies.spool() as file:
            with formats.encoder(file, form, self.engine.rate, ask.speed or 1) as encoder:
                for piece in pieces:
                    samples = await request.app[server.WORKER].run(urgency, self.speak, piece, voice)
                    spoken += len(samples)
                    await _uninterrupted(partial(encoder.write, samples))
                await _uninterrupted(encoder.flush)
            headers = server.audio_headers(spoken / self.engine.rate / (ask.speed or 1))
            return await replies.send(request, file, form.content_type, headers)

    def speak(self, text: str, voice: Path | None) -> Samples:
        waveform = self.engine.speak(text, voice)
        if not len(waveform) or not np.isfinite(waveform).all():
            raise Refusal(f"The model gave no audio for {text[:60]!r}. Reword it.", param="input", status=422)
        return to_samples(waveform)


async def _uninterrupted(step: Callable[[], None]) -> None:
    """Runs on a thread, and holds back a cancellation until it ends: closing a container in use crashes FFmpeg."""
    running = asyncio.get_running_loop().run_in_executor(None, step)
    try:
        await asyncio.shield(running)
    finally:
        while not running.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running])


def create_app(engine: Engine, model: str, voices: Path) -> web.Application:
    speaker = Speaker(engine, voices)
    app = server.application(model, 0, lambda worker: worker.run(Urgency.SHORT, speaker.speak, WARM_UP, None))
    app.router.add_post("/v1/audio/speech", speaker.speech)
    return app
