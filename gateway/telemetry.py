"""The log and the Prometheus metrics."""

import logging
import os
import random
import threading
import time
import traceback
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from queue import SimpleQueue

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.errors import ApiError
from gateway.usage.rows import Used

LABELS = ("role", "outcome", "place", "key", "via")
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
BACKLOG = 10_000  # lines
STDERR = 2

_lines: SimpleQueue[tuple[float, str] | None] = SimpleQueue()  # None ends the writer
_dropped = {"backlog": 0, "unwritable": 0}  # one count for each thread, so that they need no lock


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
        self.loads: Counter[str] = Counter()  # by on-demand lane
        self.waits: defaultdict[tuple[str, ...], Times] = defaultdict(Times)  # likewise
        self.used: defaultdict[tuple[str, str], Used] = defaultdict(Used)  # by role and key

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
        loads = CounterMetricFamily("lobes_lane_loads", "Times that an on-demand lane woke.", labels=("lane",))
        for lane, count in self.loads.items():
            loads.add_metric((lane,), count)
        yield loads
        yield _histogram("lobes_lane_wait_seconds", "Of requests, for an on-demand lane.", self.waits, ("lane",))
        yield from self._usage()
        yield CounterMetricFamily("lobes_log_lines_dropped", "The log was full or closed.", sum(_dropped.values()))

    def _usage(self) -> Iterator[Metric]:
        tokens = CounterMetricFamily("lobes_tokens", "Of requests that entered here.", labels=("role", "key", "kind"))
        audio = CounterMetricFamily("lobes_audio_seconds", "Heard or spoken for them.", labels=("role", "key"))
        for labels, used in self.used.items():
            counts = {"input": used.input_tokens, "cached": used.cached_tokens, "output": used.output_tokens}
            for kind, count in counts.items():
                tokens.add_metric((*labels, kind), count)
            if used.audio_seconds:
                audio.add_metric(labels, used.audio_seconds)
        yield from (tokens, audio)


def _histogram(name: str, meaning: str, series: dict[tuple[str, ...], Times], by: tuple[str, ...] = LABELS) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=by)
    for labels, times in series.items():
        family.add_metric(
            labels, list(zip([*map(str, BUCKETS), "+Inf"], accumulate(times.counts), strict=True)), times.total
        )
    return family


def request_id() -> str:
    return f"{random.getrandbits(96):024x}"


def log(line: str) -> None:
    """Never waits: a log that nobody reads is no reason to stop serving."""
    if _lines.qsize() < BACKLOG:
        _lines.put((time.time(), line))
    else:
        _dropped["backlog"] += 1


def log_bug(fault: BaseException) -> None:
    """The frames only: an exception's text may quote a prompt."""
    log(f"Unexpected {type(fault).__name__}:\n{''.join(traceback.format_tb(fault.__traceback__))}")


def bug(fault: BaseException) -> ApiError:
    """Log it, and word it for the caller."""
    log_bug(fault)
    return ApiError(500, "internal_error", "This is a bug in lobes. Please report it, with the gateway's log.")


class Libraries(logging.Handler):
    """Left alone, asyncio and aiohttp would write from the loop's thread, and quote what a caller sent."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            log_bug(record.exc_info[1])
        else:
            log(f"{record.name}: {str(record.msg).splitlines()[0]}")


@contextmanager
def writing_log() -> Iterator[None]:
    """Write the log to stderr, from a thread of its own."""
    logging.root.addHandler(Libraries())
    writer = threading.Thread(target=_write_batches, daemon=True)
    writer.start()
    try:
        yield
    finally:
        _lines.put(None)
        writer.join(1)


def _write_batches() -> None:
    while True:
        batch = [_lines.get()]
        time.sleep(0.05)  # for more lines, which spares each request a write
        batch += [_lines.get() for _ in range(_lines.qsize())]
        text = "".join([f"{_stamp(int(when))} {line}\n" for when, line in filter(None, batch)])
        left = text.encode(errors="replace")
        try:
            while left:
                left = left[os.write(STDERR, left) :]
        except OSError:
            _dropped["unwritable"] += left.count(b"\n")
        if None in batch:
            return


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
