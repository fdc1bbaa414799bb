"""The body of `GET /status`, which peers, the page and the CLI all read.

A field that an earlier gateway lacks has a default.
"""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct, structs

from contract.catalog import Task
from contract.state import Mark

Health = Literal["ok", "loading", "suspect", "down", "failing", "crashed", "draining", "verifying", "stopped", "asleep"]
WAKEABLE = ("asleep", "loading", "draining", "verifying")  # an on-demand lane in these answers after a wait
Fault = Literal["unprobed", "unreachable", "wrong_key", "wrong_origin", "not_served", "unhealthy", "other_model"]
TOKEN_ID_RISK = (
    "Token ids of another model give wrong vectors, and no error. "
    "LangChain's OpenAIEmbeddings sends OpenAI's, unless it has check_embedding_ctx_length=False."
)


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
    runtime: str = ""
    context: int = 0
    adapters: tuple[str, ...] = ()
    reason: str | None = None  # what is wrong, and the next step
    restarts: int = 0
    doubted: bool = False  # it is `ok`, but replicas come first
    shed: bool = False
    on_demand: bool = False
    crowded: bool = False  # it is asleep, and cannot wake unless another lane stops
    waiting: int = 0  # requests that are held until it is awake
    tokens_per_second: float | None = None  # of output, between the last two probes, if the engine counts it
    idle_seconds: float | None = None  # since an on-demand lane's last request to this gateway ended

    @property
    def ready(self) -> bool:
        """Whether a request will be answered, if only after a wait."""
        return self.health == "ok" or (self.on_demand and self.health in WAKEABLE)


class PeerLink(Struct, frozen=True, kw_only=True):
    role: str
    host: str
    origin: str
    proxied: bool
    ready: bool
    fault: Fault | None
    reason: str | None
    task: Task | None = None
    in_flight: int = 0  # at the peer's lane, from all callers
    shed: bool = False


class Busy(Struct, frozen=True, kw_only=True):
    running: int
    waiting: int


def visible(backends: Iterable[Backend], shown: Callable[[str], bool]) -> tuple[Backend, ...]:
    """For a key with only some lanes. One that has an adapter learns the health of the adapter's lane."""
    trimmed = (structs.replace(each, adapters=tuple(filter(shown, each.adapters))) for each in backends)
    return tuple(each for each in trimmed if each.adapters or shown(each.lane))


class Pressure(Struct, frozen=True, kw_only=True):
    mode: Literal["normal", "busy"]
    shed: bool
    swap_used_percent: float
    iowait_percent: float


class Memory(Struct, frozen=True, kw_only=True):
    """The system's, which a GPU with memory of its own is not part of."""

    total_gib: float
    used_gib: float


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
    memory: Memory | None = None
    token_id_keys: tuple[str, ...] = ()  # the names of those that have sent token ids to be embedded
