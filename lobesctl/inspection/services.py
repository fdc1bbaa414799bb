"""The services of a host and their logs, whichever runtime runs them."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from agent.runtime import Process
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.gateways import cause
from lobesctl.inspection.remote import Remote
from lobesctl.planner import HostPlan
from lobesctl.rendering.release import project_name

if TYPE_CHECKING:
    from docker import DockerClient
    from docker.models.containers import Container

DOCKER_SOCKET = "/var/run/docker.sock"
DOCKER_TIMEOUT = 20
# With -F, the tail ends when our end of its input closes: over SSH nothing else would tell it.
TAIL = """
case $1 in '~/'*) cd; log=${1#??} ;; *) log=$1 ;; esac
if [ "$3" ]; then tail -n "$2" -F -- "$log" 2>/dev/null & cat >/dev/null; kill $!
elif [ -e "$log" ]; then tail -n "$2" -- "$log"
fi
"""


class ServiceState(Struct, frozen=True, kw_only=True):
    lane: str
    digest: str
    running: bool
    state: str
    restarts: int | None = None  # only Docker counts them
    killed_for_memory: bool = False


class Services(Protocol):
    def states(self) -> list[ServiceState]:
        """Running ones last: a gateway that is handing over, and its successor, are both listed."""

    def log(self, lane: str, lines: int, follow: bool = False) -> Iterator[str]: ...


def remote_of(fleet: Fleet, host: HostPlan) -> Remote:
    return Remote.of(host.name, fleet.inventory.hosts[host.name], host.local)


def services_of(fleet: Fleet, host: HostPlan) -> Services:
    kind = _Containers if host.settings.runtime == "docker" else _Supervised
    return kind(remote_of(fleet, host), host)


@dataclass(frozen=True)
class _Supervised:
    remote: Remote
    host: HostPlan

    def states(self) -> list[ServiceState]:
        processes = self.remote.ask("supervised", self.host.settings.dir, list[Process])
        return [
            ServiceState(lane=p.lane, digest=p.digest, running=p.running, state="running" if p.running else "exited")
            for p in sorted(processes, key=lambda process: process.running)
        ]

    def log(self, lane: str, lines: int, follow: bool = False) -> Iterator[str]:
        name = next(service.name for service in self.host.services if service.lane == lane)
        path = f"{self.host.settings.dir}/logs/{name}.log"
        with self.remote.spawn(["sh", "-c", TAIL, "sh", path, str(lines), "follow" if follow else ""]) as child:
            assert child.stdout and child.stderr
            yield from _lines(child.stdout)
            errors = child.stderr.read()
            if child.wait():
                raise self.remote.failure(child.returncode, errors)


@dataclass(frozen=True)
class _Containers:
    remote: Remote
    host: HostPlan

    def states(self) -> list[ServiceState]:
        with self._engine() as engine:
            return [_state(container) for container in self._find(engine, "lobes.lane")]

    def log(self, lane: str, lines: int, follow: bool = False) -> Iterator[str]:
        with self._engine() as engine:
            shown: dict[str | None, float] = {}  # when each container that was shown had last started
            wanted: dict[str, Any] = {"tail": lines}
            while True:  # a stream ends with its container, and following outlives a crash or a deploy
                for container in self._find(engine, f"lobes.lane={lane}")[-1:]:
                    began = datetime.fromisoformat(container.attrs["State"]["StartedAt"]).timestamp()
                    if shown.get(container.id) != began:
                        # Docker notes the start a moment after the first lines.
                        again: dict[str, Any] = {"since": began - 1} if container.id in shown else {}
                        yield from _lines(container.logs(stream=True, follow=follow, **wanted, **again))
                        shown[container.id] = began
                wanted = {}
                if not follow:
                    return
                time.sleep(1)

    def _find(self, engine: "DockerClient", label: str) -> list["Container"]:
        labels = [f"lobes.project={project_name(self.host)}", label]
        found = engine.containers.list(all=True, filters={"label": labels}, ignore_removed=True)
        return sorted(found, key=lambda container: (container.status == "running", container.attrs["Created"]))

    @contextmanager
    def _engine(self) -> Iterator["DockerClient"]:
        import docker  # a tenth of a second, which the native runtime need not pay

        try:
            if self.remote.address is None:
                yield docker.from_env(timeout=DOCKER_TIMEOUT)
                return
            # The SDK's own ssh:// takes no key file and no options, so its socket is forwarded instead.
            with TemporaryDirectory() as folder, self._forward(f"{folder}/docker"):
                yield docker.DockerClient(f"unix://{folder}/docker", timeout=DOCKER_TIMEOUT)
        except (docker.errors.DockerException, OSError) as error:
            raise Failure(
                f"Docker does not answer this user ({cause(error)}). `lobesctl deploy --apply` sets it up."
            ) from None

    @contextmanager
    def _forward(self, path: str) -> Iterator[None]:
        options = ("-oControlPath=none", "-oExitOnForwardFailure=yes", f"-L{path}:{DOCKER_SOCKET}")
        with self.remote.spawn(["sh", "-c", "echo && cat"], *options) as ssh:
            assert ssh.stdout and ssh.stderr
            if not ssh.stdout.readline():
                errors = ssh.stderr.read()
                raise self.remote.failure(ssh.wait(), errors)
            yield


def _state(container: "Container") -> ServiceState:
    state = container.attrs["State"]
    return ServiceState(
        lane=container.labels["lobes.lane"],
        digest=container.labels.get("lobes.digest", ""),
        running=container.status == "running",
        state=f"exited {state['ExitCode']}" if container.status == "exited" else container.status,
        restarts=container.attrs["RestartCount"],
        killed_for_memory=state["OOMKilled"],
    )


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Whole lines, without the colours and redrawn progress bars that engines write."""

    def plain(line: bytes) -> str:
        shown = line.decode(errors="replace").rstrip("\r").rpartition("\r")[2]
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", shown)

    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from map(plain, whole)
    if rest:
        yield plain(rest)
