"""Compare a host with the release that it should run. This changes nothing, so a dry run can ask it too."""

from __future__ import annotations

import getpass
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from agent import lease, weights
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import CATALOG, DOWN, SECRETS, SHARED, STATE, read, sha256
from agent.instances import Instances
from agent.keeper import guard
from agent.rollout import changes, decide, stage
from agent.rollout.changes import fingerprint
from contract.catalog import Catalog
from contract.keys import Keys
from contract.release import SERVICE_FILES, Manifest
from contract.state import State
from contract.stored import Json, convert, load


def inspect(deployment: Deployment, wanted: Json, secrets: Json, texts: Mapping[str, str], hashes: Json) -> Json:
    """`texts` and `hashes` describe the files of a release that the host may not have stored yet."""
    deployment.refuse_foreign_files()
    release, live, root = convert(Manifest, wanted), deployment.live(), deployment.root
    if live and live.runtime != release.runtime:
        raise StepFailed(f"{root} runs the {live.runtime} runtime. Run `lobesctl reset --apply` before changing it.")

    instances, state, before = Instances(deployment, release), deployment.state(), deployment.in_force()
    present = instances.present() if live else {}
    moves = decide.moves(release, present, [lane for lane, mark in state.marks.items() if mark == "stopped"])
    dropped = [lane for lane in present if lane not in release.lanes]
    gateway_is_current = live is not None and instances.gateway.is_current()
    keys_are_current = all(sha256(root / name) == secrets[name] for name in SECRETS)

    notes = [] if gateway_is_current else [f"{'replace' if live else 'start'} the gateway"]
    notes += [_note(release, move, present) for move in moves]
    notes += [f"retire {lane}" for lane in dropped]
    if live:
        if live.id != release.id or [release.id] != list(deployment.record().verified[:1]) or state.held:
            notes.append("load the new configuration")
        elif damaged := _damaged(deployment, release, hashes):
            notes.append(f"mend {', '.join(damaged[:3])}{' and more' if damaged[3:] else ''}")
        if not keys_are_current:
            of_clients = changes.of_keys(changes.client_prints(deployment.keys()), secrets["clients"])
            notes += list(of_clients) or ["load the new keys"]
        notes += [] if guard.is_running(str(root)) and not (root / DOWN).exists() else ["start the keeper"]

    after = load(Catalog, texts[CATALOG].encode()) if CATALOG in texts else deployment.catalog(release.id)
    holding = lease.current(deployment)
    return {
        "changed": bool(notes),
        "diff": list(_diff(deployment, release, texts)),
        "host": {
            "dir": str(root),
            "user": getpass.getuser(),
            "python": sys.executable,
            "pending": bool(notes),
            "notes": notes,
            "tied": sorted(release.tied_hosts | (live.tied_hosts if live else set())),
            "needed": sorted({host for move in moves for host in release.lanes[move.lane].hosts}),
            "rekeyed": not keys_are_current,
            "away": [*(changes.of_lanes(before, after) if before else ()), *_away(before, after, moves, present)],
            "changing": holding.holder.who if holding else None,
            "offered": _offered(before),
            "conflicts": _conflicts(deployment.keys(), secrets["generated"]),
            "lacking": list(_lacking(release)),
            "held_ports": _held_ports(release, live, state),
            **(_sizes(deployment, release) if notes else {}),
        },
    }


def _note(release: Manifest, move: decide.Move, present: Mapping[str, decide.Present]) -> str:
    if move.beside:
        return f"replace {move.lane} side by side"
    if move.lane in present and present[move.lane].serving:
        return f"replace {move.lane}"
    return f"{'verify' if release.lanes[move.lane].on_demand else 'start'} {move.lane}"


