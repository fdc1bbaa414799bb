"""What a conversation makes of the events of stt's transcription session."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.conversation.dialogue import Dialogue
from gateway.conversation.link import Link
from gateway.conversation.outbox import Outbox, error_of
from gateway.conversation.protocol import RATE, Json
from gateway.errors import ApiError

TRANSCRIPTION = "conversation.item.input_audio_transcription"
TIMES = ("audio_start_ms", "audio_end_ms", "at_ms")
# With these a peer's gateway ends the session, which this one then tells of in its own words.
ENDINGS = ("upstream_unavailable", "upstream_timeout", "backend_unavailable")
MOST_POSTPONED = 8


class Audio(Struct, frozen=True):
    input: Json = {}


class Session(Struct, frozen=True):
    type: str = ""
    id: str | None = None
    audio: Audio = Audio()


class Error(Struct, frozen=True):
    type: str = ""
    message: str = ""
    event_id: str | None = None


class Heard(Struct, frozen=True):
    type: str = ""
    item_id: str = ""
    transcript: str = ""
    session: Session = Session()
    error: Error = Error()


class Hearing:
    def __init__(self, dialogue: Dialogue, link: Link, outbox: Outbox) -> None:
        self._dialogue, self._link, self._outbox = dialogue, link, outbox
        self.listening: Json = {}  # the session's `audio.input`
        self.by_hand = False  # turns now end because the client commits them, and so call for no response
        self.postponed: list[str] = []  # the updates that came while stt was down
        self._audio_ms = self._offset_ms = 0.0  # the client's clock, and where this connection to stt began on it

    def count(self, encoded_bytes: int) -> None:
        form = self.listening.get("format")
        rate = rate if isinstance(form, dict) and isinstance(rate := form.get("rate"), int) and rate else RATE
        self._audio_ms += encoded_bytes * 3 / 4 / 2 / rate * 1000

    def overhear(self, heard: Heard) -> None:
        """While the session only transcribes, so that a later response knows what was said."""
        dialogue = self._dialogue
        if heard.type == "input_audio_buffer.committed":
            dialogue.turn_ended(heard.item_id, calls_for_response=False)
        elif heard.type == f"{TRANSCRIPTION}.completed":
            dialogue.transcribed(heard.item_id, heard.transcript)
        elif heard.error.type == "server_error":
            dialogue.transcribed(next(iter(dialogue.untranscribed), ""), "")

    def hear(self, heard: Heard, message: str) -> None:
        dialogue, fields = self._dialogue, msgspec.json.decode(message, type=dict[str, Any])
        fields |= {name: fields[name] + round(self._offset_ms) for name in TIMES if isinstance(fields.get(name), int)}
        match heard.type.rpartition(".")[2]:
            case "speech_started":
                self._outbox.put(heard.type, **fields)
                dialogue.speech_started()
            case "committed":
                turn = dialogue.turn_ended(heard.item_id, calls_for_response=not self.by_hand)
                self._outbox.put(heard.type, **fields | {"previous_item_id": dialogue.history.before(turn)})
                dialogue.announce(turn)
            case "cleared":
                self._outbox.put(heard.type, **fields)
                dialogue.speech_dropped()
            case "completed":
                self._outbox.put(heard.type, **fields)
                dialogue.transcribed(heard.item_id, heard.transcript)
            case "error" if heard.error.type == "server_error":
                error = ApiError(502, "upstream_unavailable", f"stt failed. {heard.error.message}")
                self._fail(list(dialogue.untranscribed)[:1], error)
            case "error" if heard.error.type in ENDINGS or self._link.reached(heard.error.event_id):
                pass
            case _:
                self._outbox.put(heard.type, **fields)

    def lose(self, error: ApiError) -> None:
        self._fail(list(self._dialogue.untranscribed), error)
        self._dialogue.speech_dropped()
        self._link.drop()

    def resume(self) -> None:
        self._link.up, self._offset_ms = True, self._audio_ms
        for update in (_update(self.listening), *self.postponed):
            self._link.send(update)
        self.postponed.clear()

    def postpone(self, listening: Json) -> None:
        if len(self.postponed) == MOST_POSTPONED:
            raise ApiError(503, "backend_unavailable", "stt is down. Change `audio.input` again when it is back.")
        self.postponed.append(_update(listening))

    def _fail(self, turns: list[str], error: ApiError) -> None:
        self._outbox.error(error)
        for item_id in turns:
            cause = error_of(error) | {"message": str(error)}
            self._outbox.put(f"{TRANSCRIPTION}.failed", item_id=item_id, content_index=0, error=cause)
            self._dialogue.not_transcribed(item_id, error)


def _update(listening: Json) -> str:
    session = {"type": "transcription", "audio": {"input": listening}}
    return msgspec.json.encode({"type": "session.update", "session": session}).decode()
