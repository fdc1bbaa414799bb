"""Asking an engine for its counts, and reading them from its reply as that passes."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from lobes_contract.usage import UsageTotals
from lobes_gateway.config.table import Target
from lobes_gateway.decoding import decode_or_none
from lobes_gateway.http.payload import NULL, TRUE, Fields, Payload
from lobes_gateway.usage import counts
from lobes_gateway.usage.counts import USAGE_FIELD, Event, Seconds, Usage
from lobes_gateway.usage.estimates import BYTES_PER_TOKEN, OUTPUT_LIMITS

AUDIO_SECONDS = "X-Lobes-Audio-Seconds"  # from our speech lanes, whose replies need not be JSON
AUDIO_RATE = "X-Lobes-Audio-Bytes-Per-Second"  # in its place, on speech that is streamed
# What occurs once in each event that carries output.
DELTAS = {"/v1/messages": b'"content_block_delta"', "/v1/responses": b'.delta"'}
OPENINGS = ("message_start", "response.created", "response.in_progress")  # whose output count is not a count yet
# The end of a chunk of vLLM's that has a choice and a running count.
RUNNING_COUNT = re.compile(rb'\}\],"usage":\{[^{}\n]*+(?:\{[^{}\n]*+\})?\}\}\n\n')
TIMINGS = re.compile(rb',\s*"timings"\s*:\s*\{[^{}]*+\}')
# A stream of Chat or Completions has counts only if the request asks for them, so the gateway asks.
PATHS_THAT_ASK = ("/v1/chat/completions", "/v1/completions")
OPTIONS, TOTAL, RUNNING = "stream_options", "include_usage", "continuous_usage_stats"
MAX_DEFERRED = 8192  # bytes of a whole reply that may wait for the recorder
OVERLAP = 1024  # bytes, since `usage` may lie across two pieces of a long body


class Meter(Struct, eq=False):
    """One request's counts. It is never reset, since no other attempt follows once the caller has had content."""

    _path: str
    payload: Payload | None = None  # until the request has ended

    target: Target | None = None  # the last that was tried
    answered: bool = False
    # For a request that ends before the engine has counted it.
    estimating: bool = False
    prompt_bytes: int = 0  # noted before the body is freed
    assumed_seconds: float = 0.0  # of audio
    on_turn: Callable[[float], None] | None = None  # is told a realtime session's seconds so far
    # Counts that the gateway asked for, and the caller did not.
    hides_running: bool = False
    hides_total: bool = False

    _usage: Usage | None = None
    _has_output: bool = False
    _deltas: int = 0
    _reply_bytes: int = 0
    _seconds: float = 0.0
    _audio_rate: float = 0.0
    _tail: bytes = b""
    _whole: tuple[Mapping[str, str], bytes] | None = None  # the headers and body of a reply that is still to be read
    _unread: bytes = b""  # the last chunk whose count was hidden, if no total has followed it

    def begin(self, headers: Mapping[str, str]) -> None:
        self.answered = True
        if seconds := headers.get(AUDIO_SECONDS):
            self._seconds = decode_or_none(seconds, Seconds) or 0
        elif rate := headers.get(AUDIO_RATE):
            self._audio_rate = decode_or_none(rate, Seconds) or 0

    def whole(self, headers: Mapping[str, str], body: bytes) -> None:
        """Count a body that is held whole. A short one is read only when its counts are asked for."""
        self.answered, self._whole = True, (headers, body)
        if len(body) > MAX_DEFERRED:
            self._read_whole()

    def piece(self, chunk: bytes) -> None:
        """Count a piece of a body that is too long to be held."""
        if self._audio_rate:
            self._seconds += len(chunk) / max(self._audio_rate, 1)
            return
        self._reply_bytes += len(chunk)
        window = self._tail + chunk
        self._usage, self._tail = counts.of_fragment(window) or self._usage, window[-OVERLAP:]

    def message(self, text: str) -> None:
        """Count an event of a realtime session, in which each count is for one turn."""
        if '"usage"' in text and (event := decode_or_none(text, Event)) and event.usage:
            self._seconds += event.usage.seconds or 0
            if self.on_turn:
                self.on_turn(self._seconds)

    def events(self, events: bytes) -> bytes:
        """Return what the caller is to get of whole events. This runs for each token, and parses next to none."""
        if self.hides_running and (chunk := self._without_running_count(events)):
            return chunk
        self._deltas += events.count(DELTAS.get(self._path, b'"choices"'))
        if not self._unread and b'"usage"' not in events:
            return events
        passed: list[bytes] = []
        dropped = False
        for line in events.splitlines(keepends=True):
            kept = self._data(line) if line.startswith(b"data:") else b"" if dropped and line.isspace() else line
            if not kept and (timings := TIMINGS.search(line)):
                _move_timings(timings[0], passed)
            passed.append(kept)
            dropped = not kept
        return b"".join(passed)

    def end(self, rest: bytes) -> bytes:
        """Return what the caller gets of the stream's last bytes, which have no blank line after them."""
        return self.events(rest) if rest else self._owed_total()

    def used(self) -> UsageTotals:
        """Return the engine's counts. Estimates stand in where a stream had output, or if `estimating`."""
        self._read_whole()
        if self._unread:
            self._read_hidden()
        used = self._usage.used() if self._usage else UsageTotals(1)
        used.audio_seconds = self._seconds or used.audio_seconds or self.assumed_seconds
        if self._deltas and not self._has_output:
            used.output_tokens = self._deltas
        elif self.estimating and not self._usage and self._path in OUTPUT_LIMITS:
            used.output_tokens = self._reply_bytes // BYTES_PER_TOKEN
        if (self._deltas or self.estimating) and not used.input_tokens:
            used.input_tokens = self._prompt_tokens()
        return used

    def _read_whole(self) -> None:
        if self._whole is None:
            return
        (headers, body), self._whole = self._whole, None
        self.begin(headers)
        if self._audio_rate:
            self.piece(body)
        elif not self._seconds:
            self._usage, self._reply_bytes = counts.of_body(body), len(body)

    def _prompt_tokens(self) -> int:
        if self._path.endswith(("/count_tokens", "/input_tokens")):
            return 0
        size = self.prompt_bytes or (self.payload.text_size() if self.payload else 0)
        estimate = size // BYTES_PER_TOKEN
        # Only a batch of texts can be longer than the context.
        is_batch = self._path not in OUTPUT_LIMITS or self._path == "/v1/completions"
        context = self.target.model.context if self.target and not is_batch else 0
        return min(estimate, context or estimate)

    def _without_running_count(self, event: bytes) -> bytes | None:
        """Return one chunk in vLLM's own form without its count, which is read only if no other follows."""
        at = event.find(b'"usage"')
        if at < 3 or not RUNNING_COUNT.fullmatch(event, at - 3):
            return None
        self._unread = event
        return event[: at - 1] + b"}\n\n"

    def _data(self, line: bytes) -> bytes:
        if b'"usage"' not in line:
            return self._owed_total() + line if line[5:].strip() == b"[DONE]" else line
        if self.hides_running and (chunk := self._without_running_count(line + b"\n")):
            return chunk[:-1]
        event = decode_or_none(line[5:], Event)
        if event is None or event.counts is None:
            return line
        self._note(event)
        if event.choices and self.hides_running:
            self._unread = line
            return USAGE_FIELD.sub(b"", line)
        self._unread = b""
        return b"" if self.hides_total and not event.choices else line

    def _owed_total(self) -> bytes:
        """Return the usage chunk that the caller asked for, if the server put its counts only beside the choices."""
        line = self._read_hidden()
        chunk = decode_or_none(line[5:], dict[str, Raw]) if line and not self.hides_total else None
        return b"data: %b\n\n" % msgspec.json.encode(chunk | {"choices": []}) if chunk else b""

    def _note(self, event: Event | None) -> None:
        if event and (usage := event.counts):
            self._usage = usage.over(self._usage)
            self._has_output = event.type not in OPENINGS

    def _read_hidden(self) -> bytes:
        if not self._unread:
            return b""
        line, self._unread = self._unread.rstrip().splitlines()[-1], b""
        self._note(decode_or_none(line[5:], Event))
        return line


