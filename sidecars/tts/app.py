"""The tts routes."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from aiohttp import web
from msgspec import Meta, Struct

from sidecars import server
from sidecars.audio import Samples, to_samples
from sidecars.errors import Refusal
from sidecars.tts import delivery, formats, sentences, voices
from sidecars.tts.engine import Engine
from sidecars.worker import Urgency, Worker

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
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None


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

        spoken = self._each(request.app[server.WORKER], pieces, voice)
        speech = delivery.Speech(spoken, formats.Sound(form, self.engine.rate, ask.speed or 1))
        if ask.stream_format == "sse":
            return await delivery.as_events(request, speech)
        # One piece is ready all at once, so it might as well state its length.
        whole = len(pieces) == 1 or ask.stream is False
        return await (delivery.whole if whole else delivery.as_it_comes)(request, speech)

    async def listing(self, _: web.Request) -> web.Response:
        names = [voices.BUILT_IN, *(voices.recordings(self.voices) if self.engine.clones else ())]
        return web.json_response({"voices": [{"id": name, "name": Path(name).stem} for name in names]})

    def speak(self, text: str, voice: Path | None) -> Samples:
        waveform = self.engine.speak(text, voice)
        if not len(waveform) or not np.isfinite(waveform).all():
            raise Refusal(f"The model gave no audio for {text[:60]!r}. Reword it.", param="input", status=422)
        return to_samples(waveform)

    async def _each(self, worker: Worker, pieces: list[str], voice: Path | None) -> AsyncIterator[Samples]:
        urgency = Urgency.SHORT if len(" ".join(pieces)) <= SHORT_CHARACTERS else Urgency.LONG
        for piece in pieces:
            yield await worker.run(urgency, self.speak, piece, voice)


def create_app(engine: Engine, model: str, voices: Path) -> web.Application:
    speaker = Speaker(engine, voices)
    app = server.application(model, 0, lambda worker: worker.run(Urgency.SHORT, speaker.speak, WARM_UP, None))
    app.add_routes([web.post("/v1/audio/speech", speaker.speech), web.get("/v1/audio/voices", speaker.listing)])
    return app
