"""Steps 2 to 5: move a host to a staged release without failing a request.

Each step looks at what really runs and does only what is left, so the next deploy mends one that was cut short.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from agent import http
from agent.changes import to_evict, to_start
from agent.deployment import Deployment, serves
from agent.errors import StepFailed
from agent.files import CATALOG, DOWN, ENV, HOST_ENV, KEYS, MANIFEST, STAGED, Json, read_json, write, write_json
from agent.gateway_control import GatewayControl
from agent.shell import wait_for
from contract.release import SERVICE_FILES, Manifest

KEPT_RELEASES = 2


def open_release(deployment: Deployment, release: str) -> Json:
    """Run the release's gateway, in front of the lanes and routes that the host has now."""
    manifest, root = deployment.release(release), deployment.root
    for runs_in, identity in deployment.record().images.get(release, {}).items():
        deployment.runtime(manifest).pin(runs_in, identity)
    changed = _install_files(deployment, manifest)
    (root / DOWN).unlink(missing_ok=True)

    held, wanted = deployment.catalog(), _catalog(deployment, release)
    if held:
        # Deployed lanes change one at a time, later. Adopted ones have nothing to wait for.
        adopted = {name: lane for name, lane in wanted["lanes"].items() if lane["adopted"]}
        deployed = {name: lane for name, lane in held["lanes"].items() if not lane["adopted"]}
        routing = {name: held["settings"][name] for name in ("default_model", "aliases")}
        wanted |= {
            "lanes": held["lanes"] | adopted | deployed,
            "routes": held["routes"],
            "settings": wanted["settings"] | routing,
        }
    else:
        for lane in manifest.lanes:
            deployment.mark(lane, "verifying")
    changed |= _load_keys(deployment, routed=False)
    changed |= write_json(root / CATALOG, wanted)

    gateway = GatewayControl(deployment, manifest)
    changed |= gateway.ensure()
    gateway.reload()
    return {"changed": changed, "lanes": to_start(deployment, manifest, deployment.lanes(manifest))}


def vacate(deployment: Deployment, release: str, lane: str) -> Json:
    """Stop whatever is in a lane's way, once its requests have ended."""
    manifest = deployment.release(release)
    running = deployment.lanes(manifest)
    if serves(running.get(lane), manifest.lanes[lane]):
        return {"changed": False}
    shares = {name: deployment.share(process) for name, process in running.items() if process.running}
    evicted = to_evict(manifest, lane, shares)
    # A new lobes_port moves every lane, perhaps onto the port of one that has not moved yet.
    ports = {service.port: name for name in shares if (service := deployment.service(running[name]))}
    leaving = [name for name in running if name in (*evicted, lane, ports.get(manifest.lanes[lane].port))]

    # The new home of an evicted role is not verified yet, but nothing else can answer for it.
    catalog, routes = deployment.catalog(), _catalog(deployment, release)["routes"]
    catalog["routes"] = {role: routes[role] for role in evicted if role in routes} | catalog["routes"]
    write_json(deployment.root / CATALOG, catalog)
    GatewayControl(deployment, manifest).drain(leaving)
    for name in leaving:
        deployment.runtime(manifest).remove(running[name])
    return {"changed": bool(leaving)}


def start(deployment: Deployment, release: str, lane: str) -> Json:
    """Start a lane and wait until it is healthy. It gets no client's request until it is verified."""
    manifest = deployment.release(release)
    service, runtime = manifest.lanes[lane], deployment.runtime(manifest)
    deployment.mark(lane, "verifying")
    catalog = deployment.catalog()
    catalog["lanes"][lane] = _catalog(deployment, release)["lanes"][lane]
    write_json(deployment.root / CATALOG, catalog)
    if serves(deployment.lanes(manifest).get(lane), service):
        return {"changed": False}

    def died() -> bool:
        process = deployment.lanes(manifest).get(lane)
        return not (process and process.running)

    runtime.start(service)
    in_time = wait_for(lambda: http.healthy(service.port) or died(), manifest.start_timeout)
    if not in_time or died():
        what = "died while starting" if in_time else f"was not healthy after {manifest.start_timeout:g} s"
        raise StepFailed(f"{lane} {what}. Its log ends:\n{runtime.log(service)}")
    return {"changed": True}


def abandon(deployment: Deployment, release: str) -> Json:
    """Stop the lanes that were not verified, and name the release to go back to, if there is one."""
    manifest = deployment.release(release)
    running = deployment.lanes(manifest)
    previous = next((other for other in deployment.record().verified[:1] if other != release), None)
    for lane, mark in deployment.marks().items():
        if mark == "verifying" and lane in running:
            deployment.runtime(manifest).stop(running[lane])
        if mark == "verifying" and not previous:
            deployment.mark(lane, None)
    # The keys that are loaded serve both releases; the staged ones would drop the peers of the previous one.
    shutil.rmtree(deployment.root / STAGED, ignore_errors=True)
    return {"changed": True, "previous": previous}