def _away(
    before: Catalog | None, after: Catalog, moves: list[decide.Move], present: Mapping[str, decide.Present]
) -> Iterator[str]:
    replicated = {name for name, route in before.routes.items() if route.proxy} if before else set()
    hold = after.settings.hold_timeout
    requests = f"wait for up to {hold:g} s" if hold else "get 503, unless lobes_gateway.hold_timeout lets them wait"
    for move in moves:
        in_place = not move.beside and move.lane in present and present[move.lane].serving
        if in_place and move.lane not in replicated and not after.lanes[move.lane].on_demand:
            yield (
                f"{move.lane} will be away while it is replaced: two copies do not fit, and it has no replica to "
                f"forward to. Its requests {requests}."
            )
        for lane in move.evicts:
            if lane not in replicated:
                yield f"{lane} will be away from when it stops to make room for {move.lane}: it has no replica."


def _damaged(deployment: Deployment, release: Manifest, hashes: Mapping[str, str]) -> list[str]:
    """The files of the live release whose bytes are wrong, where they are stored or where they are used."""
    damaged = [] if deployment.open(State, STATE) else [STATE]
    for name, expected in hashes.items():
        used = [] if name.startswith(SHARED) else [deployment.root / name]
        if any(sha256(path) != expected for path in (stage.place(deployment, release.id, name), *used)):
            damaged.append(name)
    downloads = (download for service in release.services for download in service.downloads)
    return damaged + [f"the weights of {each.repo}" for each in downloads if not weights.are_here(release, each)]


def _diff(deployment: Deployment, release: Manifest, texts: Mapping[str, str]) -> Iterator[Json]:
    """A first catalog is too long to show."""
    for name in (SERVICE_FILES[release.runtime], CATALOG):
        path = deployment.root / name
        before = (read(path) or b"").decode(errors="replace")
        after = texts.get(name) or (deployment.stored(release.id) / name).read_text("utf-8")
        if before != after and (before or name != CATALOG):
            yield {"before": before, "after": after, "before_header": str(path), "after_header": name}


def _offered(catalog: Catalog | None) -> Json:
    """What the catalogs of peers say about this host."""
    if catalog is None:
        return {}
    lanes = {name: [asdict(lane.model), *lane.adapters] for name, lane in catalog.lanes.items()}
    return {"origin": catalog.origin, "lanes": lanes}


def _conflicts(held: Keys, generated: Json) -> list[str]:
    """The generated keys that the host holds and this controller does not know."""
    holding = {"its own key": next(iter(held.own), None)}
    holding |= {f"the client key '{name}'": key for name, key in held.every_client.items()}
    holding |= {f"the key of {name}": key for name, key in held.peers.items()}
    known = {"its own key": generated["own"]}
    known |= {f"the client key '{name}'": keys for name, keys in generated["clients"].items()}
    known |= {f"the key of {name}": keys for name, keys in generated["peers"].items()}
    prints = {what: fingerprint(key) for what, key in holding.items() if key and known.get(what)}
    return [what for what, held_print in prints.items() if held_print not in (*known[what], *generated["replaced"])]


def _lacking(release: Manifest) -> Iterator[str]:
    """What the owner has to put on the host, since lobes cannot fetch it."""
    for lane, service in release.lanes.items():
        if service.program and not shutil.which(Path(service.program).expanduser()):
            yield f"{lane} runs {service.program}, which is not installed here. Give its path in lobes_programs."
        for path in service.paths:
            with suppress(PermissionError):  # a container can read what this user cannot
                if not Path(path).exists():
                    yield f"{lane} needs {path}, which is not on this host. Copy it there, or mend lobes_lanes.{lane}."


def _held_ports(release: Manifest, live: Manifest | None, state: State) -> list[int]:
    """The ports of the release that need not be free: lobes holds them, or can take another."""
    ours = [each.port for each in (*state.instances.values(), *state.candidates.values())]
    return sorted({*ours, *release.spare_ports, *([live.port] if live else [])})


def _sizes(deployment: Deployment, release: Manifest) -> dict[str, float]:
    try:
        missing = stage.missing(deployment, release).values()
    except FileNotFoundError:  # Docker is not installed yet
        return {"disk_gib": sum(service.weights_gib for service in release.services), "environments_gib": 1}
    return {
        "disk_gib": round(sum(item.weights_gib for item in missing), 1),
        "environments_gib": round(sum(item.environment_gib for item in missing), 1),
    }
