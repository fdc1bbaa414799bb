"""Server-sent events: where one ends, where a stream does, and how a failure is told in each API's dialect."""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from gateway.errors import ApiError

# A line ends in LF, CR or CRLF, so every blank line shows as one of these pairs.
BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")
LINE_ENDS = re.compile(rb"[\r\n]*")
FIELD_LINE = re.compile(rb"(?:\A|[\r\n])[^:\r\n]")
LATE_REFUSAL = re.compile(rb"^: status ([45]\d\d)\n(?:event: error\n)?data: (.*)\n", re.MULTILINE)
ERROR_EVENT = re.compile(rb'^(?:event: ?(?:error|response\.failed)\r?$|data: ?\{\s*"error"\s*:\s*[{"])', re.MULTILINE)
LAST_EVENTS = {
    *("[DONE]", "error", "message_stop", "response.completed", "response.incomplete", "response.failed"),
    *("transcript.text.done", "speech.audio.done"),
}


class Choice(Struct):
    index: int = 0
    finish_reason: str | None = None


class Event(Struct):
    type: str = ""
    choices: list[Choice] | None = None
    error: object = None


class Refusal(Struct, frozen=True):
    status: int
    body: bytes


class Framer:
    """Holds back the start of an event until it is whole."""

    __slots__ = ("pending",)

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Return the events that this chunk completes, byte for byte."""
        pending = self.pending
        if not pending and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(len(pending) - 1, 0)
        pending += chunk
        blank = max(pending.rfind(pair, searched) for pair in BLANK_LINES)
        # With no blank line, leading line ends still go: they finish a CRLF that was split.
        ends = LINE_ENDS.match(pending, max(blank, 0))
        assert ends
        whole = bytes(pending[: ends.end()])
        del pending[: ends.end()]
        return whole


class Ending:
    """Follows a stream in any dialect, to tell whether it has said all."""

    def __init__(self) -> None:
        self._last_event_seen = False
        self._finished: dict[int, bool] = {}  # by choice, as some servers send no [DONE]

    def feed(self, events: bytes) -> bool:
        """Return whether the stream may end here."""
        for line in events.splitlines():
            field, _, value = line.partition(b":")
            if field in (b"event", b"data") and value.strip().decode("latin-1") in LAST_EVENTS:
                self._last_event_seen = True
            elif field == b"data":
                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    self._note(msgspec.json.decode(value, type=Event))
        return self._last_event_seen or (bool(self._finished) and all(self._finished.values()))

    def _note(self, event: Event) -> None:
        self._last_event_seen |= event.type in LAST_EVENTS or event.error is not None
        for choice in event.choices or ():
            self._finished[choice.index] = self._finished.get(choice.index, False) or bool(choice.finish_reason)


def only_comments(events: bytes) -> bool:
    return events[:1] in b":\r\n" and not FIELD_LINE.search(events)


def error_event(path: str, error: ApiError, *, first: bool) -> bytes:
    """An event on which the clients of that route raise.

    If it is the `first`, it stands for a reply that came too late for a status line. A comment gives that status, so
    that a gateway in front of this one can still try a replica.
    """
    status, fields = b": status %d\n" % error.status if first else b"", error.fields
    if path == "/v1/messages":
        return status + _named("error", error=fields | {"type": "api_error"})
    if path.startswith("/v1/responses"):
        # The API's own error event is flat, the SDK raises only on an `error` object, and Codex reads only the second.
        failed = _named("response.failed", response={"object": "response", "status": "failed", "error": fields})
        return status + _named("error", **fields, error=fields) + failed
    return b"%bdata: %b\n\n" % (status, msgspec.json.encode({"error": fields}))


def late_refusal(events: bytes) -> Refusal | None:
    """The reply that a peer's first event stands for, if it is an `error_event`."""
    found = LATE_REFUSAL.search(events)
    return Refusal(int(found[1]), found[2]) if found else None


def _named(name: str, /, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), msgspec.json.encode(fields | {"type": name}))
