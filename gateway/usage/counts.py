"""Where an engine puts its counts in a reply or an event, in the dialects of Chat, Responses and Messages."""

import re
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct, structs

from gateway.usage.rows import Used

Count = Annotated[int, Meta(ge=0, le=2**32)] | None
Seconds = Annotated[float, Meta(ge=0, le=2**32)]
# Quotes inside a JSON string are escaped, so a model that writes about usage cannot match.
USAGE = rb'"usage"\s*:\s*(\{(?:[^{}]++|\{[^{}]*+\})*+\})'
ANY_USAGE, USAGE_FIELD = re.compile(USAGE), re.compile(rb",\s*" + USAGE)
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class Details(Struct, gc=False):
    cached_tokens: Count = None


class Usage(Struct, gc=False):
    prompt_tokens: Count = None
    completion_tokens: Count = None
    prompt_tokens_details: Details | None = None
    input_tokens: Count = None
    output_tokens: Count = None
    input_tokens_details: Details | None = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    total_tokens: Count = None
    seconds: Seconds | None = None

    def over(self, earlier: "Usage | None") -> "Usage":
        """A stream's counts are running totals, and a later event may repeat only some of them."""
        given = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(earlier, **given) if earlier else self

    def used(self) -> Used:
        details = self.prompt_tokens_details or self.input_tokens_details
        read, output = self.cache_read_input_tokens or 0, self.completion_tokens or self.output_tokens or 0
        # Only Messages leaves the cached tokens out of its input. Some rerankers give only a total.
        given = self.prompt_tokens or (self.input_tokens or 0) + read + (self.cache_creation_input_tokens or 0)
        given = given or max((self.total_tokens or 0) - output, 0)
        return Used(1, given, (details and details.cached_tokens) or read, output, self.seconds or 0.0)


class Holder(Struct, gc=False):
    usage: Usage | None = None


class Event(Struct, gc=False):
    type: str = ""
    choices: list[Raw] | None = None
    usage: Usage | None = None
    message: Holder | None = None
    response: Holder | None = None

    @property
    def counts(self) -> Usage | None:
        holder = self.message or self.response
        return self.usage or (holder.usage if holder else None)


_holder, _event, _usage = msgspec.json.Decoder(Holder), msgspec.json.Decoder(Event), msgspec.json.Decoder(Usage)


def of_body(body: bytes) -> Usage | None:
    try:
        return _holder.decode(body).usage
    except UNREADABLE:
        return of_fragment(body)


def of_fragment(part: bytes) -> Usage | None:
    """For what cannot be parsed whole. The last one is the engine's: a caller's tools are echoed before it."""
    with suppress(IndexError, *UNREADABLE):
        return _usage.decode(ANY_USAGE.findall(part)[-1])
    return None


def of_event(data: bytes | str) -> Event | None:
    with suppress(*UNREADABLE):
        return _event.decode(data)
    return None
