"""The agent's HTTP client."""

from __future__ import annotations

import json
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

PROBE_SECONDS = 10  # generous, since a lane that is taken for dead gets restarted

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Reply:
    status: int  # 0 if nothing answered, and then the body says why
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    def json(self) -> Any:
        """Empty unless the request succeeded with JSON."""
        try:
            return json.loads(self.body) if self.status == 200 else {}
        except ValueError:
            return {}

    def __str__(self) -> str:
        return f"{self.status or 'no answer'}: {self.body[:500].decode(errors='replace')}"


def request(
    url: str,
    key: str | None = None,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = PROBE_SECONDS,
) -> Reply:
    sent = urllib.request.Request(url, body, dict(headers or {}))
    if key:
        sent.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with _direct.open(sent, timeout=timeout) as reply:
            return Reply(reply.status, reply.read(), {name.lower(): value for name, value in reply.headers.items()})
    except HTTPError as error:
        return Reply(error.code, error.read())
    except (OSError, HTTPException) as error:
        return Reply(0, str(getattr(error, "reason", error)).encode())


def loopback(port: int) -> str:
    return f"http://127.0.0.1:{port}"


def healthy(port: int) -> bool:
    return request(f"{loopback(port)}/health").status == 200
