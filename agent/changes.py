"""Compare a host with the release that it should run. This changes nothing, so a dry run can ask it too."""

from __future__ import annotations

import getpass
import hashlib
import sys
from collections.abc import Mapping
from contextlib import suppress

from agent import stage
from agent.deployment import Deployment, serves
from agent.errors import StepFailed
from agent.files import CATALOG, DOWN, ENV, KEYS, RELEASES, Json, sha256
from agent.gateway_control import GatewayControl
from agent.runtime import Process
from contract.release import GATEWAY, SERVICE_FILES, Manifest
from contract.stored import convert

OURS = (
    *SERVICE_FILES.values(),
    *(".env", "host.env", "release.json", "agent", "contract", "build", "config", "envs", "files", "logs", "voices"),
)


def fingerprint(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


def inspect(deployment: Deployment, wanted: Json, secrets: Json, texts: Mapping[str, str]) -> Json:
    release, live, root = convert(Manifest, wanted), deployment.live(), deployment.root
    if not (root / RELEASES).exists() and (foreign := [name for name in OURS if (root / name).exists()]):
        raise StepFailed(f"{root} holds {', '.join(foreign)}, which lobes did not put there. Set another lobes_dir.")
    if live and live.runtime != release.runtime:
        raise StepFailed(f"{root} runs the {live.runtime} runtime. Run `lobesctl reset --apply` before changing it.")

    running = deployment.lanes(release) if live else {}
    start = to_start(deployment, release, running)
    retire = [lane for lane in running if lane not in release.lanes]
    gateway_is_current = live is not None and GatewayControl(deployment, release).is_current()
    service_file = SERVICE_FILES[release.runtime]
    files_are_current = (
        live is not None
        and [live.id] == [release.id] == deployment.record().verified[:1]
        and sha256(root / CATALOG) == release.catalog_sha256
        and sha256(root / service_file) == sha256(deployment.stored(release.id) / service_file)
        and not (root / DOWN).exists()
    )
    keys_are_current = all(sha256(root / name) == secrets[name] for name in (KEYS, ENV))

    notes = [] if gateway_is_current else [f"{'replace' if live else 'start'} the gateway"]
    notes += [f"{'replace' if lane in running else 'start'} {lane}" for lane in start]
    notes += [f"retire {lane}" for lane in retire]
    notes += ["load the new configuration"] if live and not files_are_current else []
    notes += ["load the new keys"] if live and not keys_are_current else []
    return {
        "changed": bool(notes),
        "diff": _diff(deployment, release, texts),
        "host": {
            "dir": str(root),
            "user": getpass.getuser(),
            "python": sys.executable,
            "pending": bool(notes),
            "notes": notes,
            "rekeyed": not keys_are_current,
            "away": _away(deployment, release, running, start),
            "offered": _offered(deployment),
            "conflicts": _conflicts(deployment.keys(), secrets["generated"]),
            "held_ports": _held_ports(deployment, live),
            "disk_gib": _disk_gib(deployment, release) if notes else 0,
        },
    }


def to_start(deployment: Deployment, release: Manifest, running: Mapping[str, Process]) -> list[str]:
    """The lanes that are not verified and healthy as the release has them. Those that give memory back go first."""
    marks, catalog = deployment.marks(), deployment.catalog()
    lanes = [
        lane
        for lane, service in release.lanes.items()
        if marks.get(lane) != "stopped"
        and (lane in marks or lane not in catalog.get("lanes", {}) or not serves(running.get(lane), service))
    ]
    return sorted(
        lanes, key=lambda lane: lane not in running or release.lanes[lane].share >= deployment.share(running[lane])
    )


def to_evict(release: Manifest, lane: str, shares: Mapping[str, float]) -> list[str]:
    """The dropped lanes that have to stop before this one fits. `shares` is the memory of each that runs."""
    used = sum({**shares, lane: release.lanes[lane].share}.values())
    evicted = []
    for other in sorted(shares, key=lambda name: -shares[name]):
        if release.ceiling and round(used, 6) > release.ceiling and other not in release.lanes:
            evicted.append(other)
            used -= shares[other]
    return evicted


def _diff(deployment: Deployment, release: Manifest, texts: Mapping[str, str]) -> list[Json]:
    """`texts` has the files of a release that the host has not stored yet. A first catalog is too long to show."""
    differences = []
    for name in (SERVICE_FILES[release.runtime], CATALOG):
        path = deployment.root / name
        before = path.read_text("utf-8") if path.exists() else ""
        after = texts.get(name) or (deployment.stored(release.id) / name).read_text("utf-8")
        if before != after and (before or name != CATALOG):
            differences.append({"before": before, "after": after, "before_header": str(path), "after_header": name})
    return differences


def _away(deployment: Deployment, release: Manifest, running: Mapping[str, Process], start: list[str]) -> list[str]:
    replicated = {role for role, route in deployment.catalog().get("routes", {}).items() if route["proxy"]}
    shares = {lane: deployment.share(process) for lane, process in running.items() if process.running}
    away = {lane: "while its lane is replaced" for lane in start if lane in shares}
    for lane in start:
        for evicted in to_evict(release, lane, shares):
            away[evicted] = f"from when it stops to make room for {lane}"
            del shares[evicted]
        shares[lane] = release.lanes[lane].share
    return [
        f"{lane} will be away {when}: it has no replica to forward to."
        for lane, when in away.items()
        if lane not in replicated
    ]


def _offered(deployment: Deployment) -> Json:
    """What the catalogs of peers say about this host."""
    catalog = deployment.catalog()
    lanes = {lane: entry["model"] for lane, entry in catalog.get("lanes", {}).items() if lane in catalog["roles"]}
    return {"origin": catalog.get("origin"), "roles": lanes}


def _conflicts(held: Json, generated: Json) -> list[str]:
    """The generated keys that the host holds and this controller does not know."""
    holding = {"its own key": (held.get("own") or [None])[0]}
    holding |= {f"the client key '{name}'": key for name, key in held.get("clients", {}).items()}
    holding |= {f"the key of {name}": key for name, key in held.get("peers", {}).items()}
    known = {"its own key": generated["own"]}
    known |= {f"the client key '{name}'": keys for name, keys in generated["clients"].items()}
    known |= {f"the key of {name}": keys for name, keys in generated["peers"].items()}
    return [what for what, key in holding.items() if key and known.get(what) and fingerprint(key) not in known[what]]


def _held_ports(deployment: Deployment, live: Manifest | None) -> list[int]:
    digests = {process.digest for process in deployment.runtime(live).processes() if process.running} if live else set()
    return sorted({s.port for release in deployment.releases() for s in release.services if s.digest in digests})


def _disk_gib(deployment: Deployment, release: Manifest) -> float:
    with suppress(FileNotFoundError):  # Docker is not installed yet
        return round(sum(item.gib for item in stage.missing(deployment, release).values()), 1)
    return sum(service.weights_gib for service in release.services if service.lane != GATEWAY) + 1
