"""The processes of a host, as one list that either runtime prints."""

from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from contract.release import GATEWAY, Download
from lobesctl.planner.engines import adapter_of
from lobesctl.planner.engines.plain import Place
from lobesctl.planner.host import Host
from lobesctl.planner.lanes import LanePlan, Rank
from lobesctl.planner.network import LOOPBACK

CONTAINER_PORT = 8000
CONTAINER_ROOT = "/lobes"  # where a container sees the folders of lobes_dir that it mounts
CONTAINER_CACHE = "/huggingface"  # where it sees lobes_hf_cache
TETHER = "files/tether.py"  # a copy of agent/tether.py


class ServicePlan(Struct, frozen=True, kw_only=True):
    name: str
    lane: str
    program: tuple[str, ...]
    arguments: tuple[str, ...]
    port: int
    tether: tuple[str, ...] = ()  # what runs the program, in a lane that several hosts carry
    environment: str | None  # what lobes makes for it to run in. None for a ready image or an installed program.
    image: str | None = None  # that ready image
    sidecar: str | None = None
    env: dict[str, str] = {}
    cache_variable: str | None = None
    no_healthcheck: bool = False  # a ready image may have one, which knows another port
    gpu: Literal["none", "reservation", "runtime"] = "none"
    shared_memory: bool = False
    folders: tuple[str, ...] = ()  # of lobes_dir, which the process reads
    paths: tuple[str, ...] = ()  # the owner's own files, which it reads
    downloads: tuple[Download, ...] = ()
    thinks: bool = False
    forces_tools: bool = True


def plan_services(host: Host) -> tuple[ServicePlan, ...]:
    """The gateway, then each deployed lane in the order that they start."""
    root = CONTAINER_ROOT if host.settings.runtime == "docker" else "."
    gateway = ServicePlan(
        name=GATEWAY,
        lane=GATEWAY,
        program=("python3", "-m", "gateway"),
        arguments=(f"{root}/config", f"--handover={root}/run/handover.sock"),
        environment=GATEWAY,
        port=host.settings.port,
    )
    deployed = (lane for lane in host.lanes.values() if not lane.adopted)
    return (gateway, *(lane_service(host, lane, urlsplit(lane.url).port or 0) for lane in deployed))


def lane_service(host: Host, lane: LanePlan, port: int) -> ServicePlan:
    engine, docker = host.registry.engines[lane.engine], host.settings.runtime == "docker"
    adapter = adapter_of(engine)
    executable, *subcommand = engine.program
    if docker:
        listens = (LOOPBACK, port) if lane.rank else ("0.0.0.0", CONTAINER_PORT)  # the fabric is the host's network
        place = Place(root=CONTAINER_ROOT, address=listens[0], port=listens[1])
        ready = engine.images.get(host.card.family if lane.gpu else "cpu") or engine.images.get("gpu")
        image = lane.image or (ready.name if ready else None)
        executable = ready.entrypoint if ready else executable
    else:
        place = Place(root=".", address=LOOPBACK, port=port)
        image, executable = None, lane.program or executable
    set_up = docker and host.registry.needs_of(image or base_image(host, engine.environment)).set_up
    arguments = adapter.arguments(lane, place) + (adapter.rank_arguments(lane.rank) if lane.rank else ())
    in_the_cache = f"{CONTAINER_CACHE}/"
    return ServicePlan(
        name=_service_name(lane),
        lane=lane.name,
        program=(*([set_up] if set_up else []), executable, *subcommand),
        arguments=arguments,
        port=port,
        tether=_tether(lane.rank, place) if lane.rank else (),
        environment=None if image or lane.program else engine.environment,
        image=image,
        sidecar=engine.sidecar,
        env=engine.env | _gpu_env(host, lane) | (adapter.rank_env(lane.rank) if lane.rank else {}) | lane.given.env,
        cache_variable=engine.cache_variable,
        no_healthcheck=bool(engine.images),
        gpu=host.card.gpu if lane.gpu else "none",
        shared_memory=engine.shared_memory,
        folders=tuple(dict.fromkeys([*adapter.folders(lane), *(["files"] if lane.rank else [])])),
        paths=tuple(
            dict.fromkeys(path for path in adapter.paths(lane) if not (docker and path.startswith(in_the_cache)))
        ),
        downloads=adapter.downloads(lane),
        thinks=adapter.thinks(lane, arguments),
        forces_tools=engine.forces_tools,
    )


def base_image(host: Host, environment: str | None) -> str | None:
    """The image that an environment is, or is built from."""
    settings, registry = host.settings, host.registry
    bases = {"python_image": settings.python_image, "vllm_image": settings.vllm_image or registry.vllm_image}
    return bases[registry.environments[environment].base] if environment else None


def _gpu_env(host: Host, lane: LanePlan) -> dict[str, str]:
    if host.settings.gpus == 1 or not lane.gpu:
        return {}
    # CUDA's own order puts the fastest GPU first, and so may differ from nvidia-smi's.
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, lane.gpus))}


def _tether(rank: Rank, place: Place) -> tuple[str, ...]:
    meeting = f"--head={rank.head_address}", f"--tether-port={rank.tether_port}", f"--digest={rank.digest}"
    of_head = [f"--worker={host}" for host in rank.hosts[1:]]
    own = [f"--rank={rank.index}", f"--port={place.port}"] if rank.index else of_head
    return "python3", f"{place.root}/{TETHER}", *meeting, *own, "--"


def _service_name(lane: LanePlan) -> str:
    """A role's service has one name on every engine, since renaming it would restart it."""
    if lane.named:
        return f"lane-{lane.name}"
    return lane.name if lane.task in ("stt", "tts") else f"vllm-{lane.backend}"
