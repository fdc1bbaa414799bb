"""`catalog.json`: what a release tells its gateway. The planner writes it, and it never changes afterwards."""

from dataclasses import dataclass, field
from typing import Any, Literal

from contract.stored import Json

Task = Literal["generate", "embed", "rerank", "stt", "tts"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Model:
    """A model as it is served."""

    id: str
    runtime: str
    context: int  # 0 where only the engine knows it
    quant: str
    mtp: bool
    tools: bool
    inputs: tuple[str, ...]  # of text, image, video and audio
    variant_of: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Role:
    """What holds for a role on every host, whoever serves it."""

    backend: str
    task: Task
    path: str
    responsibilities: tuple[str, ...]
    responsibilities_when_loaded: tuple[str, ...] = ()
    forbidden_responsibilities: tuple[str, ...] = ()
    default: Model


@dataclass(frozen=True, kw_only=True, slots=True)
class Gauges:
    """What an engine calls its load on `/metrics`."""

    running: str
    waiting: str
    cache: str | None = None  # from 0 to 1
    output: str | None = None  # a counter of tokens


@dataclass(frozen=True, kw_only=True, slots=True)
class OnDemand:
    """Of a lane that runs only while it is wanted, in seconds."""

    idle_timeout: float  # 0 is never
    hold_timeout: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Lane:
    """An engine that this gateway dials itself.

    A request to it gets `model.id` as its model, and `fields` in its body. A request for one of its `adapters` gets
    that adapter's name as its model, and that adapter's fields.
    """

    backend: str
    task: Task
    url: str
    adopted: bool
    model: Model
    head: str | None = None  # for a worker of that host's lane, which is probed but takes no request
    api_path: str = "/v1"  # stands between `url` and a route such as /chat/completions
    gauges: tuple[Gauges, ...] = ()  # those that it may have; with none, `/metrics` is not asked
    fields: dict[str, Any] = field(default_factory=dict)
    adapters: dict[str, dict[str, Any]] = field(default_factory=dict)
    on_demand: OnDemand | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Peer:
    host: str
    origin: str
    model: Model


@dataclass(frozen=True, kw_only=True, slots=True)
class Route:
    """The other hosts that serve a role, lane or adapter, and whether to forward to them or only refer to the first."""

    proxy: bool
    peers: tuple[Peer, ...]
    task: Task = "generate"


@dataclass(frozen=True, kw_only=True, slots=True)
class Tier:
    name: str
    lane: str


@dataclass(frozen=True, kw_only=True, slots=True)
class KnownModel:
    """An entry of the model list."""

    id: str
    task: Task
    shown: bool = True  # a host without a GPU does not present the models of those that have one


@dataclass(frozen=True, kw_only=True, slots=True)
class GatewaySettings:
    """`lobes_gateway`. Times are in seconds; `default_model` and the targets of `aliases` name a role or a lane."""

    default_model: str = "cortex"
    aliases: dict[str, str] = field(default_factory=dict)
    unknown_model: Literal["default", "reject"] = "default"
    public_url: str | None = None
    cors_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    max_body_mb: float = 64
    max_buffered_mb: float = 512
    connect_timeout: float = 5
    read_timeout: float = 600
    drain_timeout: float = 600
    hold_timeout: float | None = None
    probe_interval: float = 5
    list_models: Literal["all", "chat"] = "all"
    token_ids: Literal["warn", "reject"] = "warn"
    swap_threshold: float = 75
    iowait_threshold: float = 50
    retry_after: int = 5


@dataclass(frozen=True, kw_only=True, slots=True)
class Catalog:
    version: int = 2
    host: str
    origin: str
    port: int
    listen: tuple[str, ...]
    settings: GatewaySettings
    roles: dict[str, Role]
    lanes: dict[str, Lane]  # one that fills a role has the role's name
    routes: dict[str, Route]  # only what some peer serves, whether or not this host does too
    resting: dict[str, Route] = field(default_factory=dict)  # what only peers that are in maintenance serve
    gateways: dict[str, str] = field(default_factory=dict)  # the origin of each peer that is at work
    in_maintenance: dict[str, str] = field(default_factory=dict)  # and of each other
    switched_off: tuple[str, ...]  # roles of the shape that the inventory leaves unloaded
    names: dict[str, str]  # every lower-case role, backend and tier name, to its lane
    tiers: tuple[Tier, ...]  # low to high
    models: tuple[KnownModel, ...]

    def shows(self, model: str) -> bool:
        return all(each.shown for each in self.models if each.id == model)

    @staticmethod
    def migrate(stored: Json) -> Json:
        """Version 1 routed roles only, and knew one set of gauges."""
        gauges = {
            "running": "vllm:num_requests_running",
            "waiting": "vllm:num_requests_waiting",
            "cache": "vllm:kv_cache_usage_perc",
        }
        roles = stored["roles"]
        return stored | {
            "lanes": {name: {"gauges": [gauges]} | lane for name, lane in stored["lanes"].items()},
            "routes": {name: {"task": roles[name]["task"]} | route for name, route in stored["routes"].items()},
        }
