"""The tts route."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from aiohttp import web
from msgspec import Meta, Struct

from sidecars import server
from sidecars.audio import Samples, join, to_samples
from sidecars.errors import Refusal
from sidecars.tts import formats, sentences, voices
from sidecars.tts.engine import Engine

MAX_CHARACTERS = 20_000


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

    async def speech(self, request: web.Request) -> web.Response:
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

        samples = join([await request.app[server.WORKER].run(self.speak, piece, voice) for piece in pieces])
        audio = await asyncio.to_thread(formats.encode, samples, self.engine.rate, form, ask.speed or 1)
        return web.Response(body=audio, content_type=form.content_type)

    def speak(self, text: str, voice: Path | None) -> Samples:
        waveform = self.engine.speak(text, voice)
        if not len(waveform) or not np.isfinite(waveform).all():
            raise Refusal(f"The model gave no audio for {text[:60]!r}. Reword it.", param="input", status=422)
        return to_samples(waveform)


def create_app(engine: Engine, model: str, voices: Path) -> web.Application:
    speaker = Speaker(engine, voices)
    app = server.application(model, 0, lambda worker: worker.run(speaker.speak, "The voice is ready.", None))
    app.router.add_post("/v1/audio/speech", speaker.speech)
    return app
