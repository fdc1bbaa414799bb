"""The `docker` runtime: Compose starts a service, and the labels of its container say what really runs."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from agent.errors import StepFailed
from agent.files import HOST_ENV, read
from agent.runtimes.base import STOP_SECONDS, Process
from agent.shell import run, run_logged
from contract.release import Manifest, Service
from contract.stored import Json

STAGE_HOURS = 30 * 24  # while a build's first stage is kept, an upgrade of lobes installs no package again
LOGIN_FILES = ("token", "stored_tokens")
SERVICE = "com.docker.compose.service"


class Docker:
    def __init__(self, root: Path, project: str, hf_cache: str) -> None:
        self.root, self.project, self.hf_cache = root, project, Path(hf_cache).expanduser()

    def processes(self) -> list[Process]:
        return [_process(container) for container in self._inspect("lobes.digest")]

    def start(self, service_file: str, service: Service, name: str, port: int) -> None:
        moved = service_file.replace(f"\n  {service.name}:\n", f"\n  {name}:\n")
        moved = moved.replace(f'\n    ports: ["127.0.0.1:{service.port}:', f'\n    ports: ["127.0.0.1:{port}:')
        if service.hosts:  # on the host's network, so it is told its port
            moved = moved.replace(f'"--port={service.port}"', f'"--port={port}"')
        moved = without_login(moved, [name for name in LOGIN_FILES if (self.hf_cache / name).is_file()])
        compose = ["docker", "compose", "--env-file", HOST_ENV, "--project-directory", str(self.root), "--file", "-"]
        run([*compose, "up", "--detach", "--no-deps", name], cwd=self.root, given=moved)

    def resume(self, process: Process) -> None:
        run(["docker", "start", *self._containers(process.name)])

    def dismiss(self, process: Process) -> None:
        with suppress(StepFailed):  # it has exited already
            run(["docker", "kill", "--signal=TERM", *self._containers(process.name)])

    def interrupt(self, process: Process) -> None:
        with suppress(StepFailed):
            run(["docker", "kill", "--signal=INT", *self._containers(process.name)])

    def stop(self, process: Process, seconds: int = STOP_SECONDS) -> None:
        if containers := self._containers(process.name):
            run(["docker", "stop", "-t", str(seconds), *containers])

    def remove(self, process: Process) -> None:
        self.stop(process)
        if containers := self._containers(process.name):
            run(["docker", "rm", *containers])

    def log_command(self, name: str, lines: int | None, follow: bool) -> list[str] | None:
        for container in self._inspect(f"{SERVICE}={name}"):
            # A container that was started again still has its earlier lines, which end when it last finished.
            ended = container["State"]["FinishedAt"]
            wanted = [f"--tail={lines}"] if lines is not None else [f"--since={ended}"] if ended > "1970" else []
            return ["docker", "logs", *wanted, *(["--follow"] if follow else []), container["Id"]]
        return None

    def command(self, verb: str, name: str) -> str:
        return shlex.join(["docker", verb, f"{self.project}-{name}-1"])

    def daemon(self) -> int | None:
        return None

    def identify(self, runs_in: str) -> str | None:
        with suppress(StepFailed):
            return run(["docker", "image", "inspect", "--format={{.Id}}", runs_in]).strip()
        return None

    def pin(self, runs_in: str, identity: str) -> None:
        if self.identify(runs_in) != identity and self.identify(identity):
            run(["docker", "tag", identity, runs_in])

    def needs(self, release: Manifest) -> set[str]:
        bases = {base for folder in release.builds.values() for base in self._bases(folder)}
        return {service.runs_in for service in release.services} | bases

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        if runs_in not in release.builds:
            run_logged(["docker", "pull", runs_in], self.root)
            return [runs_in]
        context = self.root / release.builds[runs_in]
        pulled = [base for base in self._bases(release.builds[runs_in]) if not self.identify(base)]
        wheels = context / "wheelhouse"
        wheels.mkdir(exist_ok=True)
        try:
            if release.wheelhouse:
                shutil.copytree(Path(release.wheelhouse).expanduser(), wheels, dirs_exist_ok=True)
            run_logged(["docker", "build", "--force-rm", "--tag", runs_in, str(context)], self.root)
        finally:
            shutil.rmtree(wheels)
        return [runs_in, *pulled]

    def claim(self, release: Manifest, cache: Path, folder: Path) -> None:
        """Containers run as root, so a cache that they have filled is closed to this user."""
        script = f'mkdir -p "$1" && chown -hR {os.getuid()}:{os.getgid()} "$1"'
        options = ["--rm", "--user=0", "--network=none", "--entrypoint=sh", f"--volume={cache}:/cache"]
        inside = f"/cache/{folder.relative_to(cache)}"
        run(["docker", "run", *options, release.gateway.runs_in, "-c", script, "sh", inside])

    def discard(self, made: Collection[str]) -> None:
        if made:
            _prune_stages(f"--filter=until={STAGE_HOURS}h")
        for image in sorted(made, key=lambda name: not name.startswith("lobes-")):  # ours before their bases
            with suppress(StepFailed):  # something else on this host uses it
                run(["docker", "rmi", image])

    def shut_down(self, purge: bool) -> None:
        if not purge:
            return
        _prune_stages()
        for kind in ("network", "volume"):
            if names := run(["docker", kind, "ls", "--quiet", self._ours]).split():
                run(["docker", kind, "rm", *names])

    @property
    def _ours(self) -> str:
        return f"--filter=label=com.docker.compose.project={self.project}"

    def _bases(self, folder: str) -> set[str]:
        return set(re.findall(r"^FROM (\S+)", (read(self.root / folder / "Dockerfile") or b"").decode(), re.MULTILINE))

    def _containers(self, name: str) -> list[str]:
        return self._labelled(f"{SERVICE}={name}")

    def _labelled(self, label: str) -> list[str]:
        return run(["docker", "ps", "--all", "--quiet", self._ours, f"--filter=label={label}"]).split()

    def _inspect(self, label: str) -> list[Json]:
        containers = self._labelled(label)
        # One that is removed meanwhile fails the command, which still prints the others.
        return list(json.loads(run(["docker", "inspect", *containers], check=False) or "[]")) if containers else []


def without_login(service_file: str, files: list[str]) -> str:
    """`hf auth login` keeps its token in the cache that lanes mount. Without it, a gated model loads only offline."""

    def hide(service: str) -> str:
        if not (files and (cache := re.search(r"target: (/huggingface)\}\n", service))):
            return service
        service = service.replace(cache[0], cache[0] + "".join(f"      - /dev/null:{cache[1]}/{n}:ro\n" for n in files))
        offline = "" if "HF_HUB_OFFLINE" in service else '      HF_HUB_OFFLINE: "1"\n'
        return service.replace("    environment:\n", f"    environment:\n{offline}")

    return "\n\n".join(hide(f"{service}\n")[:-1] for service in service_file.split("\n\n"))


def _process(container: Json) -> Process:
    labels, state = container["Config"]["Labels"], container["State"]
    return Process(
        name=labels[SERVICE],
        lane=labels["lobes.lane"],
        digest=labels["lobes.digest"],
        running=state["Status"] in ("running", "paused"),
        state=f"exited {state['ExitCode']}" if state["Status"] == "exited" else state["Status"],
        started=state["StartedAt"],
        killed_for_memory=state["OOMKilled"],
    )


def _prune_stages(*filters: str) -> None:
    with suppress(StepFailed):  # Docker allows one prune at a time
        run(["docker", "image", "prune", "--force", "--filter=label=lobes.stage", *filters])
