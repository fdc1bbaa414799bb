"""A lane alone on a card, planned as it would be in an inventory."""

from msgspec.structs import replace

from lobesctl.planner.assign import LanePlanner
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.objections import objections
from lobesctl.planner.registry import Card, Registry, Shape
from lobesctl.planner.settings import LaneSettings, Settings
from lobesctl.planner.sizing.fitting import fitted


def attempt(given: LaneSettings, card: Card, registry: Registry, name: str = "lane") -> tuple[LanePlan, list[str]]:
    """The lane, and what would be refused."""
    settings = replace(Settings(**registry.defaults), lanes={name: given}, gpus=max(given.gpus, default=0) + 1)
    problems: list[str] = []
    lanes = fitted(LanePlanner(registry, settings, card, Shape(), problems).plan()[0], registry, card)
    [lane] = lanes.values()
    return lane, [*problems, *objections(lanes, registry, settings, card)]


def trial(given: LaneSettings, card: Card, registry: Registry, name: str = "lane") -> LanePlan | None:
    """None if it would be refused."""
    lane, problems = attempt(given, card, registry, name)
    return None if problems else lane