def _move_timings(timings: bytes, lines: list[bytes]) -> None:
    """Move llama.cpp's `timings` from the usage chunk, which is hidden, to the chunk before it."""
    at = next((index for index in reversed(range(len(lines))) if lines[index].startswith(b"data:")), None)
    if at is not None and lines[at].rstrip().endswith(b"}") and not TIMINGS.search(lines[at]):
        head, brace, end = lines[at].rpartition(b"}")
        lines[at] = head + timings + brace + end


async def send_asking_for_usage(
    send: Callable[..., Awaitable[web.StreamResponse]], payload: Payload, meter: Meter, target: Target
) -> web.StreamResponse:
    """Send a request, with the best `stream_options` that its server accepts. A strict server may refuse them all."""
    for options in ways_to_ask(payload, meter) if payload.may_want("stream") else ():
        response = await send(target, options)
        if not _refuses_options(response):
            return response
    return await send(target)


def ways_to_ask(payload: Payload, meter: Meter) -> Iterator[dict[str, object]]:
    """Yield the fields to add, best first, and tell the meter each time which counts to hide from the caller.

    A count on every chunk is vLLM's extension, and keeps the usage exact when the caller cuts a stream short.
    """
    own = {} if payload.fields.get(OPTIONS, NULL) == NULL else decode_or_none(payload.fields[OPTIONS], Fields)
    if own is None:
        return  # the lane will say what is wrong with it
    has_total = own.get(TOTAL) == TRUE
    meter.hides_total = not has_total
    if not (has_total and own.get(RUNNING) == TRUE):
        meter.hides_running = True
        if _has_one_choice(payload.fields):
            yield {OPTIONS: own | {TOTAL: TRUE, RUNNING: TRUE}}
    meter.hides_running = not has_total
    if not has_total:
        yield {OPTIONS: {name: value for name, value in own.items() if name != RUNNING} | {TOTAL: TRUE}}
    meter.hides_running = meter.hides_total = False


def _refuses_options(response: web.StreamResponse) -> bool:
    """Return whether a server has refused the request for what was added to it."""
    body = response.body if response.status in (400, 422) and isinstance(response, web.Response) else None
    return isinstance(body, bytes) and any(name.encode() in body for name in (OPTIONS, TOTAL, RUNNING))


def _has_one_choice(fields: Fields) -> bool:
    """Return whether the request asks for one choice. A running count covers only one."""
    prompts = bytes(memoryview(fields.get("prompt", Raw()))[:1]) == b"["
    return bytes(fields.get("n", b"1")) in (b"1", b"null") and not prompts
