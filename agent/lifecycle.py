"""What happens to a host outside a rollout: a boot, one lane switched on or off, `down`, `reset` and `rollback`."""

from __future__ import annotations

import getpass
import re
import shutil
from contextlib import suppress
from dataclasses import asdict, replace

from agent.deployment import Deployment, changed
from agent.errors import StepFailed
from agent.files import (
    CATALOG,
    DOWN,
    INCOMING,
    LANE_KEYS,
    LEASE,
    LEASE_GUARD,
    MANIFEST,
    OURS,
    RECORD,
    RELEASES,
    SPARE_STATE,
    UNDO,
    write,
)
from agent.gateway_control import GatewayControl
from agent.instances import Instances
from agent.keeper import guard
from contract.catalog import Catalog
from contract.release import Manifest
from contract.state import Mark
from contract.stored import Json

SHORT_REQUEST_SECONDS = 20


def boot(deployment: Deployment) -> None:
    """The keeper does the rest, as it would after any other outage."""
    if deployment.live() and not (deployment.root / DOWN).exists():
        guard.start(str(deployment.root))


def halt(deployment: Deployment, remove: bool = False, seconds: float = SHORT_REQUEST_SECONDS) -> None:
    """Stop everything, the gateway first so that it has this long to finish its requests."""
    guard.stop(str(deployment.root))
    if (release := deployment.live()) is None:
        return
    runtime, state = deployment.runtime(release), deployment.state()
    GatewayControl(deployment, release).close(seconds)
    for process in runtime.processes():
        (runtime.remove if remove else runtime.stop)(process)
    runtime.shut_down(purge=False)
    # So that their next start does not count as a crash.
    waiting: dict[str, Mark] = {
        lane: "verifying" for lane in state.instances if state.marks.get(lane) in (None, "draining")
    }
    with suppress(FileNotFoundError, StepFailed):  # a damaged release is no reason to fail here
        deployment.save(replace(state, marks=state.marks | waiting, candidates={}))


def switch(deployment: Deployment, lane: str, up: bool, check: bool) -> Json:
    """Switch a lane off. For `up`, say whether it has to be started, which the usual steps then do."""
    release, state, catalog = deployed(deployment), deployment.state(), deployment.in_force()
    if catalog is None or lane not in catalog.lanes:
        raise StepFailed(f"{lane} is not deployed here yet. Run `lobesctl deploy --apply`.")
    instances, mark = Instances(deployment, release), state.marks.get(lane)
    service, instance = release.lanes.get(lane), state.instances.get(lane)
    process = instances.processes().get(instance.name) if instance else None
    serving = mark is None and (service is None or (instance is not None and instances.present()[lane].serving))
    if serving if up else (mark == "stopped" and not process):
        return {"changed": False, "start": False, "msg": f"{lane} is {'up' if up else 'stopped'} already"}
    if up and not instances.gateway.is_current():
        raise StepFailed("the gateway is not running. Run `lobesctl deploy --apply`.")

    if not check:
        if not up:
            instances.gateway.drain(lane)
            state = deployment.state()
            stopped = replace(state, marks=changed(state.marks, lane, "stopped"))
            deployment.save(replace(stopped, troubles=changed(state.troubles, lane, None)))
            if process:
                instances.runtime.remove(process)
        elif service is None:
            deployment.mark(lane, None)
        elif mark == "asleep":
            deployment.mark(lane, "verifying")  # so that it stays awake once it is verified
        instances.gateway.reload()
    verb, named = "start" if up else "stop", service if up else instance
    what = f"{verb} routing to {lane}"
    if named:
        what = f"in {deployment.root}: {instances.runtime.command(verb, named.name)}"
    return {"changed": True, "start": up and service is not None, "release": release.id, "msg": what}


def switch_back(deployment: Deployment) -> Json:
    """After an `up` that failed, leave the lane stopped rather than half started."""
    instances, state = Instances(deployment, deployed(deployment)), deployment.state()
    for lane in state.candidates:
        instances.withdraw(lane)
        deployment.mark(lane, "stopped")
    return {"changed": bool(state.candidates)}


def down(deployment: Deployment, now: bool, check: bool) -> Json:
    release, catalog = deployment.live(), deployment.open(Catalog, CATALOG)
    seconds = 0 if now or catalog is None else catalog.settings.drain_timeout
    running = [each.lane for each in deployment.runtime(release).processes() if each.running] if release else []
    if release and not check:
        write(deployment.root / DOWN, b"")
        _take_over(deployment, seconds)
    requests = f"once open requests have ended, or after {seconds:g} s" if seconds else "and cut open requests off"
    return {"changed": bool(running), "msg": f"stop {', '.join(running)} {requests}" if running else "nothing runs"}


def reset(deployment: Deployment, check: bool) -> Json:
    """Remove what lobes made, and nothing else that the folder may hold."""
    root = deployment.root
    if not deployment.is_ours():
        return {"changed": False, "msg": "nothing is deployed"}
    if not check:
        _take_over(deployment, SHORT_REQUEST_SECONDS)
        for release in deployment.releases()[:1]:
            deployment.runtime(release).shut_down(purge=True)
            deployment.runtime(release).discard(deployment.record().made)
        # Version 1 took over a folder that had a `releases` of the owner's, so that may hold both kinds.
        stored = [path for path in (root / RELEASES).iterdir() if re.fullmatch(r"[0-9a-f]{12}", path.name)]
        inside = [root / name for name in (INCOMING, UNDO, LANE_KEYS, SPARE_STATE, LEASE_GUARD, RECORD)]
        for path in (*(root / name for name in OURS if name != RELEASES), *stored, *inside):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
        with suppress(OSError):
            (root / RELEASES).rmdir()
            root.rmdir()
    return {"changed": True, "msg": f"remove {root} and the images that lobes brought; the weights stay"}


def recall(deployment: Deployment) -> Json:
    """The newest verified release that is not the live one."""
    live = deployed(deployment)
    earlier = [release for release in deployment.record().verified if release != live.id]
    if not earlier:
        raise StepFailed("there is no earlier verified release here. Leave this host out with -l.")
    return {"changed": False, "wanted": asdict(deployment.release(earlier[0]))}


def locate(deployment: Deployment) -> Json:
    """Where a host's deployment is, without asking Docker or judging it."""
    host = {"dir": str(deployment.root), "user": getpass.getuser(), "deployed": (deployment.root / MANIFEST).exists()}
    return {"changed": False, "host": host}


def identify(deployment: Deployment) -> Json:
    """The name under which it was deployed. An address may have passed to another box, or a box to another name."""
    catalog = deployment.open(Catalog, CATALOG)
    return {"changed": False, "name": catalog and catalog.host}


def _take_over(deployment: Deployment, seconds: float) -> None:
    """The owner wants the host stopped: a repair is cut short, and a deploy fails at its next step."""
    (deployment.root / LEASE).unlink(missing_ok=True)
    guard.stop(str(deployment.root))
    with deployment.locked():
        halt(deployment, remove=True, seconds=seconds)


def deployed(deployment: Deployment) -> Manifest:
    if release := deployment.live():
        return release
    raise StepFailed(f"nothing is deployed in {deployment.root}. Run `lobesctl deploy --apply`.")
