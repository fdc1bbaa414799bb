"""The `native` runtime: virtualenvs under supervisord. A process is named `<lane>.<digest>`, to tell what runs."""

from __future__ import annotations

import os
import re
import shutil
import signal
import sys
import xmlrpc.client
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent.errors import StepFailed
from agent.files import read, write
from agent.runtimes import supervisor
from agent.runtimes.base import STOP_SECONDS, Process
from agent.shell import run, run_logged, wait_for
from contract.release import GATEWAY, SERVICE_FILES, Manifest, Service

_ALIVE = ("STARTING", "RUNNING", "STOPPING")
_HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")  # which the owner's shell may export
_COMPLETE = "complete"  # written last, so that a virtualenv whose install was cut short is made again


class Native:
    def __init__(self, root: Path, virtualenv: str) -> None:
        self.root, self.virtualenv = root, virtualenv

    def processes(self) -> list[Process]:
        table = self._table()
        supervised = [
            _process(info["group"], info["name"], info["statename"] in _ALIVE, str(info["start"]))
            for info in table
            if info["start"]  # the others are only configured
        ]
        running = {process.name for process in supervised if process.running}
        orphans = {name: label for name, label in supervisor.process_groups(self.root).values() if name not in running}
        known = {process.name for process in supervised}  # what a crashed one left behind is no orphan
        return supervised + [
            _process(name, label, True, "", True) for name, label in orphans.items() if name not in known
        ]

    def start(self, service_file: str, service: Service, name: str, port: int) -> None:
        # supervisord reads a program from its one file, at the moment that it is added.
        path = self.root / SERVICE_FILES["native"]
        before = read(path)
        write(path, _moved(service_file, service, name, port).encode())
        try:
            if not self.daemon():
                command = [f"{self.virtualenv}/bin/supervisord", f"--configuration={path.name}"]
                inherited = {name: value for name, value in os.environ.items() if name not in _HUB_TOKENS}
                run(command, cwd=self.root, env={**inherited, "LOBES_NEWLINE": "\n"})
                wait_for(self.daemon, STOP_SECONDS)
            if any(info["group"] == name for info in self._table()):
                self.remove(_process(name, f"{service.lane}.", True, ""))
            self._call("reloadConfig")
            self._call("addProcessGroup", name)
            self._call("startProcessGroup", name, False)
        finally:
            write(path, before or service_file.encode())

    def resume(self, process: Process) -> None:
        self._call("startProcessGroup", process.name, False)

    def dismiss(self, process: Process) -> None:
        if process.orphan:
            self._signal(process, signal.SIGTERM)
        else:
            self._call("stopProcessGroup", process.name, False)

    def interrupt(self, process: Process) -> None:
        self._signal(process, signal.SIGINT)

    def stop(self, process: Process, seconds: int = STOP_SECONDS) -> None:
        def stopped() -> bool:
            return not any(each.name == process.name and each.running for each in self.processes())

        self.dismiss(process)
        if not wait_for(stopped, seconds) and not process.orphan:
            self._call("signalProcessGroup", process.name, "KILL")
        self._signal(process, signal.SIGKILL)  # an engine's workers can outlive it, and keep the GPU
        wait_for(stopped, STOP_SECONDS)

    def remove(self, process: Process) -> None:
        self.stop(process)
        if not process.orphan:
            self._call("removeProcessGroup", process.name)

    def log_command(self, name: str, lines: int | None, follow: bool) -> list[str] | None:
        path = self.root / "logs" / f"{GATEWAY if name.startswith(f'{GATEWAY}-') else name}.log"
        wanted = ["-n", str(10 if lines is None else lines), *(["-F"] if follow else [])]
        return ["tail", *wanted, "--", str(path)] if path.exists() else None

    def command(self, verb: str, name: str) -> str:
        return f"{self.virtualenv}/bin/supervisorctl -c supervisord.conf {verb} '{name}:*'"

    def daemon(self) -> int | None:
        with suppress(FileNotFoundError, ConnectionError):
            return int(self._call("getPID"))
        return None

    def identify(self, runs_in: str) -> str | None:
        return runs_in if (self.root / runs_in / _COMPLETE).exists() else None

    def pin(self, runs_in: str, identity: str) -> None:
        """A virtualenv is named by its content, so its name never comes to mean another."""

    def needs(self, release: Manifest) -> set[str]:
        return {self.virtualenv, *release.builds}

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        wheels = [f"--find-links={Path(release.wheelhouse).expanduser()}"] if release.wheelhouse else []
        requirements = f"--requirement={release.builds[runs_in]}/requirements.txt"
        run_logged([sys.executable, "-m", "venv", "--clear", runs_in], self.root)
        install = [f"{runs_in}/bin/python3", "-m", "pip", "install", "--no-compile"]  # most of torch is never imported
        run_logged([*install, *wheels, *release.pip_args, requirements], self.root)
        (self.root / runs_in / _COMPLETE).touch()
        return [runs_in]

    def claim(self, release: Manifest, cache: Path, folder: Path) -> None:
        raise StepFailed(f"this user cannot write to {folder}. Give it that folder with `sudo chown -R`.")

    def discard(self, made: Collection[str]) -> None:
        for virtualenv in made:
            if not virtualenv.startswith("envs/supervisor-"):  # the daemon outlives the release that started it
                shutil.rmtree(self.root / virtualenv, ignore_errors=True)

    def shut_down(self, purge: bool) -> None:
        if daemon := self.daemon():
            self._call("shutdown")
            wait_for(lambda: not Path(f"/proc/{daemon}/cwd").exists(), STOP_SECONDS)  # it outlives its pid file

    def _signal(self, process: Process, number: int) -> None:
        for group, (name, _) in supervisor.process_groups(self.root).items():
            if name == process.name:
                with suppress(ProcessLookupError):
                    os.killpg(group, number)

    def _table(self) -> list[dict[str, Any]]:
        return self._call("getAllProcessInfo") if self.daemon() else []

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return supervisor.call(self.root, method, *arguments)
        except (xmlrpc.client.Fault, TimeoutError) as fault:
            raise StepFailed(f"supervisord failed at {method} ({fault}). See logs/supervisord.log.") from None


def _process(name: str, label: str, running: bool, started: str, orphan: bool = False) -> Process:
    lane, _, digest = label.rpartition(".")
    state = "running" if running else "exited"
    return Process(name=name, lane=lane, digest=digest, running=running, state=state, started=started, orphan=orphan)


def _moved(service_file: str, service: Service, name: str, port: int) -> str:
    def move(section: str) -> str:
        section = section.replace(f"[program:{service.name}]", f"[program:{name}]", 1)
        section = section.replace(f"\nstdout_logfile=logs/{service.name}.log", f"\nstdout_logfile=logs/{name}.log")
        return re.sub(rf"^(    --port(?:=|\n    )){service.port}$", rf"\g<1>{port}", section, flags=re.MULTILINE)

    sections = service_file.split("\n\n")
    return "\n\n".join(move(each) if each.startswith(f"[program:{service.name}]") else each for each in sections)
