"""A JSON request, read at its top level only, so that every other value passes as the bytes that it came in."""

import itertools
import re
import secrets
import zlib

import msgspec
from msgspec import Raw, Struct

from gateway.errors import bad_request

Fields = dict[str, Raw]
MAX_FIELDS = 10_000
PART_TYPES = {"image": rb"image_url|input_image|image", "video": rb"video_url|input_video", "audio": rb"input_audio"}
# Quotes inside a JSON string are escaped, so text that only speaks of such a part cannot match.
PARTS = {kind: re.compile(rb'"type"\s*:\s*"(?:%b)"' % types) for kind, types in PART_TYPES.items()}
SURROGATE = re.compile(rb"\\u(?=[dD][89a-fA-F][0-9a-fA-F]{2})")
MASK = rb"\u0000" + secrets.token_hex(8).encode()


class Message(Struct):
    role: str = ""
    content: Raw = Raw()


class Opening(Struct, array_like=True):
    """The first messages of a conversation. The decoder skips the rest without building them."""

    first: Message | None = None
    second: Message | None = None
    third: Message | None = None


class Name(str):
    """A field name that passes through a hook, which can count it."""


_fields, _text, _opening = msgspec.json.Decoder(Fields), msgspec.json.Decoder(str), msgspec.json.Decoder(Opening)


class Payload:
    __slots__ = ("_data", "_fields", "_masked", "model")

    def __init__(self, data: bytes) -> None:
        self._data, self._masked = data.removeprefix(b"\xef\xbb\xbf"), False
        self._fields: Fields | None = None
        model = self.fields.get("model")
        try:
            self.model = None if model is None else _text.decode(model)
        except (msgspec.DecodeError, UnicodeError):
            raise bad_request("`model` must be a string: a role, or an id from GET /v1/models.") from None

    @property
    def fields(self) -> Fields:
        if self._fields is None:
            try:
                self._fields = self._decode()
            except (msgspec.DecodeError, UnicodeError) as fault:
                raise bad_request(f"The body must be a JSON object. {fault}.") from None
            except RecursionError:
                raise bad_request("The body is nested too deeply. Flatten it.") from None
        return self._fields

    def _decode(self) -> Fields:
        try:
            return _split(self._data)
        except msgspec.DecodeError:
            # Text cut inside an emoji leaves half a surrogate pair: valid JSON, which msgspec refuses.
            masked, self._masked = SURROGATE.sub(lambda _: MASK, self._data), True
            if masked == self._data:
                raise
            return _split(masked)

    def naming(self, model: str) -> bytes:
        """The body with another `model`. It replaces the old one, so a request holds one copy while it waits."""
        if model != self.model:
            data = msgspec.json.encode(self.fields | {"model": model})
            self._data = data.replace(MASK, rb"\u") if self._masked else data
            self._fields, self.model = None, model
        return self._data

    def close(self) -> None:
        self._data, self._fields = b"", None

    def __contains__(self, kind: object) -> bool:
        """Whether a message has an image, video or audio part."""
        # Every chat request is asked about audio, and `in` is twice as fast as a pattern.
        if kind == "audio" and b'"input_audio"' not in self._data:
            return False
        return PARTS[str(kind)].search(self._history()) is not None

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
