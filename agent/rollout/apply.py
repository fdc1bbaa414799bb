"""The steps of a rollout that concern the whole host: open, route and retire, or abandon.

Each looks at what really runs and does only what is left, so the next deploy mends one that was cut short.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from agent import http
from agent.deployment import Deployment
from agent.files import DOWN, HOST_ENV, MANIFEST, write
from agent.gateway_control import GatewayControl
from agent.instances import Instances
from agent.keeper import guard
from agent.lease import this_boot
from agent.rollout import decide, secrets
from contract.catalog import Catalog
from contract.release import SERVICE_FILES, Manifest
from contract.state import Held, Instance, State, Trouble
from contract.stored import Json

KEPT_RELEASES = 2


def open_release(deployment: Deployment, release: str) -> Json:
    """Make it the live release, with the lanes and routes that the host has now."""
    manifest, before = deployment.release(release), deployment.in_force()
    for runs_in, identity in deployment.record().images.get(release, {}).items():
        deployment.runtime(manifest).pin(runs_in, identity)
    state = deployment.state()
    if before:
        state = replace(state, held=_held(before, before))
        deployment.save(state)  # first, so that a power cut from here on is known to have cut a rollout
    else:
        state = replace(state, marks={lane: "verifying" for lane in manifest.lanes if lane not in state.instances})
    keys, exposed = secrets.in_transit(deployment, release, routed=False), secrets.lanes_have_token(deployment)
    changed = _install_files(deployment, manifest) | secrets.load_env(deployment) | deployment.save(state, keys)
    (deployment.root / DOWN).unlink(missing_ok=True)
    warning = "lanes that run on still have the Hugging Face token. `lobesctl restart LANE --apply` takes it from one."
    return {"changed": changed, "warnings": [warning] if exposed else []}


def run_gateway(deployment: Deployment, release: str) -> Json:
    """Also starts the keeper, and names the lanes to start, in order."""
    manifest = deployment.release(release)
    instances = Instances(deployment, manifest)
    changed = instances.gateway.ensure()
    instances.gateway.reload()
    # Anew, since its code may have changed. It is in the middle of no repair, because this step has the lock.
    guard.stop(str(deployment.root))
    guard.start(str(deployment.root))
    stopped = [lane for lane, mark in deployment.state().marks.items() if mark == "stopped"]
    lanes = [move.lane for move in decide.moves(manifest, instances.present(), stopped)]
    heads = [lane for lane in lanes if manifest.lanes[lane].hosts and not manifest.lanes[lane].rank]
    return {"changed": changed, "lanes": lanes, "heads": heads}


def abandon(deployment: Deployment, release: str) -> Json:
    """Stop what was not verified, and name the release to go back to, if there is one. Its keys come back too."""
    manifest, state = deployment.release(release), deployment.state()
    instances = Instances(deployment, manifest)
    for candidate in state.candidates.values():
        if process := instances.processes().get(candidate.name):
            instances.runtime.stop(process)
    secrets.stage_undo(deployment)
    state = replace(state, candidates={})
    if previous := next((other for other in deployment.record().verified[:1] if other != release), None):
        secrets.stage_for_return(deployment, previous)
        deployment.save(state)
        return {"changed": True, "previous": previous}

    resting = {lane for lane in deployment.on_demand() if state.marks.get(lane) in ("asleep", "draining")}
    unverified = [lane for lane, mark in state.marks.items() if mark != "stopped" and lane not in resting]
    troubles = dict.fromkeys(unverified, Trouble(crashed=True, reason="a deploy failed before it was verified"))
    marks = {lane: mark for lane, mark in state.marks.items() if lane not in unverified}
    secrets.load_env(deployment)
    deployment.save(
        replace(state, marks=marks, troubles=state.troubles | troubles, held=None), secrets.staged(deployment)
    )
    secrets.forget(deployment)
    return {"changed": True, "previous": None}


def route(deployment: Deployment, release: str, absent: Collection[str]) -> Json:
    """Load the release's routes. Lanes that it drops go on serving, since peers may still send to them."""
    state, wanted = deployment.state(), deployment.catalog(release)
    before = deployment.in_force() or wanted
    stay = {name: before.routes[name] for name in decide.stranded(before, wanted, absent) if name in before.routes}
    held = _held(before, replace(wanted, routes=wanted.routes | stay))
    changed = deployment.save(replace(state, held=held), secrets.in_transit(deployment, release, routed=True))
    GatewayControl(deployment, deployment.release(release)).reload()
    return {"changed": changed}


