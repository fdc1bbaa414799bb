"""The log and the Prometheus metrics."""

import asyncio
import sys
import time
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

LABELS = ("role", "outcome", "place", "key")
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)

_registry = CollectorRegistry()
_requests = Counter("lobes_requests", "Requests for a role.", LABELS, registry=_registry)
_duration, _first_byte = (
    Histogram(f"lobes_{name}_seconds", meaning, LABELS, buckets=BUCKETS, registry=_registry)
    for name, meaning in (
        ("request_duration", "From a request's headers to the end of its reply."),
        ("time_to_first_byte", "From a request's headers to the first byte of its reply's body."),
    )
)
_in_flight = Gauge("lobes_requests_in_flight", "Open to a lane or peer.", ("role", "place", "key"), registry=_registry)
_lines: list[str] = []


def exposition() -> bytes:
    return generate_latest(_registry)


@cache
def in_flight(role: str, place: str, key: str) -> Gauge:
    return _in_flight.labels(role, place, key)


def count(role: str, outcome: str, place: str, key: str, seconds: float, first_byte: float | None) -> None:
    requests, durations, first_bytes = _series(role, outcome, place, key)
    requests.inc()
    durations.observe(seconds)
    if first_byte is not None:
        first_bytes.observe(first_byte)


@cache
def _series(*labels: str) -> tuple[Counter, Histogram, Histogram]:
    return _requests.labels(*labels), _duration.labels(*labels), _first_byte.labels(*labels)


def log(line: str) -> None:
    """Lines leave in batches: through `logging`, one write each, they cost a tenth of a request."""
    if not _lines:
        asyncio.get_running_loop().call_later(0.05, flush)
    _lines.append(line)


def flush() -> None:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    # A full disk or a closed pipe is no reason to stop serving.
    with suppress(OSError):
        sys.stderr.write("".join(f"{stamp} {line}\n" for line in _lines))
        sys.stderr.flush()
    _lines.clear()
