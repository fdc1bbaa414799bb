"""Steps 2 and 3 for one lane: make room, start a candidate, verify it, and let it take over."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from dataclasses import replace

from agent import figures
from agent.deployment import Deployment, changed
from agent.instances import Instances, running
from agent.rollout import decide
from contract.release import Manifest
from contract.state import Instance
from contract.stored import Json


def make_room(deployment: Deployment, release: str, lane: str) -> Json:
    """Stop whatever is in the lane's way, once its requests have ended, and name its candidate."""
    manifest = deployment.release(release)
    instances, service, state = Instances(deployment, manifest), manifest.lanes[lane], deployment.state()
    left = state.candidates.get(lane)  # by a deploy that was cut short
    if left and left.digest == service.digest and running(instances.processes(), left):
        instances.nominate(lane, deployment.instance(manifest, lane, left.name, left.port))
        return {"changed": False}
    deployment.save(replace(state, candidates={}))
    instances.remove_strays()

    present = instances.present()
    how, incumbent = decide.move(manifest, lane, present), state.instances.get(lane)
    for sleeper in how.sleeps:
        instances.gateway.drain(sleeper)
        instances.put_to_sleep(sleeper)
    if how.evicts:
        _route_elsewhere(deployment, release, how.evicts)
        instances.drop(list(how.evicts))
    if incumbent and not how.beside:
        mark = state.marks.get(lane)
        if present[lane].serving or mark == "draining":
            instances.gateway.drain(lane)
        deployment.mark(lane, "asleep" if mark == "asleep" else "verifying")
        if process := instances.processes().get(incumbent.name):
            instances.runtime.remove(process)

    name = f"alt-{service.name}" if how.beside and incumbent and incumbent.name == service.name else service.name
    port = decide.port(manifest, how, present, _is_free)
    instances.nominate(lane, deployment.instance(manifest, lane, name, port))
    return {"changed": bool(how.evicts or how.sleeps or (incumbent and not how.beside))}


def start(deployment: Deployment, release: str, lane: str) -> Json:
    # An engine sometimes dies at its start for a passing reason, such as memory that is not free yet.
    return {"changed": Instances(deployment, deployment.release(release)).start(lane, tries=2)}


def verify(deployment: Deployment, release: str, lane: str) -> Json:
    instances = Instances(deployment, deployment.release(release))
    instances.verify(lane)
    took = figures.of_instance(
        instances.runtime, deployment.state().candidates[lane].name, instances.release.lanes[lane]
    )
    return {"changed": False, "msg": took}


def admit(deployment: Deployment, release: str, lane: str) -> Json:
    state, manifest = deployment.state(), deployment.release(release)
    instances = Instances(deployment, manifest)
    only_to_verify = manifest.lanes[lane].on_demand and (
        lane not in state.instances or state.marks.get(lane) == "asleep"
    )
    deployment.save(replace(state, troubles=changed(state.troubles, lane, None)))
    instances.admit(lane, asleep=only_to_verify and not instances.gateway.backends().get(lane, {}).get("waiting"))
    return {"changed": True, "verified": lane}


def nominate_in_place(deployment: Deployment, live: Manifest, lane: str) -> Instance:
    """Name a candidate for a lane whose instance does not run."""
    instances = deployment.state().instances
    release = deployment.describing(lane, instances[lane], live)
    candidate = deployment.instance(release, lane, instances[lane].name, port_in_place(release, lane, instances))
    Instances(deployment, live).nominate(lane, candidate)
    return candidate


def port_in_place(release: Manifest, lane: str, instances: Mapping[str, Instance]) -> int:
    """For a lane that does not run."""
    present = {
        name: decide.Present(port=each.port, share=0, serving=False, current=False) for name, each in instances.items()
    }
    return decide.port(release, decide.Move(lane=lane, beside=False, evicts=()), present, _is_free)


def _route_elsewhere(deployment: Deployment, release: str, evicted: tuple[str, ...]) -> None:
    """The new home of an evicted lane is not verified yet, but nothing else can answer for it."""
    state, routes = deployment.state(), deployment.catalog(release).routes
    if held := state.held:
        moved = {name: routes[name] for name in evicted if name in routes}
        deployment.save(replace(state, held=replace(held, routes=moved | held.routes)))


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
