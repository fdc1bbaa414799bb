"""What the gateway says when it cannot start, or cannot serve a request."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec


class Fatal(Exception):
    """A fault of the config or the host, worded for the operator."""


class ApiError(Exception):
    """A reply in the OpenAI error shape. Its message names the remedy."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None, **fields: str
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}
        self.fields = {"message": message, "type": code, "code": code, **fields}


def bad_request(message: str) -> ApiError:
    return ApiError(400, "invalid_request", message)


def error_of_reply(status: int, body: bytes) -> ApiError:
    """What a lane or peer said in place of a stream, in its own words where it has any."""
    if status < 400:
        return ApiError(502, "upstream_unavailable", "The lane ignored `stream`. Ask again without it.")
    said = {"message": f"The lane answered {status}: {body[:400].decode(errors='replace')}"}
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        reply = msgspec.json.decode(body, type=dict[str, object])
        fields = error if isinstance(error := reply.get("error"), dict) else reply
        said |= {name: value for name in ("message", "type", "code") if isinstance(value := fields.get(name), str)}
    failure = ApiError(status, "client_error" if status < 500 else "server_error", said["message"])
    failure.fields |= said
    return failure
