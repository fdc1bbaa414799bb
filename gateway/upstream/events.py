"""Server-sent events: where one ends, and how a failure is told in each API's dialect."""

import re

import msgspec

from gateway.errors import ApiError

# A line ends in LF, CR or CRLF, so every blank line shows as one of these pairs.
BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")
LINE_ENDS = re.compile(rb"[\r\n]*")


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


def error_event(path: str, error: ApiError) -> bytes:
    """An event on which the SDK of that route raises."""
    if path == "/v1/messages":
        data = {"type": "error", "error": error.fields | {"type": "api_error"}}
    elif path == "/v1/responses":
        # The API's own error event is flat, but the SDK raises only on an `error` object.
        data = {**error.fields, "type": "error", "error": error.fields}
    else:
        return b"data: %b\n\n" % msgspec.json.encode({"error": error.fields})
    return b"event: error\ndata: %b\n\n" % msgspec.json.encode(data)
