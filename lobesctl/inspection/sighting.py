"""The models that a host really runs, which after a rollback or an edit are not the inventory's."""

from concurrent.futures import Future
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from gateway.reports.status import Status
from lobesctl.asking import started
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.inspection.releases import rolled_back_at
from lobesctl.inspection.services import Services, services_of, wanted_of
from lobesctl.output import say
from lobesctl.planner import HostPlan


class Sighting(Struct, frozen=True):
    models: dict[str, str] | None = None  # by lane; None where nothing is deployed, or the host does not tell
    rolled_back_at: str | None = None

    def models_of(self, host: HostPlan) -> dict[str, str]:
        return planned_models(host) if self.models is None else self.models


def planned_models(host: HostPlan) -> dict[str, str]:
    return {name: lane.served.id for name, lane in host.lanes.items()}


def look(fleet: Fleet, host: HostPlan) -> Future[Sighting | Failure]:
    """By its live release, over SSH."""
    return started(partial(_sighting, fleet, host, services_of(fleet, host)))


def _sighting(fleet: Fleet, host: HostPlan, services: Services) -> Sighting:
    if not (kept := services.releases()):
        return Sighting()
    models = {name: lane.model.id for name, lane in kept[0].catalog.lanes.items()}
    return Sighting(models, rolled_back_at(kept, wanted_of(fleet, host).id) if kept[1:] else None)


def completed(seen: Sighting | Failure, answer: Status | Failure) -> Sighting:
    """The gateway knows better, since a lane may still run from the release before."""
    seen = Sighting() if isinstance(seen, Failure) else seen
    if isinstance(answer, Failure):
        return seen
    return replace(seen, models={each.lane: each.served_name for each in answer.backends})


def say_differences(host: HostPlan, seen: Sighting) -> None:
    running, planned = seen.models_of(host), planned_models(host)
    if seen.models is None and planned:
        say("These models are the inventory's. The host tells of none.")
    if seen.rolled_back_at:
        say(f"Rolled back at {seen.rolled_back_at}, so it differs from the inventory.")
    for lane in running | planned:
        if running.get(lane) != planned.get(lane):
            say(f"{lane}: the inventory has {planned.get(lane, 'no such lane')}.")
