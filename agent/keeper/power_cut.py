"""A host that lost power in the middle of a rollout returns to its last verified release."""

from __future__ import annotations

from dataclasses import replace

from agent.deployment import Deployment
from agent.gateway_control import GatewayControl
from agent.instances import Instances, running
from agent.keeper.guard import log
from agent.rollout import apply, lanes
from contract.release import Manifest


def go_back(deployment: Deployment, unfinished: Manifest, boot: str) -> None:
    """Takes the steps of a failed deploy, except that later rounds of the keeper start the lanes."""
    processes = Instances(deployment, unfinished).processes()  # first, since it fails until Docker is up
    apply.abandon(deployment, unfinished.id)
    if not (verified := deployment.record().verified):
        return
    release = deployment.release(verified[0])
    log(f"A deploy was cut short. Going back to the release {release.id}.")
    apply.open_release(deployment, release.id)
    state = deployment.state()
    marks, instances = dict(state.marks), dict(state.instances)
    for lane, service in release.lanes.items():
        if not (lane in instances and deployment.is_current(lane, instances[lane], release)):
            port = lanes.port_in_place(release, lane, instances)
            instances[lane] = deployment.instance(release, lane, service.name, port)
        if not running(processes, instances[lane]):
            marks.setdefault(lane, "verifying")
    held = state.held and replace(state.held, boot=boot)  # so that the next round carries on, should this one fail
    deployment.save(replace(state, instances=instances, marks=marks, held=held))
    GatewayControl(deployment, release).ensure()
    apply.route(deployment, release.id, ())
    apply.retire(deployment, release.id, ())
