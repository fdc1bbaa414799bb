"""What the agent needs of Docker or supervisord."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from contract.release import Manifest, Service

STOP_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Process:
    name: str
    lane: str
    digest: str
    running: bool
    state: str  # in the runtime's own words
    started: str = ""  # differs for each start
    killed_for_memory: bool = False
    orphan: bool = False  # it runs on, but its supervisord has died, and with that its log


class Runtime(Protocol):
    def processes(self) -> list[Process]: ...

    def start(self, service_file: str, service: Service, name: str, port: int) -> None:
        """Start what that text describes, under this name and on this port, without waiting for it."""

    def resume(self, process: Process) -> None:
        """Start one that was stopped again, as it was. That is quicker than `start`."""

    def dismiss(self, process: Process) -> None:
        """Ask it to finish its requests and exit, without waiting for it."""

    def interrupt(self, process: Process) -> None:
        """Have a gateway that was dismissed end its requests now."""

    def stop(self, process: Process, seconds: int = STOP_SECONDS) -> None:
        """Ask it to exit, and kill it after that long."""

    def remove(self, process: Process) -> None: ...

    def log_command(self, name: str, lines: int | None, follow: bool) -> list[str] | None:
        """What prints its last lines, or with no `lines` all since it started. None if it has no log."""

    def command(self, verb: str, name: str) -> str:
        """What an operator would type to `start` or `stop` it."""

    def daemon(self) -> int | None:
        """The process whose death would not show in the health of any service."""

    def identify(self, runs_in: str) -> str | None:
        """The id of an image or virtualenv, if the host has it."""

    def pin(self, runs_in: str, identity: str) -> None:
        """Make a name mean what it meant when a release was verified."""

    def needs(self, release: Manifest) -> set[str]:
        """Every image or virtualenv that the release runs in or is built on."""

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        """Build or pull it. Returns what came to the host for it."""

    def claim(self, release: Manifest, cache: Path, folder: Path) -> None:
        """Let this user write to one folder of the cache, if the runtime has the power to."""

    def discard(self, made: Collection[str]) -> None: ...

    def shut_down(self, purge: bool) -> None:
        """Called once nothing runs."""
