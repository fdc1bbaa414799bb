"""A JSON request, read at its top level only, so that every other value passes as the bytes that it came in."""

import ctypes
import itertools
import re
import secrets
import zlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct

from gateway.errors import bad_request

Fields = dict[str, Raw]
MAX_FIELDS, MAX_MASKS = 10_000, 1_000_000
MAX_COMMAS = 1_000_000  # in a history whose parts are built
PART_TYPES = {
    "image": ("image_url", "input_image", "image"),
    "video": ("video_url", "input_video"),
    "audio": ("input_audio",),
}
# Quotes inside a JSON string are escaped, so text that only speaks of such a part cannot match.
PARTS = {kind: re.compile(rb'"type"\s*:\s*"(?:%b)"' % "|".join(types).encode()) for kind, types in PART_TYPES.items()}
INLINE_FILES = (re.compile(rb';base64,[^"]*+'), re.compile(rb'"data": ?"[^"]*+'))
TRUE, FALSE, NULL = Raw(b"true"), Raw(b"false"), Raw(b"null")
MASK = rb"\u0000" + secrets.token_hex(8).encode()


class Message(Struct):
    role: str = ""
    content: Raw = Raw()


class Opening(Struct, array_like=True):
    """The first messages of a conversation. The decoder skips the rest without building them."""

    first: Message | None = None
    second: Message | None = None
    third: Message | None = None


class Part(Struct, gc=False):
    """A message or a part of one, with the fields that may hold more parts. A call's arguments are not among them."""

    type: str | None = None
    content: "list[Part | str] | Part | str | None" = None
    output: "list[Part | str] | Part | str | None" = None
    source: "Part | str | None" = None


class Name(str):
    """A field name that passes through a hook, which can count it."""


_fields, _text, _opening = msgspec.json.Decoder(Fields), msgspec.json.Decoder(str), msgspec.json.Decoder(Opening)
_parts = msgspec.json.Decoder(list[Part | str])
# libc's search is five times as fast as that of `bytes`. It stops at a NUL, which valid JSON never holds.
_strstr = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(("strstr", ctypes.CDLL(None)))


class Payload:
    __slots__ = ("_data", "_masked", "fields", "model")

    def __init__(self, data: bytes) -> None:
        self._data, self._masked = data.removeprefix(b"\xef\xbb\xbf"), False
        try:
            self.fields = self._decode()
        except (msgspec.DecodeError, UnicodeError) as fault:
            raise bad_request(f"The body must be a JSON object. {fault}.") from None
        except RecursionError:
            raise bad_request("The body is nested too deeply. Flatten it.") from None
        try:
            self.model = _text.decode(self.fields["model"]) if "model" in self.fields else None
        except (msgspec.DecodeError, UnicodeError):
            raise bad_request("`model` must be a string: a role, or an id from GET /v1/models.") from None

    def _decode(self) -> Fields:
        try:
            return _split(self._data)
        except msgspec.DecodeError:
            # Text cut inside an emoji leaves half a surrogate pair: valid JSON, which msgspec refuses.
            if not 0 < self._data.count(rb"\ud") + self._data.count(rb"\uD") < MAX_MASKS:
                raise
            self._data, self._masked = self._data.replace(rb"\ud", MASK + b"d").replace(rb"\uD", MASK + b"D"), True
            return _split(self._data)

    def naming(self, model: str, added: Mapping[str, object] = {}) -> tuple[bytes | memoryview, ...]:
        """The body with another `model` and more fields, in pieces, so that a long history is sent uncopied."""
        fields = self.fields | {"model": Raw(msgspec.json.encode(model))}
        for name, value in added.items():
            fields[name] = Raw(msgspec.json.encode(value))
        if self._masked:
            return (msgspec.json.encode(fields).replace(MASK, rb"\u"),)
        if len(self._data) < 2**16:
            return (msgspec.json.encode(fields),)
        longest = max(fields, key=lambda name: len(fields[name]))
        # JSON has no place for a bare NUL.
        before, after = msgspec.json.encode(fields | {longest: Raw(b"\0")}).split(b"\0")
        return before, memoryview(fields[longest]), after

    def close(self) -> None:
        self._data, self.fields = b"", {}

    def __contains__(self, kind: object) -> bool:
        """Whether a message has an image, video or audio part."""
        # Every chat request is asked about audio, and a pattern is slow to rule it out.
        if kind == "audio" and not _strstr(self._data, b'"input_audio"'):
            return False
        history = self._history()
        if not PARTS[str(kind)].search(history):
            return False
        # Where the parts are too many or too odd to build, the pattern's answer stands.
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if self._data.count(b",") < MAX_COMMAS:
                return _has_part(_parts.decode(history), PART_TYPES[str(kind)])
        return True

    @property
    def wants_stream(self) -> bool:
        return self.fields.get("stream") == TRUE

    def may_want(self, flag: str) -> bool:
        """Whether an engine could take that field for true, as vLLM does 1 and "yes"."""
        return self.fields.get(flag, NULL) not in (NULL, FALSE)

    def text_size(self) -> int:
        """In bytes, without images and other files."""
        patterns = INLINE_FILES if _strstr(self._data, b"base64") else ()
        files = sum(found.end() - found.start() for pattern in patterns for found in pattern.finditer(self._data))
        return max(len(self._data) - files, 0)

    def conversation(self) -> int:
        """A number that stays the same as a conversation grows: that of its start, up to the first user message."""
        if key := self.fields.get("prompt_cache_key"):
            return zlib.crc32(key)
        history = self._history()
        try:
            opening = _opening.decode(history)
        except (msgspec.DecodeError, UnicodeError):
            return zlib.crc32(memoryview(history)[:1024])
        number = 0
        for message in filter(None, (opening.first, opening.second, opening.third)):
            number = zlib.crc32(message.content, number)
            if message.role == "user":
                break
        return number

    def _history(self) -> Raw:
        fields = self.fields
        return fields.get("messages") or fields.get("input") or fields.get("prompt") or Raw()


def _has_part(node: list[Part | str] | Part | str | None, types: tuple[str, ...]) -> bool:
    if isinstance(node, list):
        return any(_has_part(each, types) for each in node)
    if isinstance(node, Part):
        return node.type in types or any(_has_part(each, types) for each in (node.content, node.output, node.source))
    return False


def _split(data: bytes) -> Fields:
    if len(data) < 2**20:
        return _fields.decode(data)
    # Millions of tiny fields would take seconds and gigabytes, while every stream waited.
    count = itertools.count(1)

    def counted(_: type, name: str) -> Name:
        if next(count) > MAX_FIELDS:
            raise bad_request(f"The body has more than {MAX_FIELDS} fields. Send only those that the API takes.")
        return Name(name)

    fields = msgspec.json.decode(data, type=dict[Name, Raw], dec_hook=counted)
    return {str(name): value for name, value in fields.items()}
