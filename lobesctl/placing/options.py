"""What it would take to run a lane on each host, as the planner itself judges it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from lobesctl.placing.search import Load, Need, Room, Spot, Wish
from lobesctl.placing.splice import Changes, merged
from lobesctl.planner.coerce import parsed
from lobesctl.planner.host import Host, plan_host
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Registry
from lobesctl.planner.settings import LaneSettings

Variables = Mapping[str, Any]

LANES = "lobes_lanes"
OF_THE_LANE = ("served_name", "concurrency", "on_demand", "idle_timeout")  # these hold for any model
OF_THE_HOST = ("gpus", "across", "gpu_memory_utilization", "image", "env", "enabled")  # a copy does not take these


class Options:
    def __init__(self, inventory: Mapping[str, Variables], hosts: Mapping[str, Host], registry: Registry) -> None:
        self.inventory, self.hosts, self.registry = inventory, hosts, registry
        self.refusals: dict[tuple[str, str], str] = {}  # by lane and host
        self._kinds = {name: _kind(host) for name, host in hosts.items()}
        self._tried: dict[tuple[str, ...], LanePlan | str] = {}

    def room(self, name: str, leaving: Collection[str]) -> Room:
        host = self.hosts[name]
        loads = [Load()] * host.settings.gpus
        for lane in host.lanes.values():
            for gpu in lane.gpus if lane.name not in leaving else ():
                loads[gpu] = loads[gpu].plus(need_of(lane))
        return Room(tuple(loads), host.card.ceiling or 1, host.card.memory_gib or 0, host.card.device == "cpu")

    def wish(self, lane: str, model: str, copies: int | None) -> Wish:
        """Without `copies`, as many as there are."""
        running = {name: host.lanes[lane] for name, host in self.hosts.items() if lane in host.lanes}
        deployed = {name: each for name, each in running.items() if not each.adopted}
        now, needs = {}, {}
        for name, host in self.hosts.items():
            if name in running and name not in deployed:
                self.refusals[lane, name] = f"it adopts {lane} by url."
                continue
            if name in deployed and deployed[name].source == model:
                now[name] = Spot(name, deployed[name].gpus, need_of(deployed[name]), stays=True)
            if not host.card.memory_gib:
                self.refusals[lane, name] = "its memory is unknown. Set lobes_memory_gib."
            elif found := self._needs(name, lane, model):
                needs[name] = found
        return Wish(lane, copies or len(deployed) or 1, now, needs, frozenset(deployed.keys() - now.keys()))

    def key(self, name: str, lane: str) -> str:
        """How the host's `lobes_lanes` spells the lane."""
        typed = self.hosts[name].settings.lanes
        return next((key for key in typed if self.registry.names.get(key.lower(), key) == lane), lane)

    def fields(self, name: str, lane: str, model: str, gpus: tuple[int, ...]) -> dict[str, Any]:
        """What to change in the lane's settings on that host. None removes a field."""
        host, key = self.hosts[name], self.key(name, lane)
        own = host.settings.lanes.get(key)
        stated = _stated(own) if own else {}
        if own and model == (own.model or (lane in host.lanes and host.lanes[lane].source)):
            changes = dict.fromkeys(stated.keys() & {"gpus", "across", "gpu_memory_utilization", "enabled"})
        else:
            changes = {field: None for field in stated if field not in (*OF_THE_LANE, "env")}
            others = (each.lanes[lane] for each in self.hosts.values() if lane in each.lanes)
            copied = next((_stated(each.given) for each in others if each.source == model and not each.adopted), {})
            changes |= {field: value for field, value in copied.items() if field not in OF_THE_HOST}
        changes |= {"gpus": list(gpus)} if host.settings.gpus > 1 else {}
        changes |= {"enabled": True} if lane in self.registry.roles and self.registry.roles[lane].speech else {}
        changes.pop("model", None)
        changes = {field: value for field, value in {"model": model, **changes}.items() if stated.get(field) != value}
        typed = {str(field).lower().replace("-", "_"): field for field in lanes_of(self.inventory[name]).get(key, ())}
        return {typed.get(field, field): value for field, value in changes.items()}

    def planned(self, name: str, lanes: Changes, workers: Sequence[LanePlan] = ()) -> Host | str:
        """The host with those changes, or why it is refused."""
        problems: list[str] = []
        variables = changed(self.inventory[name], lanes)
        host = plan_host(name, variables, self.registry, len(self.inventory) == 1, problems, workers)
        return host if host and not problems else problems[0]

    def _needs(self, name: str, lane: str, model: str) -> dict[int, Need]:
        needs, host = {}, self.hosts[name]
        own = repr(host.settings.lanes.get(key := self.key(name, lane)))
        for width in range(1, host.settings.gpus + 1):
            asked = (self._kinds[name], lane, own, str(width))
            if asked not in self._tried:
                others = {self.key(name, other): {"enabled": False} for other in host.offered}
                alone = self.planned(name, others | {key: self.fields(name, lane, model, tuple(range(width)))})
                self._tried[asked] = alone if isinstance(alone, str) else alone.lanes[lane]
            if not isinstance(tried := self._tried[asked], str):
                needs[width] = need_of(tried)
            elif width.bit_count() == 1:  # other numbers of GPUs are refused for the heads, which says little
                self.refusals[lane, name] = tried
        return needs


def need_of(lane: LanePlan) -> Need:
    least = lane.share if lane.rank else lane.least_share  # lowering it would restart other hosts too
    return Need(lane.share, least, lane.given.on_demand, bool(lane.lowered))


def changed(variables: Variables, lanes: Changes) -> Variables:
    return {**variables, LANES: merged(lanes_of(variables), lanes)}


def lanes_of(variables: Variables) -> dict[str, Variables]:
    """A host's `lobes_lanes` as it was typed."""
    lanes = next((parsed(value) for name, value in variables.items() if name.lower() == LANES), None)
    return {str(name): parsed(lane) or {} for name, lane in (lanes or {}).items()}


def _stated(given: LaneSettings) -> dict[str, Any]:
    values, defaults = asdict(given), asdict(LaneSettings())
    stated = {field: value for field, value in values.items() if value != defaults[field]}
    return {field: list(value) if isinstance(value, tuple) else value for field, value in stated.items()}


def _kind(host: Host) -> str:
    """Hosts that differ only in their lanes, addresses and keys need the same for a lane."""
    return repr(replace(host.settings, lanes={}, origin=None, fabric=None, api_key=None, client_keys={}))
