"""Reading the engine's counts from one reply as it passes."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Raw

from gateway.config.table import Target
from gateway.usage import counts
from gateway.usage.counts import USAGE_FIELD, Seconds, Usage
from gateway.usage.rows import Used

AUDIO_SECONDS = "X-Lobes-Audio-Seconds"  # from our speech lanes, whose replies need not be JSON
AUDIO_RATE = "X-Lobes-Audio-Bytes-Per-Second"  # in its place, on speech that is streamed
# What occurs once in each event that carries output.
DELTAS = {"/v1/messages": b'"content_block_delta"', "/v1/responses": b'.delta"'}
OPENINGS = ("message_start", "response.created", "response.in_progress")  # whose output count is not a count yet
# The end of a chunk of vLLM's that has a choice and a running count.
RUNNING_COUNT = re.compile(rb'\}\],"usage":\{[^{}\n]*+(?:\{[^{}\n]*+\})?\}\}\n\n')
TIMINGS = re.compile(rb',\s*"timings"\s*:\s*\{[^{}]*+\}')
OVERLAP = 1024  # bytes, since `usage` may lie across two pieces of a long body
BYTES_PER_TOKEN = 4


class Meter:
    """It belongs to the call. No attempt follows one whose content the caller has had, so it never starts over."""

    # Most requests change few of these.
    target: Target | None = None  # the last that was tried
    answered = False
    prompt_bytes = 0  # for a stream that ends before the engine has counted its input
    hides_running = hides_total = False  # counts that the gateway asked for, and the caller did not
    _usage: Usage | None = None
    _has_output = False
    _deltas = 0
    _seconds = _audio_rate = 0.0
    _tail = b""
    _unread = b""  # the last chunk whose count was hidden, if no total has followed it

    def __init__(self, path: str) -> None:
        self._delta = DELTAS.get(path, b'"choices"')

    def begin(self, headers: Mapping[str, str]) -> None:
        self.answered = True
        if seconds := headers.get(AUDIO_SECONDS):
            self._seconds = _figure(seconds)
        elif rate := headers.get(AUDIO_RATE):
            self._audio_rate = _figure(rate)

    def whole(self, headers: Mapping[str, str], body: bytes) -> None:
        self.begin(headers)
        if self._audio_rate:
            self.piece(body)
        elif not self._seconds:
            self._usage = counts.of_body(body)

    def piece(self, chunk: bytes) -> None:
        """Of a body that is too long to be held."""
        if self._audio_rate:
            self._seconds += len(chunk) / max(self._audio_rate, 1)
            return
        window = self._tail + chunk
        self._usage, self._tail = counts.of_fragment(window) or self._usage, window[-OVERLAP:]

    def message(self, text: str) -> None:
        """Of a realtime session, where each count is of one turn."""
        if '"usage"' in text and (event := counts.of_event(text)) and event.usage:
            self._seconds += event.usage.seconds or 0

    def events(self, events: bytes) -> bytes:
        """Return what the caller is to get of whole events. This runs for each token, and parses next to none."""
        at = events.find(b'"usage"')
        if at > 2 and self.hides_running and RUNNING_COUNT.fullmatch(events, at - 3):
            self._unread = events
            return events[: at - 1] + b"}\n\n"
        self._deltas += events.count(self._delta)
        if at < 0 and not self._unread:
            return events
        passed: list[bytes] = []
        dropped = False
        for line in events.splitlines(keepends=True):
            kept = self._data(line) if line.startswith(b"data:") else b"" if dropped and line.isspace() else line
            if not kept and (timings := TIMINGS.search(line)):
                _hand_back(timings[0], passed)
            passed.append(kept)
            dropped = not kept
        return b"".join(passed)

    def end(self, rest: bytes) -> bytes:
        """The same for what is left when the stream ends, which lacks the blank line of an event."""
        return self.events(rest) if rest else self._owed_total()

    def used(self) -> Used:
        """The engine's counts. Where a stream had output and ended without one of them, an estimate stands in."""
        self._read_hidden()
        used = self._usage.used() if self._usage else Used(1)
        used.audio_seconds = self._seconds or used.audio_seconds
        if self._deltas and not self._has_output:
            used.output_tokens = self._deltas
        if self._deltas and not used.input_tokens and self.target:
            estimate = self.prompt_bytes // BYTES_PER_TOKEN
            used.input_tokens = min(estimate, self.target.model.context or estimate)
        return used

    def _data(self, line: bytes) -> bytes:
        if b'"usage"' not in line:
            return self._owed_total() + line if line[5:].strip() == b"[DONE]" else line
        event = counts.of_event(line[5:])
        if event is None or event.counts is None:
            return line
        self._note(event)
        if event.choices and self.hides_running:
            self._unread = line
            return USAGE_FIELD.sub(b"", line)
        self._unread = b""
        return b"" if self.hides_total and not event.choices else line

    def _owed_total(self) -> bytes:
        """The usage chunk that a caller asked for, where the server put its counts only beside the choices."""
        line = self._read_hidden()
        if line and not self.hides_total:
            with suppress(*counts.UNREADABLE):
                chunk = msgspec.json.decode(line[5:], type=dict[str, Raw])
                return b"data: %b\n\n" % msgspec.json.encode(chunk | {"choices": []})
        return b""

    def _note(self, event: counts.Event | None) -> None:
        if event and (usage := event.counts):
            self._usage = usage.over(self._usage)
            self._has_output = event.type not in OPENINGS

    def _read_hidden(self) -> bytes:
        if not self._unread:
            return b""
        line, self._unread = self._unread.rstrip().splitlines()[-1], b""
        self._note(counts.of_event(line[5:]))
        return line


def _figure(header: str) -> float:
    try:
        figure: float = msgspec.convert(header, Seconds, strict=False)
    except msgspec.ValidationError:
        return 0
    return figure


def _hand_back(timings: bytes, lines: list[bytes]) -> None:
    """llama.cpp puts these on its last chunk. Had the gateway not asked for counts, that would be the one before."""
    at = next((index for index in reversed(range(len(lines))) if lines[index].startswith(b"data:")), None)
    if at is not None and lines[at].rstrip().endswith(b"}") and not TIMINGS.search(lines[at]):
        head, brace, end = lines[at].rpartition(b"}")
        lines[at] = head + timings + brace + end
