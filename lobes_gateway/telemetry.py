"""The log, and the numbers that requests add to."""

import logging
import os
import threading
import time
import traceback
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from queue import SimpleQueue

from lobes_gateway.errors import ApiError

Labels = tuple[str, ...]
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
BACKLOG = 10_000  # lines
STDERR = 2

_ids: list[str] = []  # for the next requests. One system call makes many.
_lines: SimpleQueue[tuple[float, str, tuple[object, ...]] | None] = SimpleQueue()  # None ends the writer
dropped_lines = {"backlog": 0, "unwritable": 0}  # one count for each thread, so that they need no lock


class Times:
    def __init__(self) -> None:
        self.counts, self.total = [0] * (len(BUCKETS) + 1), 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


class Metrics:
    """Plain numbers, which `admin/scrape.py` exports. The library's own instruments take a lock at every step."""

    def __init__(self) -> None:
        self.durations: defaultdict[Labels, Times] = defaultdict(Times)  # by role, outcome, place, key and via
        self.first_bytes: defaultdict[Labels, Times] = defaultdict(Times)  # by the same
        self.loads: Counter[str] = Counter()  # by on-demand lane
        self.waits: defaultdict[Labels, Times] = defaultdict(Times)  # by on-demand lane


def request_id() -> str:
    if not _ids:
        _ids.extend(os.urandom(12 * 64).hex(" ", 12).split())
    return _ids.pop()


def log(line: str, *values: object) -> None:
    """Queue a line for the log, or drop it if the queue is full. A blocked log must not stop the gateway.

    As in `logging`, any values are put into the line when it is written.
    """
    if _lines.qsize() < BACKLOG:
        _lines.put((time.time(), line, values))
    else:
        dropped_lines["backlog"] += 1


def log_bug(fault: BaseException) -> None:
    """Log an exception's type and frames. Its text is left out, since that may quote a prompt."""
    log(f"Unexpected {type(fault).__name__}:\n{''.join(traceback.format_tb(fault.__traceback__))}")


def bug(fault: BaseException) -> ApiError:
    """Log an unexpected exception, and return the caller's 500."""
    log_bug(fault)
    return ApiError(500, "internal_error", "This is a bug in lobes. Please report it, with the gateway's log.")


class LibraryHandler(logging.Handler):
    """Passes the records of asyncio and aiohttp to `log`. They would block the loop, and quote what a caller sent."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            log_bug(record.exc_info[1])
        else:
            log(f"{record.name}: {str(record.msg).splitlines()[0]}")


@contextmanager
def writing_log() -> Iterator[None]:
    """Write the log to stderr, from a thread of its own."""
    logging.root.addHandler(LibraryHandler())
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
        entries = filter(None, batch)
        text = "".join([f"{_stamp(int(at))} {line % values if values else line}\n" for at, line, values in entries])
        left = text.encode(errors="replace")
        try:
            while left:
                left = left[os.write(STDERR, left) :]
        except OSError:
            dropped_lines["unwritable"] += left.count(b"\n")
        if None in batch:
            return


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
