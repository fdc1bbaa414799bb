"""Recording the requests that have ended: in the metrics, the usage and the log."""

import asyncio

from msgspec import Struct

from lobes_gateway import telemetry
from lobes_gateway.usage.ledger import Ledger
from lobes_gateway.usage.meter import Meter

LOG_LINE = "%s %a %d %s %.0fms role=%s place=%s key=%s from=%s id=%s"
MAX_BATCH, MAX_DELAY = 64, 0.25  # requests, and seconds


class Ended(Struct, gc=False):
    """What is recorded of one request."""

    id: str
    method: str
    path: str
    remote: str | None
    key: str
    from_peer: bool
    role: str
    place: str
    peer: str | None
    status: int
    outcome: str | None  # where the status alone would mislead
    seconds: float
    first_byte: float | None
    counted: bool  # in the metrics
    meter: Meter | None


class Recorder:
    """Records requests in batches, while the CPU's caches are warm. Whoever reads the numbers flushes it first."""

    def __init__(self, metrics: telemetry.Metrics, ledger: Ledger) -> None:
        self._metrics, self._ledger = metrics, ledger
        self._batch: list[Ended] = []
        self._closed = False
        self._timer: asyncio.TimerHandle | None = None

    def add(self, request: Ended) -> None:
        self._batch.append(request)
        if len(self._batch) == MAX_BATCH or self._closed:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(MAX_DELAY, self._on_timer)

    def flush(self) -> None:
        """Record every request that has ended."""
        batch, self._batch = self._batch, []
        for request in batch:
            self._record(request)

    def close(self) -> None:
        """Record at once from now on. The gateway is stopping, so a timer may never fire."""
        self._closed = True
        self.flush()

    def _on_timer(self) -> None:
        self._timer = None
        self.flush()

    def _record(self, request: Ended) -> None:
        status, key, meter = request.status, request.key, request.meter
        outcome = request.outcome or ("ok" if status < 400 else "client_error" if status < 500 else "server_error")
        if request.counted:
            labels = (request.role, outcome, request.place, key, "peer" if request.from_peer else "client")
            self._metrics.durations[labels].add(request.seconds)
            if request.first_byte is not None:
                self._metrics.first_bytes[labels].add(request.first_byte)
        if meter and meter.target and (meter.answered or outcome == "hung_up"):
            self._ledger.add(key, meter.target.name, meter.target.model.id, meter.used())
        asked = (request.method, request.path, status, outcome, request.seconds * 1000)
        telemetry.log(LOG_LINE, *asked, request.role, request.peer or request.place, key, request.remote, request.id)
