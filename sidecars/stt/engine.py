"""What the stt server asks of a model, and how it feeds one."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from msgspec import Struct, field

from sidecars.audio import Samples, Waveform, to_waveform
from sidecars.errors import Refusal
from sidecars.stt.pauses import Piece, cut_at_pauses, utterances
from sidecars.stt.vad import RATE
from sidecars.worker import Urgency, Worker


class Engine(Protocol):
    @property
    def languages(self) -> frozenset[str] | None:
        """The ISO 639 codes that it knows, or None if it cannot tell."""

    def transcribe(self, waveform: Waveform, language: str | None) -> str:
        """The words in up to 30 s of 16 kHz audio."""

    def detect(self, waveform: Waveform) -> str | None:
        """The code of the language that is spoken, or None if it cannot tell."""


class Segment(Struct, frozen=True):
    start: float  # in seconds
    end: float
    text: str
    language: str | None


class Transcriber(Struct, frozen=True):
    engine: Engine
    worker: Worker
    # Long recordings are decoded here, so that they cannot fill the loop's own threads, which hear live audio.
    reader: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2, "reader"))

    def language(self, typed: str | None) -> str | None:
        """The engine's code for `en`, `EN` or `en-US`; None leaves it to the engine."""
        code = re.split("[-_]", (typed or "").strip().lower(), maxsplit=1)[0]
        known = self.engine.languages
        if code in ("", "auto") or known is None:
            return None
        if code not in known:
            choices = ", ".join(sorted(known))
            raise Refusal(
                f"This model has no language {code[:20]!r}. Leave it out, or use: {choices}.", param="language"
            )
        return code

    async def transcribe(self, audio: Iterable[Samples], language: str | None, urgency: Urgency) -> str:
        texts = [
            await self.worker.run(urgency, self.engine.transcribe, to_waveform(piece.samples), language)
            async for _, piece in self._spoken(audio, urgency)
        ]
        return " ".join(" ".join(texts).split())

    async def segments(self, audio: Iterable[Samples], language: str | None, urgency: Urgency) -> list[Segment]:
        """The model hears each utterance alone, so the times are those of the audio, and none is its guess."""
        segments = []
        async for at, piece in self._spoken(audio, urgency):
            # One utterance may be too short to tell a language by.
            spoken_in = language or await self.worker.run(urgency, self.engine.detect, to_waveform(piece.samples))
            for each in utterances(piece):
                heard = await self.worker.run(urgency, self.engine.transcribe, to_waveform(each.samples), spoken_in)
                if text := " ".join(heard.split()):
                    start, end = (round((at + edge) / RATE, 3) for edge in (each.start, each.end))
                    segments.append(Segment(start, end, text, spoken_in))
        return segments

    async def _spoken(self, audio: Iterable[Samples], urgency: Urgency) -> AsyncIterator[tuple[int, Piece]]:
        """Each piece with the sample at which it starts. One is held at a time, so memory does not grow."""
        pieces, at = cut_at_pauses(audio), 0
        threads = self.reader if urgency is Urgency.LONG else None
        while (piece := await asyncio.get_running_loop().run_in_executor(threads, next, pieces, None)) is not None:
            # Models invent words for silence.
            if piece.spoken:
                yield at, piece
            at += len(piece.samples)