def retire(deployment: Deployment, release: str, absent: Collection[str]) -> Json:
    """Stop the dropped lanes, load the final keys, and record the release as verified."""
    manifest, wanted = deployment.release(release), deployment.catalog(release)
    if stranded := decide.stranded(deployment.in_force() or wanted, wanted, absent):
        warning = (
            f"the new host of {', '.join(stranded)} is unreachable, so nothing moved. Deploy again when it is back."
        )
        return {"changed": False, "warnings": [warning]}

    instances = Instances(deployment, manifest)
    instances.drop([lane for lane in deployment.state().instances if lane not in manifest.lanes])
    record = deployment.record()
    images = {each.runs_in: found for each in manifest.services if (found := instances.runtime.identify(each.runs_in))}
    verified = tuple(dict.fromkeys([release, *record.verified]))[:KEPT_RELEASES]
    images_of = {kept: images if kept == release else record.images.get(kept, {}) for kept in verified}
    deployment.save_record(replace(record, verified=verified, images=images_of))
    deployment.save(_settled(deployment, manifest, wanted), secrets.staged(deployment))
    instances.gateway.reload()
    instances.remove_strays()
    instances.gateway.sweep()
    _delete_older(deployment, manifest)
    secrets.forget(deployment)

    adopted = {name: lane.url + lane.api_path for name, lane in wanted.lanes.items() if lane.adopted}
    down = [name for name, url in adopted.items() if not 0 < http.request(f"{url}/models").status < 500]
    return {"changed": True, "warnings": [f"the server adopted as {name} does not answer at its url." for name in down]}


def kept_releases(deployment: Deployment) -> list[Manifest]:
    """The verified ones, the live one, and any that an instance still runs from."""
    state, live = deployment.state(), deployment.live()
    used = {each.release for each in (*state.instances.values(), *state.candidates.values())}
    kept = {*deployment.record().verified, *used, live.id if live else ""}
    return [release for release in deployment.releases() if release.id in kept]


def _held(lanes_of: Catalog, routes_of: Catalog) -> Held:
    return Held(
        adopted={name: lane for name, lane in lanes_of.lanes.items() if lane.adopted},
        routes=routes_of.routes,
        default_model=routes_of.settings.default_model,
        aliases=routes_of.settings.aliases,
        boot=this_boot(),
    )


def _settled(deployment: Deployment, release: Manifest, catalog: Catalog) -> State:
    state = deployment.state()

    def updated(lane: str, instance: Instance) -> Instance:
        described = deployment.instance(release, lane, instance.name, instance.port)
        runs_older_code = instance.digest != described.digest and state.marks.get(lane) != "stopped"
        return replace(instance, lane=described.lane) if runs_older_code else described

    return State(
        instances={lane: updated(lane, instance) for lane, instance in state.instances.items()},
        # The keeper may be about to restart a deployed lane, so that keeps its mark.
        marks={
            lane: mark
            for lane, mark in state.marks.items()
            if lane in state.instances or (mark == "stopped" and lane in catalog.lanes)
        },
        troubles={lane: trouble for lane, trouble in state.troubles.items() if lane in state.instances},
        crowded=tuple(lane for lane in state.crowded if lane in state.instances),
    )


def _install_files(deployment: Deployment, release: Manifest) -> bool:
    root, stored = deployment.root, deployment.stored(release.id)
    read_by_lanes = [path.relative_to(stored) for folder in ("files", "voices") for path in stored.glob(f"{folder}/*")]
    if live := deployment.live():
        for voice in deployment.stored(live.id).glob("voices/*"):
            if not (stored / "voices" / voice.name).exists():
                (root / "voices" / voice.name).unlink(missing_ok=True)
    host = f"LOBES_UID={os.getuid()}\nLOBES_GID={os.getgid()}\nLOBES_HOME='{Path.home()}'\n"
    host += "COMPOSE_IGNORE_ORPHANS=true\n"  # a gateway that drains, or a lane that has yet to retire
    changed = write(root / HOST_ENV, host.encode())
    for name in (*read_by_lanes, Path(SERVICE_FILES[release.runtime]), Path(MANIFEST)):
        changed |= write(root / name, (stored / name).read_bytes())
    return changed


def _delete_older(deployment: Deployment, live: Manifest) -> None:
    """Delete the releases that are not kept, with what lobes built for only them."""
    kept = kept_releases(deployment)
    older = [release for release in deployment.releases() if release not in kept]
    built = {made for release in older for made in release.builds}
    deployment.runtime(live).discard(built - {made for release in kept for made in release.builds})
    in_use = {folder for other in kept for folder in (*other.builds.values(), *(s.source for s in other.services))}
    unused = [path for path in deployment.root.glob("build/*") if f"build/{path.name}" not in in_use]
    for folder in (*unused, *(deployment.stored(release.id) for release in older)):
        shutil.rmtree(folder, ignore_errors=True)
