"""A release: every file of a host but its keys, and the manifest that tells the host's agent what they mean."""

import hashlib
from dataclasses import replace as replace_fields
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agent.files import CATALOG, ENV, KEYS, MANIFEST
from contract import release as manifest
from contract.keys import Keys
from lobesctl.agent_zip import agent_files
from lobesctl.errors import Failure
from lobesctl.planner import HostPlan
from lobesctl.planner.data import shipped
from lobesctl.planner.services import CONTAINER_PORT, CONTAINER_ROOT, GATEWAY, ServicePlan
from lobesctl.project import TEMPLATES
from lobesctl.rendering.builds import Build, build, digest, pip_arguments
from lobesctl.rendering.templates import render


class Release(Struct, frozen=True, kw_only=True):
    manifest: manifest.Manifest
    files: dict[str, bytes]


class _Placed(Struct, frozen=True, kw_only=True):
    """A service with all that a template needs to print it."""

    service: ServicePlan
    build: Build
    digest: str = ""


def secret_files(host: HostPlan, keys: Keys) -> dict[str, bytes]:
    return {KEYS: _json(keys), ENV: render("env.j2", hf_token=host.settings.hf_token)}


def project_name(host: HostPlan) -> str:
    """Deployments in different folders of one host must not take each other's containers or boot unit."""
    folder = host.settings.dir.rstrip("/")
    return "lobes" if folder == shipped().defaults["dir"] else f"lobes-{digest({'dir': folder.encode()})[:6]}"


def render_release(host: HostPlan, voices: Path) -> Release:
    settings = host.settings
    placed = [_place(host, service) for service in host.services]
    supervisor = build("supervisor", settings) if settings.runtime == "native" else None
    builds = [*(each.build for each in placed), *([supervisor] if supervisor else [])]

    files = {
        CATALOG: _json(host.catalog),
        manifest.SERVICE_FILES[settings.runtime]: _print(host, placed),
        **agent_files(),
        **{f"{made.folder}/{name}": content for made in builds for name, content in made.files.items()},
        **{name: content for each in placed for name, content in _reads(host, each.service).items()},
        **_voices(host, voices),
    }
    draft = manifest.Manifest(
        id="",
        runtime=settings.runtime,
        project=project_name(host),
        port=settings.port,
        ceiling=host.card.ceiling,
        start_timeout=settings.start_timeout,
        boot=settings.boot,
        drop_caches=bool(settings.drop_caches),
        hf_cache=settings.hf_cache,
        wheelhouse=settings.wheelhouse,
        pip_args=pip_arguments(settings),
        supervisor=supervisor.virtualenv if supervisor else None,
        builds={name: made.folder for made in builds if made.folder and (name := made.image or made.virtualenv)},
        services=tuple(_describe(host, each) for each in placed),
        catalog_sha256=hashlib.sha256(files[CATALOG]).hexdigest(),
        forwards_to=host.forwards_to,
    )
    final = replace_fields(draft, id=digest({**files, MANIFEST: _json(draft)}))
    return Release(manifest=final, files={**files, MANIFEST: _json(final)})


def _place(host: HostPlan, service: ServicePlan) -> _Placed:
    docker = host.settings.runtime == "docker"
    placed = _Placed(
        service=service,
        build=Build(image=service.image) if docker and service.image else build(service.environment, host.settings),
    )
    # A service restarts when its digest changes: when it prints differently, or what it reads at its start does.
    printed = b"".join(line for line in _print(host, [placed]).splitlines(True) if not line.startswith(b"#"))
    at_start = {"listen": repr((service.port, host.settings.listen)).encode()} if service.lane == GATEWAY else {}
    summed = digest({"printed": printed, **at_start, **_reads(host, service)})
    if service.lane == GATEWAY:  # a new gateway runs beside the old one for a while, so it needs a name of its own
        name = f"{GATEWAY}-{summed}"
        service = replace(service, name=name, arguments=(*service.arguments, f"--name={name}"))
    return replace(placed, service=service, digest=summed)


def _print(host: HostPlan, services: list[_Placed]) -> bytes:
    return render(
        f"{manifest.SERVICE_FILES[host.settings.runtime]}.j2",
        project=project_name(host),
        services=services,
        hf_cache=host.settings.hf_cache,
        root=CONTAINER_ROOT,
        container_port=CONTAINER_PORT,
    )


def _reads(host: HostPlan, service: ServicePlan) -> dict[str, bytes]:
    if "files" not in service.folders:
        return {}
    name = f"files/{host.lanes[service.lane].entry.chat_template}"
    return {name: (TEMPLATES / name).read_bytes()}


def _voices(host: HostPlan, folder: Path) -> dict[str, bytes]:
    if not any("voices" in service.folders for service in host.services):
        return {}
    if host.settings.voices and not folder.is_dir():
        raise Failure(f"{host.name}: lobes_voices names {folder}, which is no folder on this machine.")
    return {f"voices/{path.name}": path.read_bytes() for path in sorted(folder.glob("*.[wW][aA][vV]"))}


def _describe(host: HostPlan, placed: _Placed) -> manifest.Service:
    service, lane = placed.service, host.lanes.get(placed.service.lane)
    return manifest.Service(
        name=service.name,
        lane=service.lane,
        digest=placed.digest,
        port=service.port,
        runs_in=placed.build.image or placed.build.virtualenv or "",
        source=placed.build.folder,
        share=lane.share if lane else 0,
        weights_gib=lane.entry.weights_gib if lane else 0,
        thinks=any(word.startswith("--reasoning-parser") for word in service.arguments),
        downloads=service.downloads,
    )


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
