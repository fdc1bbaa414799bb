"""One model that a host offers, with all that was decided about it."""

from msgspec import Struct

from contract.catalog import Model, Task
from lobesctl.planner.registry import Flags, ModelEntry
from lobesctl.planner.settings import Fabric, LaneSettings
from lobesctl.planner.sizing.facts import Facts, Need


class Rank(Struct, frozen=True, kw_only=True):
    """A host's place in a lane that several carry."""

    index: int  # into `hosts`, whose first is the head
    hosts: tuple[str, ...]
    head_address: str
    fabric: Fabric
    tether_port: int  # the head listens on these two
    engine_port: int
    digest: str  # of all that the hosts must agree on


class LanePlan(Struct, frozen=True, kw_only=True):
    name: str
    backend: str
    task: Task
    named: bool  # the user named it, so it is no role or spare lane
    engine: str  # for an adopted server, only a guess unless the user states it
    gpu: bool
    source: str  # the id or path that the weights are loaded from
    entry: ModelEntry
    served: Model
    flags: Flags  # the card's and the shape's
    share: float  # of the memory of each of its GPUs, or of the host's
    measured: bool
    guessed: tuple[str, ...]  # the fields that nothing states, so that the engine's defaults apply
    image: str | None  # None for the engine's own
    program: str | None  # from lobes_programs
    given: LaneSettings
    gpus: tuple[int, ...] = (0,)  # which hold it on this host. A host without a GPU has the one memory, 0.
    told: dict[str, str] = {}  # the flags that the model, the budgets and `args` state, each with its value
    follows_lock: bool = False  # `lock` reads its model. A shipped one in a role has its shape's settings instead.
    facts: Facts | None = None
    derived: tuple[str, ...] = ()  # the fields that the planner chooses from those facts
    unified: bool = False  # it shares its memory with the system
    concurrency: int = 1  # the full-length requests that `need` has room for
    need: Need | None = None
    least_share: float = 0  # what it would shrink to, to make room for others
    tool_parser: str | None = None
    url: str = ""
    api_path: str = "/v1"
    rank: Rank | None = None

    @property
    def head(self) -> str | None:
        """For a worker, which answers to no name: the host whose lane it is part of."""
        return self.rank.hosts[0] if self.rank and self.rank.index else None

    @property
    def adopted(self) -> bool:
        return self.given.url is not None

    @property
    def parallel(self) -> int:
        """The GPUs that it is spread over, on all its hosts."""
        return len(self.gpus) * (1 + len(self.given.across))

    @property
    def locked(self) -> Facts | None:
        """Its facts, if they decide its settings and not only check them."""
        return self.facts if self.follows_lock else None

    @property
    def lowered(self) -> tuple[str, ...]:
        """The fields that the planner had to lower."""
        less = {"concurrency": self.concurrency == 1, "context": self.served.context < self.entry.context}
        return tuple(field for field in less if less[field] and field in self.derived)

    @property
    def where(self) -> str:
        """How a message names its settings."""
        return f"lobes_lanes.{self.name}"
