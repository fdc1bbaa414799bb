"""Restarting one lane. The steps between these two are those of a deploy."""

from __future__ import annotations

from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.instances import Instances
from agent.lifecycle import deployed
from agent.rollout import decide
from contract.stored import Json


def foresee(deployment: Deployment, lane: str) -> Json:
    """Say whether the lane has to be started, and what its clients will notice."""
    release, catalog = deployed(deployment), deployment.in_force()
    if catalog is None or lane not in release.lanes or deployment.state().held:
        raise StepFailed(f"no deploy of {lane} has finished here. Run `lobesctl deploy --apply`.")
    instances, mark = Instances(deployment, release), deployment.state().marks.get(lane)
    if mark in ("stopped", "asleep"):
        return {"changed": False, "msg": f"{lane} is {mark}, so there is nothing to restart"}
    if not instances.gateway.is_current():
        raise StepFailed("the gateway is not running. Run `lobesctl deploy --apply`.")
    route, hold = catalog.routes.get(lane), catalog.settings.hold_timeout
    links = instances.gateway.status(links=True).get("peers", [])
    if decide.move(release, lane, instances.present()).beside:
        meanwhile = "side by side, at no cost to its clients"
    elif replicas := [link["host"] for link in links if link["role"] == lane and link["ready"]]:
        meanwhile = f"while {', '.join(replicas)} answers for it"
    else:
        waits = hold or catalog.lanes[lane].on_demand
        cause = "no replica is ready" if route and route.proxy else "it has no replica to forward to"
        meanwhile = f"in place. Two copies do not fit and {cause}, so its requests {'wait' if waits else 'get 503'}"
    return {"changed": True, "release": release.id, "msg": f"restart {lane} {meanwhile}"}


def give_up(deployment: Deployment) -> Json:
    """An instance that served beside the failed one goes on. If there was none, the keeper tries again."""
    instances, candidates = Instances(deployment, deployed(deployment)), deployment.state().candidates
    for lane in candidates:
        instances.withdraw(lane)
    return {"changed": bool(candidates)}
