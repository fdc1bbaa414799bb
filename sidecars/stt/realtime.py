"""One realtime session: audio in, turns and their transcripts out."""

import asyncio
import secrets
from contextlib import suppress

import av
import numpy as np
from aiohttp import WSMsgType, web
from msgspec import structs

from sidecars.audio import Samples, from_frames, to_frame
from sidecars.errors import Refusal
from sidecars.stt import events
from sidecars.stt.engine import Transcriber
from sidecars.stt.turns import Change, Committed, Started, Stopped, Turns
from sidecars.stt.vad import RATE
from sidecars.worker import Urgency

MAX_BUFFERED_MINUTES = 30


class Session:
    """One task listens and another transcribes, so that a turn's inference never delays the audio after it."""

    def __init__(
        self, socket: web.WebSocketResponse, transcriber: Transcriber, model: str, settings: events.SessionSettings
    ) -> None:
        self._socket = socket
        self._transcriber = transcriber
        self._model = model
        self._settings = settings
        self._resampler = av.AudioResampler("s16", "mono", RATE)
        self._turns = Turns()
        self._id = _new_id("sess")
        self._item = _new_id("item")
        self._previous_item: str | None = None
        self._waiting: asyncio.Queue[tuple[str, Samples, str | None]] = asyncio.Queue()
        self._waiting_samples = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            transcribing = tasks.create_task(self._transcribe())
            await self._send_session("session.created")
            async for message in self._socket:
                if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                    await self._receive(message.data)
            transcribing.cancel()

    async def _receive(self, message: str) -> None:
        envelope = events.Envelope()
        try:
            envelope = events.envelope(message)
            match events.parse(message, envelope.type):
                case events.Append(audio):
                    await self._append(np.frombuffer(audio, "<i2"))
                case events.Commit():
                    if not self._turns.buffered:
                        raise Refusal("The buffer is empty. Append audio before a commit.")
                    await self._announce(self._turns.commit())
                case events.Clear():
                    self._turns.commit()
                    self._item = _new_id("item")
                    await self._send("input_audio_buffer.cleared")
                case events.Update(changes):
                    self._update(self._settings.updated(changes))
                    await self._send_session("session.updated")
        except Refusal as refusal:
            await self._send_error(refusal, envelope.event_id)

    def _update(self, settings: events.SessionSettings) -> None:
        language = self._transcriber.language(settings.language)
        if settings.rate != self._settings.rate:
            self._resampler = av.AudioResampler("s16", "mono", RATE)
        self._settings = structs.replace(settings, language=language)

    async def _append(self, samples: Samples) -> None:
        rate, detection = self._settings.rate, self._settings.detection
        if (self._turns.buffered + self._waiting_samples) / RATE + len(samples) / rate > MAX_BUFFERED_MINUTES * 60:
            raise Refusal(
                f"This audio was not taken: a session holds {MAX_BUFFERED_MINUTES} minutes that are not yet "
                "transcribed. Commit or clear the buffer, and wait for the transcripts.",
                param="audio",
            )

        def listen() -> list[Change]:
            return self._turns.append(from_frames(self._resampler.resample(to_frame(samples, rate))), detection)

        if len(samples):
            await self._announce(await asyncio.to_thread(listen))

    async def _announce(self, changes: list[Change]) -> None:
        for change in changes:
            item = self._item
            match change:
                case Started(at):
                    await self._send("input_audio_buffer.speech_started", item_id=item, audio_start_ms=at, at_ms=at)
                case Stopped(at):
                    await self._send("input_audio_buffer.speech_stopped", item_id=item, audio_end_ms=at, at_ms=at)
                case Committed(samples):
                    await self._send("input_audio_buffer.committed", item_id=item, previous_item_id=self._previous_item)
                    self._previous_item, self._item = item, _new_id("item")
                    self._waiting_samples += len(samples)
                    self._waiting.put_nowait((item, samples, self._settings.language))

    async def _transcribe(self) -> None:
        while True:
            item, samples, language = await self._waiting.get()
            try:
                text = await self._transcriber.transcribe([samples], language, Urgency.LIVE)
            except Refusal as refusal:
                await self._send_error(Refusal(f"{item} has no transcript. {refusal}", status=refusal.status), None)
            else:
                await self._send(
                    "conversation.item.input_audio_transcription.completed",
                    item_id=item,
                    content_index=0,
                    transcript=text,
                    text=text,
                    usage={"type": "duration", "seconds": len(samples) / RATE},
                )
            self._waiting_samples -= len(samples)

    async def _send_session(self, kind: str) -> None:
        session = {"id": self._id, "type": "transcription", "audio": {"input": self._settings.describe(self._model)}}
        await self._send(kind, session=session)

    async def _send_error(self, refusal: Refusal, event_id: str | None) -> None:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        error = {"type": kind, "code": kind, "message": str(refusal), "param": refusal.param, "event_id": event_id}
        await self._send("error", error=error)

    async def _send(self, kind: str, **fields: object) -> None:
        # A client may leave at any moment; the listening task then ends the session.
        with suppress(ConnectionError):
            await self._socket.send_json({"type": kind, "event_id": _new_id("event"), **fields})


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"
