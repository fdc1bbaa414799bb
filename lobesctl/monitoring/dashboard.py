"""The Grafana dashboard. It names no host, so it fits any mesh."""

from typing import NamedTuple

# A forwarded request is counted by both gateways. One of the first release has no `via`.
ENTERED = '{via!="peer"}'
SOURCE = {"type": "prometheus", "uid": "${source}"}
WIDTH, HEIGHT, COLUMNS = 8, 8, 3


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]  # by legend


def _p95(histogram: str) -> str:
    return f"histogram_quantile(0.95, sum by (le, role) (rate({histogram}_bucket{ENTERED}[$__rate_interval])))"


def _rate(counter: str, by: str) -> str:
    return f"sum by ({by}) (rate({counter}[$__rate_interval]))"


LANE = "{{lane}} on {{host}}"
PANELS = (
    Panel("Hosts that answer", "bool", {"{{host}}": 'up{job="lobes"}'}),
    Panel("Ready replicas", "none", {"{{lane}}": "sum by (lane) (lobes_lane_ready)"}),
    Panel("Links that work", "bool", {"{{host}} to {{peer}}": "min by (host, peer) (lobes_link_ready)"}),
    Panel("Requests by role", "reqps", {"{{role}}": _rate(f"lobes_requests_total{ENTERED}", "role")}),
    Panel("Requests by outcome", "reqps", {"{{outcome}}": _rate(f"lobes_requests_total{ENTERED}", "outcome")}),
    Panel("Tokens a second, by key", "none", {"{{key}} {{kind}}": _rate("lobes_tokens_total", "key, kind")}),
    Panel("Time to the first byte, p95", "s", {"{{role}}": _p95("lobes_time_to_first_byte_seconds")}),
    Panel("Time to the end, p95", "s", {"{{role}}": _p95("lobes_request_duration_seconds")}),
    Panel("Restarts in an hour", "none", {LANE: "round(increase(lobes_lane_restarts_total[1h]))"}),
    Panel(
        "Requests in each engine",
        "none",
        {f"{LANE}, running": "lobes_engine_requests_running", f"{LANE}, waiting": "lobes_engine_requests_waiting"},
    ),
    Panel("KV cache in use", "percentunit", {LANE: "lobes_engine_cache_ratio"}),
    Panel("Pressure", "percentunit", {"{{host}} swap": "lobes_swap_ratio", "{{host}} iowait": "lobes_iowait_ratio"}),
)


def dashboard() -> dict[str, object]:
    return {
        "uid": "lobes",
        "title": "lobes",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [{"name": "source", "label": "Source", "type": "datasource", "query": "prometheus"}]},
        "panels": [_panel(index, panel) for index, panel in enumerate(PANELS)],
    }


def _panel(index: int, panel: Panel) -> dict[str, object]:
    row, column = divmod(index, COLUMNS)
    queries = zip("AB", panel.queries.items(), strict=False)
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": SOURCE,
        "gridPos": {"x": column * WIDTH, "y": row * HEIGHT, "w": WIDTH, "h": HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [{"refId": name, "expr": query, "legendFormat": legend} for name, (legend, query) in queries],
    }
