"""`release.json`: what the controller tells a host about a release."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

GATEWAY = "gateway"
SERVICE_FILES = {"docker": "docker-compose.yml", "native": "supervisord.conf"}


class StepFailed(Exception):
    """Says what went wrong on this host, and what to do."""


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    lane: str
    digest: str  # a running service with another digest has to be replaced
    port: int
    runs_in: str  # an image, or a virtualenv
    source: str | None
    share: float
    weights_gib: float
    thinks: bool
    downloads: list[list[str]]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    version: int = 1
    id: str
    runtime: str
    project: str
    port: int
    ceiling: float | None
    start_timeout: float
    boot: bool
    drop_caches: bool
    hf_cache: str
    wheelhouse: str | None
    pip_args: list[str]
    supervisor: str | None  # its virtualenv
    builds: dict[str, str]  # each image or virtualenv that the host makes, and the folder that it is made from
    services: list[Service]  # the gateway, then the lanes in the order that they start
    catalog_sha256: str
    forwards_to: list[str]

    @classmethod
    def load(cls, stored: dict[str, Any]) -> Manifest:
        if stored["version"] != cls.version:
            raise StepFailed("a newer lobes deployed this host. Upgrade lobes on this controller.")
        return cls(**{**stored, "services": [Service(**service) for service in stored["services"]]})

    @property
    def gateway(self) -> Service:
        return self.services[0]

    @property
    def lanes(self) -> dict[str, Service]:
        return {service.lane: service for service in self.services[1:]}
