"""An engine's `/metrics`, read by the names that the catalog gives."""

import re
from collections.abc import Iterable

from contract.catalog import Gauges
from gateway.reports.status import EngineMetrics

SAMPLE = rb"\n%b(?:\{.*\})? (\d{1,18}(?:\.\d+)?(?:e[-+]?\d\d?)?)(?![^\s])"


def engine_metrics(text: bytes, choices: Iterable[Gauges]) -> EngineMetrics | None:
    """The figures under the first set of names that the engine has."""
    for gauges in choices:
        if running := _values(text, re.escape(gauges.running)):
            return EngineMetrics(
                running=int(sum(running)),
                waiting=int(sum(_values(text, re.escape(gauges.waiting)))),
                kv_cache_usage=max(_values(text, re.escape(gauges.cache)), default=None) if gauges.cache else None,
            )
    return None


def output_tokens(text: bytes, choices: Iterable[Gauges]) -> float | None:
    counts = [value for gauges in choices if gauges.output for value in _values(text, re.escape(gauges.output))]
    return sum(counts) if counts else None


def work_done(text: bytes, choices: Iterable[Gauges]) -> tuple[float, ...] | None:
    """Figures that move while an engine works, or None if it has none.

    During a long prefill no token comes out, but one engine fills its cache, and another counts its decoding steps.
    """
    if counters := _values(text, r"[\w:]*(?:tokens|decode)\w*_total"):
        caches = [value for gauges in choices if gauges.cache for value in _values(text, re.escape(gauges.cache))]
        return (*counters, *caches)
    return None


def _values(text: bytes, name: str) -> list[float]:
    """The value of each series whose name matches a pattern."""
    return [float(value) for value in re.findall(SAMPLE % name.encode(), b"\n" + text)]
