"""What the stt server asks of a model, and how it feeds one."""

import asyncio
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from msgspec import Struct, field

from sidecars.audio import Samples, Waveform, to_waveform
from sidecars.errors import Refusal
from sidecars.stt.pauses import cut_at_pauses
from sidecars.worker import Urgency, Worker


class Engine(Protocol):
    @property
    def languages(self) -> frozenset[str] | None:
        """The ISO 639 codes that it knows, or None if it cannot tell."""

    def transcribe(self, waveform: Waveform, language: str | None) -> str:
        """The words in up to 30 s of 16 kHz audio."""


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
        """Holds one piece at a time, so memory does not grow with the length of the audio."""
        pieces = cut_at_pauses(audio)
        threads = self.reader if urgency is Urgency.LONG else None
        texts = []
        while (piece := await asyncio.get_running_loop().run_in_executor(threads, next, pieces, None)) is not None:
            # Models invent words for silence.
            if piece.spoken:
                waveform = to_waveform(piece.samples)
                texts.append(await self.worker.run(urgency, self.engine.transcribe, waveform, language))
        return " ".join(" ".join(texts).split())
