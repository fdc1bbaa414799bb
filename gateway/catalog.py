"""The three files of a gateway's config folder. The planner writes two of them, the host's agent the third."""

from typing import Literal

from msgspec import Struct

Task = Literal["generate", "embed", "rerank", "stt", "tts"]
Mark = Literal["draining", "verifying", "stopped"]


class Model(Struct, frozen=True, kw_only=True):
    """A model as it is served."""

    id: str
    runtime: str
    context: int
    quant: str
    mtp: bool
    tools: bool
    inputs: tuple[str, ...]  # of text, image, video and audio
    variant_of: str | None = None


class Role(Struct, frozen=True, kw_only=True):
    """What holds for a role on every host, whoever serves it."""

    backend: str
    task: Task
    path: str
    responsibilities: tuple[str, ...]
    responsibilities_when_loaded: tuple[str, ...] = ()
    forbidden_responsibilities: tuple[str, ...] = ()
    default: Model


class Lane(Struct, frozen=True, kw_only=True):
    """An engine that this gateway dials itself. It is keyed by its role, where it has one."""

    backend: str
    task: Task
    url: str
    adopted: bool
    model: Model


class Peer(Struct, frozen=True, kw_only=True):
    host: str
    origin: str
    model: Model


class Route(Struct, frozen=True, kw_only=True):
    """The other hosts that serve a role, and whether to forward to them or only refer to the first."""

    proxy: bool
    peers: tuple[Peer, ...]


class Tier(Struct, frozen=True, kw_only=True):
    name: str
    lane: str


class KnownModel(Struct, frozen=True, kw_only=True):
    """An entry of the model list."""

    id: str
    task: Task


class Settings(Struct, frozen=True, kw_only=True):
    """`lobes_gateway`. Times are in seconds; `default_model` and the targets of `aliases` name a role or a lane."""

    default_model: str = "cortex"
    aliases: dict[str, str] = {}
    unknown_model: Literal["default", "reject"] = "default"
    public_url: str | None = None
    cors_origins: tuple[str, ...] = ()
    max_body_mb: float = 64
    max_buffered_mb: float = 512
    connect_timeout: float = 5
    read_timeout: float = 600
    drain_timeout: float = 600
    probe_interval: float = 5
    list_models: Literal["all", "chat"] = "all"
    swap_threshold: float = 75
    iowait_threshold: float = 50
    retry_after: int = 5


class Catalog(Struct, frozen=True, kw_only=True):
    """`catalog.json`.

    `lanes` and `routes` are independent, and a role's state follows from both. That lets a rollout
    change one lane at a time, and change the routes only once every lane they point at is verified.
    """

    version: Literal[1] = 1
    host: str
    origin: str
    port: int
    listen: tuple[str, ...]
    settings: Settings
    roles: dict[str, Role]
    lanes: dict[str, Lane]
    routes: dict[str, Route]  # only roles that some peer serves, whether or not this host does too
    switched_off: tuple[str, ...]  # roles of the shape that the inventory leaves unloaded
    names: dict[str, str]  # every lower-case role, backend and tier name, to its lane
    tiers: tuple[Tier, ...]  # low to high
    models: tuple[KnownModel, ...]


class Keys(Struct, frozen=True, kw_only=True):
    """`keys.json`. A gateway that has neither `own` nor `clients` asks for no key."""

    version: Literal[1] = 1
    own: tuple[str, ...] = ()  # the current key, then the one that a rotation is replacing
    clients: dict[str, str] = {}
    peers: dict[str, str] = {}  # by host
    lanes: dict[str, str] = {}  # for adopted servers


class Marks(Struct, frozen=True, kw_only=True):
    """`marks.json`, absent until a lane is first marked.

    A `draining` lane gets no new request. A `verifying` one gets only those with `X-Lobes-Override`.
    A `stopped` one counts as switched off.
    """

    version: Literal[1] = 1
    lanes: dict[str, Mark] = {}
