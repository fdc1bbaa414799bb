"""What the playbooks are given. No key is in it, since Ansible prints and stores results: keys travel in files."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from agent.files import ARCHIVE, CATALOG, HUB_TOKEN
from agent.rollout.changes import client_prints, fingerprint
from contract.keys import Keys
from contract.release import SERVICE_FILES
from lobesctl.errors import Refusal, by_host
from lobesctl.fleet import Fleet
from lobesctl.members import member_of
from lobesctl.planner import HostPlan
from lobesctl.planner.machines import shared_folders
from lobesctl.planner.network import is_example
from lobesctl.planner.services import base_image
from lobesctl.rendering.release import project_name, render_release, secret_files
from lobesctl.rendering.write import write_archive, write_folder

Variables = dict[str, Any]


def refuse_placeholders(fleet: Fleet) -> None:
    problems = [
        f"{name}: lobes_origin {host.origin} is only an example. Edit {fleet.inventory.sources[0]}, and put in the "
        "name that `tailscale status --json` shows as DNSName."
        for name, host in fleet.plan.hosts.items()
        if is_example(host.origin)
    ]
    if problems:
        raise Refusal(problems)


def refuse_halves(fleet: Fleet) -> None:
    """A run that changes or stops one host of a lane with `across` breaks the lane for the others."""
    ranked = {lane.rank.hosts: lane for host in fleet.hosts for lane in host.lanes.values() if lane.rank}
    problems = [
        f"{', '.join(hosts)} carry {lane.served.id} together, and this run leaves out {', '.join(missing)}. "
        f"Use -l {','.join(dict.fromkeys([*fleet.inventory.selected, *missing]))}."
        for hosts, lane in ranked.items()
        if (missing := [name for name in hosts if name not in fleet.inventory.selected])
    ]
    if problems:
        raise Refusal(problems)


def refuse_shared_folders(fleet: Fleet) -> None:
    if faults := shared_folders(fleet.plan.hosts, fleet.inventory.hosts):
        raise Refusal(by_host(faults))


def describe(fleet: Fleet) -> dict[str, Variables]:
    """The variable `plan` of each selected host."""
    refuse_placeholders(fleet)
    return {host.name: _describe(host) for host in fleet.hosts}


def render_folders(fleet: Fleet, out: Path) -> bool:
    """Whether any file changed."""
    fleet.generate_keys(save=True)
    changed = False
    for host in fleet.hosts:
        files = render_release(host, fleet.voices(host.name)).files
        changed |= write_folder(out / host.name, files, secret_files(host, fleet.keys(host.name)))
    return changed


def pack(fleet: Fleet, folder: Path, stored: Mapping[str, Variables], save_keys: bool) -> dict[str, Variables]:
    """Write one archive for each host to deploy. One that returns to a `stored` release needs only its keys."""
    fleet.generate_keys(save=save_keys)
    packed = {}
    for index, host in enumerate(fleet.working):
        archive = folder / str(index) / ARCHIVE
        files, templates, wanted = {}, {}, stored.get(host.name)
        if wanted is None:
            release = render_release(host, fleet.voices(host.name))
            files, templates, wanted = release.files, release.templates, asdict(release.manifest)
        keys = fleet.keys(host.name, peers=wanted["forwards_to"])
        secrets, token = secret_files(host, keys), {HUB_TOKEN: (host.settings.hf_token or "").encode()}
        write_archive(archive, {name: files[name] for name in files if name not in templates} | secrets | token)
        service_file = SERVICE_FILES[wanted["runtime"]]
        packed[host.name] = {
            "wanted": wanted,
            "ports": [service["port"] for service in wanted["services"]],
            "archive": str(archive),
            "templates": {
                "services": templates[service_file][1] | {"file": service_file} if templates else {},
                "catalog": templates[CATALOG][1]["catalog"] if templates else {},
            },
            "texts": {name: files[name].decode() for name in templates},
            "hashes": _hashes(files),
            "secrets": _hashes(secrets) | {"generated": _generated(fleet, host, keys), "clients": client_prints(keys)},
            "member": asdict(member_of(fleet, host.name)) if fleet.fingerprints(host.name) else None,
        }
    return packed


def _hashes(files: Mapping[str, bytes]) -> Variables:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _generated(fleet: Fleet, host: HostPlan, keys: Keys) -> Variables:
    """Fingerprints of the generated keys that the host may rightly hold now."""

    def of_host(name: str) -> list[str]:
        return _fingerprints(fleet.store.hosts[name]) if fleet.plan.hosts[name].generates_key else []

    return {
        "replaced": fleet.store.replaced,
        "own": of_host(host.name),
        "peers": {peer: of_host(peer) for peer in keys.peers},
        "clients": {name: _fingerprints(fleet.store.clients[name]) for name in fleet.generated_clients(host.name)},
    }


def _fingerprints(keys: Iterable[str]) -> list[str]:
    return [fingerprint(key) for key in keys]


def _drivers(host: HostPlan) -> dict[str, int]:
    """A virtualenv has the CUDA of the image that it stands for."""
    on_gpu = (service for service in host.services if service.gpu != "none")
    images = {service.lane: service.image or base_image(host, service.environment) for service in on_gpu}
    return {lane: oldest for lane, image in images.items() if (oldest := host.registry.needs_of(image).driver)}


def _describe(host: HostPlan) -> Variables:
    settings = host.settings
    as_given = (
        *("dir", "runtime", "port", "origin", "listen", "hf_cache", "boot", "drop_caches", "serial", "maintenance"),
        *("tailscale", "tailscale_args", "tunnel_image", "tunnel_hostname", "gpus", "memory_gib"),
    )
    described: Variables = msgspec.json.decode(
        msgspec.json.encode(
            {
                **{name: getattr(settings, name) for name in as_given},
                "lanes": list(host.lanes),
                "project": project_name(host),
                "keyed": bool(settings.api_key or host.generates_key),
                "card": {
                    name: getattr(host.card, name) for name in ("name", "gpu", "gpu_name", "board_name", "memory_gib")
                },
                "budgets": [
                    {"lane": lane.name, "share": lane.share, "weights_gib": lane.entry.weights_gib}
                    for lane in host.lanes.values()
                    if lane.share
                ],
                "drivers": _drivers(host),
                "offers": {
                    "origin": host.origin,
                    "lanes": {name: [lane.model, *lane.adapters] for name, lane in host.catalog.lanes.items()},
                },
            }
        )
    )
    return described
