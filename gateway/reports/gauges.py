"""The figures of `/status`, as Prometheus metrics."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.reports.status import Status


class Gauges(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        lanes, pressure = self._status.backends, self._status.pressure
        yield _by_lane("lobes_lane_ready", "It answers, or will once it wakes.", ((b.lane, b.ready) for b in lanes))
        restarts = CounterMetricFamily("lobes_lane_restarts", "By the keeper, since its deploy.", labels=("lane",))
        for each in lanes:
            restarts.add_metric((each.lane,), each.restarts)
        yield restarts

        links = GaugeMetricFamily("lobes_link_ready", "A peer would answer a forward.", labels=("role", "peer"))
        for link in self._status.peers:
            if link.proxied:
                links.add_metric((link.role, link.host), link.ready)
        yield links

        engines = {each.lane: each.metrics for each in lanes if each.metrics}.items()
        caches = ((lane, own.kv_cache_usage) for lane, own in engines if own.kv_cache_usage is not None)
        yield _by_lane("lobes_engine_requests_running", "In its batch.", ((lane, own.running) for lane, own in engines))
        yield _by_lane("lobes_engine_requests_waiting", "In its queue.", ((lane, own.waiting) for lane, own in engines))
        yield _by_lane("lobes_engine_cache_ratio", "Of its KV cache, in use.", caches)

        yield GaugeMetricFamily("lobes_swap_ratio", "Of the host's swap, in use.", pressure.swap_used_percent / 100)
        yield GaugeMetricFamily("lobes_iowait_ratio", "Of the host's CPU time.", pressure.iowait_percent / 100)
        yield GaugeMetricFamily("lobes_shedding", "Pressure has generate lanes answer 429.", pressure.shed)


def _by_lane(name: str, meaning: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=("lane",))
    for lane, value in values:
        family.add_metric((lane,), value)
    return family
