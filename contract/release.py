"""`release.json`, which tells a host's agent about a release, and `record.json`, the agent's list of them."""

import hashlib
import re
from dataclasses import dataclass, field

from contract.stored import Json

GATEWAY = "gateway"
SERVICE_FILES = {"docker": "docker-compose.yml", "native": "supervisord.conf"}


@dataclass(frozen=True, kw_only=True, slots=True)
class Download:
    """Files of one repository on the hub."""

    repo: str
    revision: str | None = None  # a commit; without one, the newest
    files: tuple[str, ...] = ()  # patterns; none means all
    quant: str | None = None  # only the GGUF of this quantization, and its projector; "" takes the usual one


@dataclass(frozen=True, kw_only=True, slots=True)
class Figure:
    """An amount of memory that an engine reports in its log as it starts."""

    name: str
    patterns: tuple[str, ...]  # each has two groups: the number, and GiB or MiB
    estimate_gib: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Service:
    """The gateway or a deployed lane, as the service file describes it."""

    name: str
    lane: str
    digest: str  # a running service with another digest has to be replaced
    recipe: str = ""  # see `recipe`
    port: int  # the one that the service file prints. A lane's instance may be given another.
    runs_in: str  # an image or a virtualenv, or "" for a program that the host's owner installed
    program: str | None = None  # that program: a path, or a name on PATH
    source: str | None  # the folder that `runs_in` is built from
    paths: tuple[str, ...] = ()  # the owner's own models and adapters, which must be on the host
    downloads: tuple[Download, ...] = ()
    weights_gib: float
    share: float  # of the memory of each of `gpus`
    gpus: tuple[int, ...] = (0,)  # a host without a GPU has the one memory, 0
    on_demand: bool = False
    hosts: tuple[str, ...] = ()  # that carry the lane, if there are several. The head is first.
    rank: int = 0  # this host's place among them
    tie: str = ""  # a digest of the settings that they must all have
    gpu: bool = False
    thinks: bool  # it may spend a short answer on reasoning
    forces_tools: bool = True  # if it takes tools at all, it obeys `tool_choice`
    figures: tuple[Figure, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Manifest:
    version: int = 2
    id: str
    runtime: str
    project: str
    port: int
    spare_ports: tuple[int, ...] = ()  # for an instance whose own port another one holds
    ceiling: float | None
    start_timeout: float
    boot: bool
    drop_caches: bool
    hf_cache: str
    wheelhouse: str | None
    pip_args: tuple[str, ...]
    supervisor: str | None  # its virtualenv
    builds: dict[str, str]  # each image or virtualenv that the host makes, and the folder that it is made from
    services: tuple[Service, ...]  # the gateway, then the lanes in the order that they start
    catalog_sha256: str
    service_file_sha256: str = ""
    forwards_to: tuple[str, ...]

    @property
    def gateway(self) -> Service:
        return self.services[0]

    @property
    def lanes(self) -> dict[str, Service]:
        return {service.lane: service for service in self.services[1:]}

    @property
    def tied_hosts(self) -> set[str]:
        return {host for service in self.services for host in service.hosts}

    @staticmethod
    def migrate(stored: Json) -> Json:
        """Version 1 kept each download as the arguments of `hf download`, and named no spare ports."""
        if "spare_ports" in stored:  # a rollback sends the host a manifest that was opened once already
            return stored

        def service(old: Json) -> Json:
            downloads = [
                {"repo": repo, "files": [word.removeprefix("--include=") for word in words]}
                for repo, *words in old["downloads"]
            ]
            return old | {"downloads": downloads, "gpu": old["share"] > 0}

        last = max(old["port"] for old in stored["services"])
        spare = list(range(last + 10, min(last + 40, 2**16)))
        return stored | {"services": [service(old) for old in stored["services"]], "spare_ports": spare}


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    version: int = 2
    verified: tuple[str, ...] = ()  # the last two releases that were rolled out whole, newest first
    images: dict[str, dict[str, str]] = field(default_factory=dict)  # for each of them, the id behind each name
    made: tuple[str, ...] = ()  # the images and virtualenvs that lobes brought to this host
    fetched: tuple[str, ...] = ()  # the files of weights that lobes brought

    @staticmethod
    def migrate(stored: Json) -> Json:
        """Version 1 did not list its weights, so they count as the owner's."""
        return stored


def recipe(service: Service, service_file: str, dockerfile: str) -> str:
    """A digest of what the inventory asks of a service, without the source of lobes or the policy on restarts.

    A digest of version 1 covered both, so only recipes show that an upgrade may leave a lane running.
    """
    printed = next(block for block in service_file.split("\n\n") if service.digest in block)
    for name in (service.digest, *((service.source, service.runs_in) if service.source else ())):
        printed = printed.replace(name, "")
    policy = re.compile(r" {4}restart:|autorestart=|startsecs=|startretries=")
    lines = [line for line in printed.splitlines() if line and not policy.match(line)]
    environment = dockerfile or (service.runs_in if service.source else "")
    return hashlib.sha256("\n".join([*lines, environment]).encode()).hexdigest()[:12]
