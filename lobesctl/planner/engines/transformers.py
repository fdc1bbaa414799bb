"""`transformers serve`, which runs the chat lanes of a host without a GPU."""

from collections.abc import Iterator

from lobesctl.planner.engines.plain import EngineAdapter
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Registry
from lobesctl.planner.settings import Settings


class Transformers(EngineAdapter):
    def objections(self, lane: LanePlan) -> Iterator[str]:
        if lane.served.id != lane.source:
            yield f"{lane.where}.served_name cannot be set: {lane.engine} serves a model under its own id only."
        yield from super().objections(lane)

    def warnings(self, lane: LanePlan, settings: Settings, registry: Registry) -> Iterator[str]:
        yield "generate lanes on a CPU have no tool parser, so they take no tools."


ADAPTER = Transformers
