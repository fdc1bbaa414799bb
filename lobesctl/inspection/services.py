"""The services of a host and their logs, as its agent reports them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct

from contract.keys import LimitedKey
from contract.release import Manifest
from lobesctl.fleet import Fleet
from lobesctl.inspection.releases import Kept
from lobesctl.inspection.remote import Remote
from lobesctl.planner import HostPlan
from lobesctl.rendering.release import render_release


class ServiceState(Struct, frozen=True, kw_only=True):
    lane: str
    digest: str
    running: bool
    state: str
    restarts: int = 0
    killed_for_memory: bool = False


class HeldKeys(Struct, frozen=True):
    own: list[str]  # fingerprints
    prints: dict[str, list[str]]  # of each client key, and of its limits
    limits: dict[str, LimitedKey]


@dataclass(frozen=True)
class Services:
    remote: Remote
    folder: str

    def states(self) -> list[ServiceState]:
        """Running ones last: a gateway that is handing over, and its successor, are both listed."""
        return self.remote.ask("services", list[ServiceState], folder=self.folder)

    def releases(self) -> list[Kept]:
        """The live one first."""
        return self.remote.ask("releases", list[Kept], folder=self.folder)

    def keys(self) -> HeldKeys:
        return self.remote.ask("keys", HeldKeys, folder=self.folder)

    def has_keeper(self) -> bool:
        return self.remote.ask("keeper", bool, folder=self.folder)

    def log(self, lane: str, lines: int, follow: bool = False) -> Iterator[str]:
        return map(_plain, self.remote.listen("log", folder=self.folder, lane=lane, lines=lines, follow=follow))


def remote_of(fleet: Fleet, host: HostPlan) -> Remote:
    return Remote.of(host.name, fleet.inventory.hosts[host.name], host.local)


def services_of(fleet: Fleet, host: HostPlan) -> Services:
    return Services(remote_of(fleet, host), host.settings.dir)


def wanted_of(fleet: Fleet, host: HostPlan) -> Manifest:
    return render_release(host, fleet.voices(host.name)).manifest


def _plain(line: bytes) -> str:
    """Without the colours and redrawn progress bars that engines write."""
    shown = line.decode(errors="replace").rstrip("\r\n").rpartition("\r")[2]
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", shown)
