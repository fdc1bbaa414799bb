"""The requests' numbers, the usage and the figures of `/status`, in Prometheus' format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from lobes_contract.status import Status
from lobes_gateway.proxy.gateway import Gateway
from lobes_gateway.telemetry import BUCKETS, Labels, Times, dropped_lines

Series = Iterable[tuple[Labels, float]]
REQUEST, LANE = ("role", "outcome", "place", "key", "via"), ("lane",)
GIB, GPU = 2**30, ("gpu", "name")
GPU_GAUGES = (
    ("lobes_gpu_use_ratio", "The share of time that the GPU works.", "use_percent", 0.01),
    ("lobes_gpu_memory_used_bytes", "Of a GPU that has memory of its own.", "memory_used_gib", GIB),
    ("lobes_gpu_memory_total_bytes", "Of a GPU that has memory of its own.", "memory_total_gib", GIB),
    ("lobes_gpu_temperature_celsius", "The GPU's temperature.", "celsius", 1),
    ("lobes_gpu_power_watts", "The GPU's power draw.", "watts", 1),
    ("lobes_gpu_clock_hertz", "The GPU's clock.", "clock_mhz", 1e6),
    ("lobes_gpu_stuck", "The GPU stays at a low clock under load.", "stuck", 1),
)


def _in_flight(gateway: Gateway) -> Counter[Labels]:
    """Count the open requests by role, place and key. Those that had a request earlier stay, as zero."""
    ended = gateway.metrics.durations
    counts: Counter[Labels] = Counter({(role, place, key): 0 for role, _, place, key, _ in ended if place != "none"})
    for (peer, _), requests in gateway.monitor.in_flight.items():
        counts.update((each.request.role, "peer" if peer else "local", each.request.caller.name) for each in requests)
    return counts


class Scrape(Collector):
    def __init__(self, gateway: Gateway, status: Status) -> None:
        gateway.recorder.flush()
        self._numbers, self._usage, self._status = gateway.metrics, gateway.ledger.totals(), status
        self._in_flight = _in_flight(gateway)

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> list[Metric]:
        return [*self._of_requests(), *self._of_status(), *self._of_box()]

    def _of_requests(self) -> Iterator[Metric]:
        numbers = self._numbers
        requests = ((labels, sum(times.counts)) for labels, times in numbers.durations.items())
        yield _counter("lobes_requests", "Requests for a role.", REQUEST, requests)
        yield _histogram("lobes_request_duration_seconds", "Until the end of the reply.", REQUEST, numbers.durations)
        yield _histogram("lobes_time_to_first_byte_seconds", "Until the reply starts.", REQUEST, numbers.first_bytes)
        in_flight = self._in_flight.items()
        yield _gauge("lobes_requests_in_flight", "Open to a lane or peer.", ("role", "place", "key"), in_flight)
        loads = (((lane,), count) for lane, count in numbers.loads.items())
        yield _counter("lobes_lane_loads", "Times that an on-demand lane woke.", LANE, loads)
        yield _histogram("lobes_lane_wait_seconds", "Waits of requests for an on-demand lane.", LANE, numbers.waits)
        usage, kinds = self._usage.items(), ("input", "cached", "output")
        tokens = (((*labels, kind), getattr(used, f"{kind}_tokens")) for labels, used in usage for kind in kinds)
        yield _counter("lobes_tokens", "Tokens of requests that entered here.", ("role", "key", "kind"), tokens)
        audio = ((labels, used.audio_seconds) for labels, used in usage if used.audio_seconds)
        yield _counter("lobes_audio_seconds", "Audio of requests that entered here.", ("role", "key"), audio)
        yield CounterMetricFamily("lobes_log_lines_dropped", "The log was full or closed.", sum(dropped_lines.values()))

    def _of_status(self) -> Iterator[Metric]:
        status, pressure = self._status, self._status.pressure
        ready = (((lane.lane,), lane.ready) for lane in status.backends)
        yield _gauge("lobes_lane_ready", "The lane answers, or will once it wakes.", LANE, ready)
        restarts = (((lane.lane,), lane.restarts) for lane in status.backends)
        yield _counter("lobes_lane_restarts", "Restarts by the keeper, since the lane's deploy.", LANE, restarts)
        links = (((link.role, link.host), link.ready) for link in status.peers if link.proxied)
        yield _gauge("lobes_link_ready", "The peer would answer a forwarded request.", ("role", "peer"), links)
        for name, meaning, field in (
            ("lobes_engine_requests_running", "Requests in the engine's batch.", "running"),
            ("lobes_engine_requests_waiting", "Requests in the engine's queue.", "waiting"),
            ("lobes_engine_cache_ratio", "The share of the KV cache that is in use.", "kv_cache_usage"),
        ):
            values = (((lane.lane,), getattr(lane.metrics, field)) for lane in status.backends if lane.metrics)
            yield _gauge(name, meaning, LANE, ((labels, value) for labels, value in values if value is not None))
        if status.keeper is not None:
            yield GaugeMetricFamily("lobes_keeper_up", "The keeper of this host is alive.", status.keeper)
        yield GaugeMetricFamily("lobes_swap_ratio", "The share of swap in use.", pressure.swap_used_percent / 100)
        yield GaugeMetricFamily("lobes_iowait_ratio", "The share of CPU time in iowait.", pressure.iowait_percent / 100)
        yield GaugeMetricFamily("lobes_shedding", "Generate lanes answer 429 because of pressure.", pressure.shed)

    def _of_box(self) -> Iterator[Metric]:
        gpus, heat, guard = self._status.gpus or (), self._status.heat, self._status.guard
        for name, meaning, field, unit in GPU_GAUGES if gpus else ():
            values = (((str(index), gpu.name), getattr(gpu, field)) for index, gpu in enumerate(gpus))
            yield _gauge(name, meaning, GPU, ((labels, value * unit) for labels, value in values if value is not None))
        if heat:
            yield GaugeMetricFamily("lobes_temperature_celsius", "Of the hottest sensor.", heat.celsius)
            yield GaugeMetricFamily("lobes_too_hot", "The host sheds because of heat.", heat.hot)
        if guard:
            yield GaugeMetricFamily("lobes_memory_available_bytes", "With the page cache.", guard.available_gib * GIB)
            yield GaugeMetricFamily("lobes_memory_floor_bytes", "What the keeper defends.", guard.floor_gib * GIB)
            yield GaugeMetricFamily("lobes_memory_short", "Memory is near the floor, or below.", guard.level != "ok")
            stops = (((stop.lane,), stop.at) for stop in guard.stops)
            yield _gauge("lobes_guard_stop_timestamp_seconds", "When the lane was stopped for memory.", LANE, stops)
        if guard and guard.reset:
            yield GaugeMetricFamily("lobes_reset_timestamp_seconds", "A boot without a shutdown.", guard.reset.at)


def _counter(name: str, meaning: str, labels: Labels, series: Series) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=labels), series)


def _gauge(name: str, meaning: str, labels: Labels, series: Series) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=labels), series)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, series: Series) -> Metric:
    for labels, value in series:
        family.add_metric(labels, value)
    return family


def _histogram(name: str, meaning: str, labels: Labels, series: Mapping[Labels, Times]) -> Metric:
    family, bounds = HistogramMetricFamily(name, meaning, labels=labels), [*map(str, BUCKETS), "+Inf"]
    for values, times in series.items():
        family.add_metric(values, list(zip(bounds, accumulate(times.counts), strict=True)), times.total)
    return family
