"""What the rollout needs of Docker or supervisord."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from contract.release import Manifest, Service

STOP_SECONDS = 30


@dataclass(frozen=True)
class Process:
    name: str
    lane: str
    digest: str
    running: bool  # false too while it waits to be restarted after a crash


class Runtime(Protocol):
    def processes(self) -> list[Process]: ...

    def start(self, service: Service) -> None:
        """Start it as the live service file describes it, without waiting for it."""

    def dismiss(self, process: Process) -> None:
        """Ask it to finish its requests and exit, without waiting for it."""

    def stop(self, process: Process) -> None: ...

    def remove(self, process: Process) -> None: ...

    def log(self, service: Service) -> str: ...

    def command(self, verb: str, service: Service) -> str:
        """What an operator would type to `start` or `stop` it."""

    def identify(self, runs_in: str) -> str | None:
        """The id of an image or virtualenv, if the host has it."""

    def pin(self, runs_in: str, identity: str) -> None:
        """Make a name mean what it meant when a release was verified."""

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        """Build or pull it. Returns what came to the host for it."""

    def download(self, service: Service, arguments: Sequence[str], cache: Path) -> None: ...

    def discard(self, made: Collection[str]) -> None: ...

    def shut_down(self, purge: bool) -> None:
        """Called once nothing runs."""