def route(deployment: Deployment, release: str, absent: Collection[str]) -> Json:
    """Load the release's routes. Lanes that it drops go on serving, since peers may still send to them."""
    held, wanted = deployment.catalog(), _catalog(deployment, release)
    stay = {role: held["routes"][role] for role in _stranded(held, wanted, absent) if role in held["routes"]}
    changed = _load_keys(deployment, routed=True)
    changed |= write_json(
        deployment.root / CATALOG, wanted | {"lanes": held["lanes"], "routes": wanted["routes"] | stay}
    )
    GatewayControl(deployment, deployment.release(release)).reload()
    return {"changed": changed}


def retire(deployment: Deployment, release: str, absent: Collection[str]) -> Json:
    """Stop the dropped lanes, load the final catalog and keys, and record the release as verified."""
    manifest, root, wanted = deployment.release(release), deployment.root, _catalog(deployment, release)
    if stranded := _stranded(deployment.catalog(), wanted, absent):
        warning = (
            f"the new host of {', '.join(stranded)} is unreachable, so nothing moved. Deploy again when it is back."
        )
        return {"changed": False, "warnings": [warning]}

    gateway, runtime = GatewayControl(deployment, manifest), deployment.runtime(manifest)
    dropped = {lane: process for lane, process in deployment.lanes(manifest).items() if lane not in manifest.lanes}
    gateway.drain(dropped)
    write(root / CATALOG, (deployment.stored(release) / CATALOG).read_bytes())
    gateway.reload()
    if (root / STAGED / KEYS).exists():
        write(root / KEYS, (root / STAGED / KEYS).read_bytes(), private=True)
    for lane, mark in deployment.marks().items():
        if mark != "stopped" or lane not in wanted["lanes"]:
            deployment.mark(lane, None)
    gateway.reload()
    for process in dropped.values():
        runtime.remove(process)
    gateway.sweep()
    _record(deployment, manifest)

    adopted = {name: lane["url"] for name, lane in wanted["lanes"].items() if lane["adopted"]}
    down = [name for name, url in adopted.items() if not 0 < http.request(f"{url}/v1/models").status < 500]
    return {"changed": True, "warnings": [f"the server adopted as {name} does not answer at its url." for name in down]}


def _catalog(deployment: Deployment, release: str) -> Json:
    return read_json(deployment.stored(release) / CATALOG)


def _stranded(held: Json, wanted: Json, absent: Collection[str]) -> list[str]:
    """The roles that have a server now, and would move only to hosts that this run could not reach."""

    def reaches(catalog: Json, role: str) -> bool:
        peers = catalog["routes"].get(role, {}).get("peers", [])
        return role in catalog["lanes"] or any(peer["host"] not in absent for peer in peers)

    return [role for role in wanted["routes"] if reaches(held, role) and not reaches(wanted, role)]


def _load_keys(deployment: Deployment, routed: bool) -> bool:
    """Until the end of a rollout, accept the old key too. Send a peer its new one only once every peer accepts it."""
    held, keys = deployment.keys(), deployment.staged_keys()
    old_peers = held.get("peers", {})
    if keys["own"] and held.get("own"):
        keys["own"] = list(dict.fromkeys([*keys["own"], *held["own"]]))
    keys["peers"] = old_peers | keys["peers"] if routed else keys["peers"] | old_peers
    return write_json(deployment.root / KEYS, keys, private=True)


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
    if (root / STAGED / ENV).exists():
        changed |= write(root / ENV, (root / STAGED / ENV).read_bytes(), private=True)
    for name in (*read_by_lanes, Path(SERVICE_FILES[release.runtime]), Path(MANIFEST)):
        changed |= write(root / name, (stored / name).read_bytes())
    return changed


def _record(deployment: Deployment, release: Manifest) -> None:
    """Keep the last two releases, and delete what only older or failed ones used."""
    record, runtime = deployment.record(), deployment.runtime(release)
    record.verified = list(dict.fromkeys([release.id, *record.verified]))[:KEPT_RELEASES]
    record.images[release.id] = {s.runs_in: found for s in release.services if (found := runtime.identify(s.runs_in))}
    record.images = {kept: record.images[kept] for kept in record.verified}
    deployment.save(record)

    kept = [other for other in deployment.releases() if other.id in record.verified]
    older = [other for other in deployment.releases() if other.id not in record.verified]
    runtime.discard(
        {made for other in older for made in other.builds} - {made for other in kept for made in other.builds}
    )
    in_use = {folder for other in kept for folder in (*other.builds.values(), *(s.source for s in other.services))}
    unused = [path for path in deployment.root.glob("build/*") if f"build/{path.name}" not in in_use]
    for folder in (*unused, *(deployment.stored(other.id) for other in older), deployment.root / STAGED):
        shutil.rmtree(folder, ignore_errors=True)
