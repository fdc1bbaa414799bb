"""The body of `GET /status`, which peers, the page and the CLI all read."""

from typing import Literal

from msgspec import Struct

from contract.catalog import Task
from contract.state import Mark

Health = Literal["ok", "loading", "down", "draining", "verifying", "stopped"]
Fault = Literal["unprobed", "unreachable", "wrong_key", "wrong_origin", "not_served", "unhealthy", "other_model"]


class EngineMetrics(Struct, frozen=True, kw_only=True):
    running: int
    waiting: int
    kv_cache_usage: float | None  # 0 to 1


class Backend(Struct, frozen=True, kw_only=True):
    name: str
    lane: str
    task: Task
    served_name: str
    health: Health
    mark: Mark | None
    in_flight: int
    metrics: EngineMetrics | None
    adapters: tuple[str, ...] = ()


class PeerLink(Struct, frozen=True, kw_only=True):
    role: str
    host: str
    origin: str
    proxied: bool
    ready: bool
    fault: Fault | None
    reason: str | None


class Busy(Struct, frozen=True, kw_only=True):
    running: int
    waiting: int


class Pressure(Struct, frozen=True, kw_only=True):
    mode: Literal["normal", "busy"]
    shed: bool
    swap_used_percent: float
    iowait_percent: float


class ConfigState(Struct, frozen=True, kw_only=True):
    files: dict[str, str]  # the SHA-256 of each as loaded
    error: str | None  # why the last change was refused


class Status(Struct, frozen=True, kw_only=True):
    object: Literal["lobes.fleet_status"] = "lobes.fleet_status"
    host: str
    instance: str | None
    default_model: str
    busy: Busy
    backends: tuple[Backend, ...]
    peers: tuple[PeerLink, ...]
    pressure: Pressure
    config: ConfigState
