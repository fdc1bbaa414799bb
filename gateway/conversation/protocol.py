"""The events that a client sends to a conversation, as OpenAI's Realtime API names them, and its settings."""

import secrets
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, structs

from gateway.errors import ApiError

Body = TypeVar("Body")
Json = dict[str, object]
Id = Annotated[str, Meta(max_length=512)]

MAX_EVENT = 2**20  # but for audio, which goes to stt
RATE = 24000
BYTES_PER_MS = 2 * RATE // 1000
INSTRUCTIONS = "You are a voice assistant. Answer briefly, in plain sentences that can be read aloud."


class Envelope(Struct, frozen=True):
    type: str = ""
    event_id: Id | None = None
    audio: Raw = Raw()


class Format(Struct, frozen=True):
    type: Literal["audio/pcm"] | None = None
    rate: Literal[24000] | None = None


class CustomVoice(Struct, frozen=True):
    id: str


class Output(Struct, frozen=True):
    format: Format | None = None
    voice: str | CustomVoice | None = None
    speed: Annotated[float, Meta(ge=0.25, le=4)] | None = None


class Listening(Struct, frozen=True):
    input: Json | None = None  # which stt judges


class Audio(Listening, frozen=True):
    output: Output | None = None


class Tool(Struct, frozen=True, kw_only=True, omit_defaults=True):
    type: Literal["function"] | None = None
    name: str
    description: str | None = None
    parameters: Json | None = None


class Forced(Struct, frozen=True):
    type: Literal["function"]
    name: str


class Reasoning(Struct, frozen=True):
    effort: str | None = None


ToolChoice = Literal["auto", "none", "required"] | Forced
MostTokens = Annotated[int, Meta(ge=1)] | Literal["inf"]


class Wish(Struct, frozen=True, kw_only=True):
    """The part of a session that says whether the client wants answers, whatever is wrong with the rest."""

    type: str | None = None
    model: str | None = None
    audio: Listening | None = None

    @property
    def listening(self) -> Json:
        return (self.audio and self.audio.input) or {}

    def turn_flag(self, name: str) -> bool | None:
        detection = self.listening.get("turn_detection")
        return flag if isinstance(detection, dict) and isinstance(flag := detection.get(name), bool) else None


class Changes(Wish, frozen=True, kw_only=True):
    """The `session` of an update, or the `response` of one response. None leaves a setting as it is."""

    instructions: str | None = None
    output_modalities: Annotated[list[Literal["audio", "text"]], Meta(min_length=1)] | None = None
    audio: Audio | None = None
    tools: list[Tool] | None = None
    tool_choice: ToolChoice | None = None
    max_output_tokens: MostTokens | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None  # which only the beta API had
    reasoning: Reasoning | None = None
    conversation: str | None = None
    input: list[Raw] | None = None
    metadata: dict[str, str] | None = None


class Settings(Struct, frozen=True, kw_only=True):
    instructions: str = INSTRUCTIONS
    modality: str = "audio"
    voice: str = "alloy"  # which every server of the API knows, and ours takes for its own voice
    speed: float = 1
    tools: list[Tool] = []
    tool_choice: ToolChoice = "auto"
    max_output_tokens: MostTokens = "inf"
    temperature: float | None = None
    effort: str | None = None
    create_response: bool = True
    interrupt_response: bool = True

    def updated(self, changes: Changes) -> "Settings":
        output, modalities = (changes.audio and changes.audio.output) or Output(), changes.output_modalities
        given = {
            "instructions": changes.instructions,
            "modality": modalities and ("audio" if "audio" in modalities else "text"),
            "voice": output.voice.id if isinstance(output.voice, CustomVoice) else output.voice,
            "speed": output.speed,
            "tools": changes.tools,
            "tool_choice": changes.tool_choice,
            "max_output_tokens": changes.max_output_tokens,
            "temperature": changes.temperature,
            "effort": changes.reasoning and changes.reasoning.effort,
            "create_response": changes.type != "transcription" and changes.turn_flag("create_response"),
            "interrupt_response": changes.turn_flag("interrupt_response"),
        }
        return structs.replace(self, **{name: value for name, value in given.items() if value is not None})

    def of_response(self) -> Json:
        output = {"format": {"type": "audio/pcm", "rate": RATE}, "voice": self.voice}
        return {
            "output_modalities": [self.modality],
            "max_output_tokens": self.max_output_tokens,
            "audio": {"output": output},
        }

    def of_session(self, listening: Json) -> Json:
        """`listening` is the `audio.input` that stt last gave."""
        if isinstance(detection := listening.get("turn_detection"), dict):
            flags = {"create_response": self.create_response, "interrupt_response": self.interrupt_response}
            listening = listening | {"turn_detection": detection | flags}
        output = {"format": {"type": "audio/pcm", "rate": RATE}, "voice": self.voice, "speed": self.speed}
        return self.of_response() | {
            "instructions": self.instructions,
            "tools": [structs.replace(tool, type="function") for tool in self.tools],
            "tool_choice": self.tool_choice,
            "audio": {"input": listening, "output": output},
        }


class Part(Struct, frozen=True):
    type: str = ""
    text: str | None = None
    transcript: str | None = None


class NewItem(Struct, frozen=True, kw_only=True):
    type: Literal["message", "function_call", "function_call_output"] = "message"
    id: Id | None = None
    role: Literal["system", "user", "assistant"] = "user"
    content: list[Part] = []
    call_id: Id | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | None = None


class Opening(Struct, frozen=True):
    session: Wish


class Update(Struct, frozen=True):
    session: Changes


class CreateItem(Struct, frozen=True):
    item: NewItem
    previous_item_id: str | None = None


class DeleteItem(Struct, frozen=True):
    item_id: str


class RetrieveItem(Struct, frozen=True):
    item_id: str


class Truncate(Struct, frozen=True):
    item_id: str
    audio_end_ms: Annotated[int, Meta(ge=0)]
    content_index: Literal[0] = 0


class CreateResponse(Struct, frozen=True):
    response: Changes | None = None


class Cancel(Struct, frozen=True):
    response_id: str | None = None


Event = Update | CreateItem | DeleteItem | RetrieveItem | Truncate | CreateResponse | Cancel
APPEND, COMMIT, CLEAR = (f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear"))
EVENTS: dict[str, type[Event]] = {
    "session.update": Update,
    "conversation.item.create": CreateItem,
    "conversation.item.delete": DeleteItem,
    "conversation.item.retrieve": RetrieveItem,
    "conversation.item.truncate": Truncate,
    "response.create": CreateResponse,
    "response.cancel": Cancel,
}


def parse(message: str, kind: str) -> Event:
    if kind not in EVENTS:
        raise refusal(f"A session has no event {kind[:80]!r}. Send: {', '.join([APPEND, COMMIT, CLEAR, *EVENTS])}.")
    if len(message) > MAX_EVENT:
        raise refusal(f"The event is over {MAX_EVENT // 2**20} MB. Send less text.")
    return decode(message, EVENTS[kind])


def decode(message: str, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(message, type=kind)
    except msgspec.ValidationError as error:
        raise refusal(f"{error}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise refusal(f"Send a JSON object in UTF-8 ({error}).") from None


def refusal(message: str, code: str = "invalid_value") -> ApiError:
    return ApiError(400, code, message)


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"
