"""The log and the Prometheus metrics."""

import asyncio
import sys
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

LABELS = ("role", "outcome", "place", "key")
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)

_lines: list[str] = []


class Times:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts, self.total = [0] * (len(BUCKETS) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


class Metrics(Collector):
    """Plain numbers, made into metrics when scraped: the library's own instruments take a lock at every step."""

    def __init__(self) -> None:
        self.durations: defaultdict[tuple[str, ...], Times] = defaultdict(Times)  # by LABELS
        self.first_bytes: defaultdict[tuple[str, ...], Times] = defaultdict(Times)
        self.in_flight: Counter[tuple[str, str, str]] = Counter()  # by role, place and key

    def exposition(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("lobes_requests", "Requests for a role.", labels=LABELS)
        for labels, times in self.durations.items():
            requests.add_metric(labels, sum(times.counts))
        yield requests
        yield _histogram("lobes_request_duration_seconds", "Until the end of the reply.", self.durations)
        yield _histogram("lobes_time_to_first_byte_seconds", "Until the first byte of an answer.", self.first_bytes)
        gauge = GaugeMetricFamily(
            "lobes_requests_in_flight", "Open to a lane or peer.", labels=("role", "place", "key")
        )
        for labels, count in self.in_flight.items():
            gauge.add_metric(labels, count)
        yield gauge


def _histogram(name: str, meaning: str, series: dict[tuple[str, ...], Times]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=LABELS)
    for labels, times in series.items():
        family.add_metric(
            labels, list(zip([*map(str, BUCKETS), "+Inf"], accumulate(times.counts), strict=True)), times.total
        )
    return family


def log(line: str) -> None:
    """Lines leave in batches, which spares each request a write."""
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
