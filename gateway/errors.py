"""What the gateway says when it cannot start, or cannot serve a request."""

from collections.abc import Mapping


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
