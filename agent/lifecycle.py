"""What happens to a host outside a rollout: a boot, one lane switched on or off, `down`, `reset` and `rollback`."""

from __future__ import annotations

import getpass
import os
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from agent import rollout
from agent.changes import OURS
from agent.deployment import Deployment, serves
from agent.errors import StepFailed
from agent.files import DOWN, RELEASES, Json, write
from agent.gateway_control import GatewayControl
from agent.verify import verify
from contract.release import GATEWAY, Manifest


def boot(deployment: Deployment) -> None:
    """Start the gateway, then each lane in order, skipping one that fails."""
    release = deployment.live()
    if release is None or (deployment.root / DOWN).exists():
        return
    runtime, gateway = deployment.runtime(release), GatewayControl(deployment, release)
    # After a power cut Docker restarts every lane at once, and they then misjudge the free memory.
    for lane, process in deployment.lanes(release).items():
        if lane in release.lanes and not serves(process, release.lanes[lane]):
            runtime.stop(process)
    gateway.ensure()

    for lane, service in release.lanes.items():
        mark = deployment.marks().get(lane)
        if mark == "stopped" or (mark is None and serves(deployment.lanes(release).get(lane), service)):
            continue
        if release.drop_caches:
            _uncache(Path(release.hf_cache).expanduser())
        try:
            rollout.start(deployment, release.id, lane)
            verify(deployment, release.id, lane)
            print(f"{lane} is up", flush=True)
        except StepFailed as failure:
            print(f"skipping {lane}: {failure}", flush=True)
            if failed := deployment.lanes(release).get(lane):
                runtime.stop(failed)
            deployment.mark(lane, None)


def _uncache(folder: Path) -> None:
    """Stands in for dropping the page cache, which needs root: just after a boot, most of it is weights."""
    for path in folder.glob("hub/*/blobs/*"):
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def halt(deployment: Deployment, remove: bool = False) -> None:
    """Stop everything, the gateway first so that it can finish short requests."""
    if release := deployment.live():
        runtime = deployment.runtime(release)
        for process in sorted(runtime.processes(), key=lambda process: process.lane != GATEWAY):
            (runtime.remove if remove else runtime.stop)(process)
        runtime.shut_down(purge=False)


def switch(deployment: Deployment, lane: str, up: bool, check: bool) -> Json:
    """Switch a lane off. For `up`, say whether it has to be started, which the usual steps then do."""
    release = _deployed(deployment)
    if lane not in deployment.catalog()["lanes"]:
        raise StepFailed(f"{lane} is not deployed here yet. Run `lobesctl deploy --apply`.")
    service, process = release.lanes.get(lane), deployment.lanes(release).get(lane)
    runtime, mark = deployment.runtime(release), deployment.marks().get(lane)
    if (mark is None and (service is None or serves(process, service))) if up else (mark == "stopped" and not process):
        return {"changed": False, "start": False, "msg": f"{lane} is {'up' if up else 'stopped'} already"}
    if up and not GatewayControl(deployment, release).is_current():
        raise StepFailed("the gateway is not running. Run `lobesctl deploy --apply`.")

    if not check and not up:
        GatewayControl(deployment, release).drain([lane])
        deployment.mark(lane, "stopped")
        if process:
            runtime.remove(process)
    elif not check and service is None:
        deployment.mark(lane, None)
    if not check:
        GatewayControl(deployment, release).reload()
    verb = "start" if up else "stop"
    what = f"in {deployment.root}: {runtime.command(verb, service)}" if service else f"{verb} routing to {lane}"
    return {"changed": True, "start": up and service is not None, "release": release.id, "msg": what}


def down(deployment: Deployment, check: bool) -> Json:
    release = deployment.live()
    running = (
        [process.lane for process in deployment.runtime(release).processes() if process.running] if release else []
    )
    if release and not check:
        write(deployment.root / DOWN, b"")
        halt(deployment, remove=True)
    return {"changed": bool(running), "msg": f"stop {', '.join(running)}" if running else "nothing runs"}


def reset(deployment: Deployment, check: bool) -> Json:
    """Remove what lobes made, and nothing else that the folder may hold."""
    root = deployment.root
    if not (root / RELEASES).exists():
        return {"changed": False, "msg": "nothing is deployed"}
    if not check:
        halt(deployment, remove=True)
        for release in deployment.releases()[:1]:
            deployment.runtime(release).shut_down(purge=True)
            deployment.runtime(release).discard(deployment.record().made)
        for path in (root / name for name in (*OURS, "run", RELEASES)):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        with suppress(OSError):
            root.rmdir()
    return {"changed": True, "msg": f"remove {root} and the images that lobes brought; the weights stay"}


def recall(deployment: Deployment) -> Json:
    """The newest verified release that is not the live one."""
    live = _deployed(deployment)
    earlier = [release for release in deployment.record().verified if release != live.id]
    if not earlier:
        raise StepFailed("there is no earlier verified release here. Leave this host out with -l.")
    return {"changed": False, "wanted": asdict(deployment.release(earlier[0]))}


def locate(deployment: Deployment) -> Json:
    """Where a host's deployment is, without asking Docker or judging it."""
    return {"changed": False, "host": {"dir": str(deployment.root), "user": getpass.getuser()}}


def _deployed(deployment: Deployment) -> Manifest:
    if release := deployment.live():
        return release
    raise StepFailed(f"nothing is deployed in {deployment.root}. Run `lobesctl deploy --apply`.")
