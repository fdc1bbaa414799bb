"""The `docker` runtime: Compose starts a service, and the labels of its container say what really runs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from agent.errors import StepFailed
from agent.files import ENV, HOST_ENV, STAGED
from agent.runtime import STOP_SECONDS, Process
from agent.shell import LOG_LINES, run, run_logged
from contract.release import Manifest, Service

COMPOSE = ("docker", "compose", "--env-file", HOST_ENV, "--file", "docker-compose.yml")
STAGE_HOURS = 30 * 24  # while a build's first stage is kept, an upgrade of lobes installs no package again
_LISTING = "\t".join(
    f'{{{{.Label "{label}"}}}}' for label in ("com.docker.compose.service", "lobes.lane", "lobes.digest")
)


class Docker:
    def __init__(self, root: Path, project: str) -> None:
        self.root, self.project = root, project

    def processes(self) -> list[Process]:
        listed = run(
            ["docker", "ps", "--all", self._ours, "--filter=label=lobes.digest", f"--format={_LISTING}\t{{{{.State}}}}"]
        )
        rows = (line.split("\t") for line in listed.splitlines())
        return [Process(name, lane, digest, state == "running") for name, lane, digest, state in rows]

    def start(self, service: Service) -> None:
        run(self._compose("start", service), cwd=self.root)

    def dismiss(self, process: Process) -> None:
        with suppress(StepFailed):  # it has exited already
            run(["docker", "kill", "--signal=TERM", *self._containers(process.name)])

    def stop(self, process: Process) -> None:
        run(["docker", "stop", "-t", str(STOP_SECONDS), *self._containers(process.name)])

    def remove(self, process: Process) -> None:
        self.stop(process)
        run(["docker", "rm", *self._containers(process.name)])

    def log(self, service: Service) -> str:
        command = ["docker", "logs", f"--tail={LOG_LINES}", *self._containers(service.name)[:1]]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace").stdout

    def command(self, verb: str, service: Service) -> str:
        return shlex.join(self._compose(verb, service))

    def identify(self, runs_in: str) -> str | None:
        with suppress(StepFailed):
            return run(["docker", "image", "inspect", "--format={{.Id}}", runs_in]).strip()
        return None

    def pin(self, runs_in: str, identity: str) -> None:
        if self.identify(runs_in) != identity and self.identify(identity):
            run(["docker", "tag", identity, runs_in])

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        if runs_in not in release.builds:
            run_logged(["docker", "pull", runs_in], self.root)
            return [runs_in]
        context = self.root / release.builds[runs_in]
        bases = re.findall(r"^FROM (\S+)", (context / "Dockerfile").read_text(), re.MULTILINE)
        pulled = [base for base in set(bases) if not self.identify(base)]
        wheels = context / "wheelhouse"
        wheels.mkdir(exist_ok=True)
        try:
            if release.wheelhouse:
                shutil.copytree(Path(release.wheelhouse).expanduser(), wheels, dirs_exist_ok=True)
            run_logged(["docker", "build", "--force-rm", "--tag", runs_in, str(context)], self.root)
        finally:
            shutil.rmtree(wheels)
        return [runs_in, *pulled]

    def download(self, service: Service, arguments: Sequence[str], cache: Path) -> None:
        # As root, like the lanes, so that files which other containers left in the cache are no obstacle.
        give_back = f"trap 'chown -hR {os.getuid()}:{os.getgid()} /huggingface' EXIT"
        script = f'{give_back}; set -a; . /secrets; hf download "$@"'
        mounts = [f"--volume={cache}:/huggingface", f"--volume={self.root / STAGED / ENV}:/secrets:ro"]
        options = ["--rm", "--init", "--user=0", "--env=HF_HOME=/huggingface", "--entrypoint=sh"]
        run_logged(["docker", "run", *options, *mounts, service.runs_in, "-c", script, "sh", *arguments], self.root)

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

    def _containers(self, service: str) -> list[str]:
        named = f"--filter=label=com.docker.compose.service={service}"
        return run(["docker", "ps", "--all", "--quiet", self._ours, named]).split()

    def _compose(self, verb: str, service: Service) -> list[str]:
        action = ("up", "--detach", "--no-deps") if verb == "start" else ("rm", "--stop", "--force")
        return [*COMPOSE, *action, service.name]


def _prune_stages(*filters: str) -> None:
    with suppress(StepFailed):  # Docker allows one prune at a time
        run(["docker", "image", "prune", "--force", "--filter=label=lobes.stage", *filters])
