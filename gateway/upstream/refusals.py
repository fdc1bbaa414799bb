"""Reading a reply that shows a fault, and telling that of a lane or peer from that of the caller."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gateway.config.table import Target

# On a forward: how many more engines the request may reach. Its sender holds the request, so the peer does not.
ENGINES_LEFT = "X-Lobes-Engines-Left"
# On /v1/messages, vLLM 0.23 gives a 500 for these, as for every fault that it finds while it renders a prompt.
CALLERS_FAULT = re.compile(
    r"maximum context length|cannot be greater than max_model_len|is not a multimodal model"
    r"|At most \d+ \w+\(s\) may be provided"
)


class Detail(Struct, frozen=True):
    message: str = ""
    code: object = None
    # A gateway adds these two to the error of a forwarded request.
    engines: int | None = None  # that it reached
    hold_timeout: float = 0


class Body(Struct, frozen=True):
    error: Detail


def detail_of(body: bytes) -> Detail:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(body, type=Body, strict=False).error
    return Detail()


def status_of(status: int, body: bytes) -> int:
    """The status that a reply should have had. An agent resends a 500 for ever, but shortens its history on a 400."""
    return 400 if status == 500 and CALLERS_FAULT.search(detail_of(body).message) else status


def disowns(body: object) -> bool:
    """Whether a peer's 404 says that it does not run the lane, as when that was stopped since the last probe."""
    return isinstance(body, bytes) and detail_of(body).code in ("role_not_loaded", "role_infeasible", "model_not_found")


def cause_of(target: Target, status: int, body: bytes = b"") -> str | None:
    """The fault in words, or None for a reply that the caller may have."""
    if status == 401 and target.host:
        return "it refuses this host's key for it; deploy both hosts"
    if status == 401:
        return f"it refuses the gateway's key (set lobes_lanes.{target.lane}.api_key to the one that it takes)"
    if status >= 500 or 300 <= status < 400:
        message = _without_address(target, detail_of(body).message)
        return f"it answered {status} ({message[:400]})" if message else f"it answered {status}"
    return None


def _without_address(target: Target, message: str) -> str:
    if target.host:
        return message.rpartition(". ")[0] or message  # its remedy is the same as ours
    address = urlsplit(target.url)
    return message.replace(address.netloc, target.lane).replace(address.hostname or "?", target.lane)
