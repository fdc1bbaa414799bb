"""The `native` runtime: virtualenvs under supervisord. A process is named `<lane>.<digest>`, to tell what runs."""

from __future__ import annotations

import os
import shutil
import socket
import sys
import xmlrpc.client
from collections.abc import Collection, Sequence
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from agent.files import ENV, STAGED
from agent.runtime import STOP_SECONDS, Process
from agent.shell import run, run_logged, tail, wait_for
from contract.release import GATEWAY, Manifest, Service

SOCKET = "run/supervisor.sock"
_ALIVE = ("STARTING", "RUNNING", "STOPPING")
_COMPLETE = "complete"  # written last, so that a virtualenv whose install was cut short is made again


class Native:
    def __init__(self, root: Path, supervisor: str) -> None:
        self.root, self.supervisor = root, supervisor

    def processes(self) -> list[Process]:
        found = []
        for info in self._table():
            lane, _, digest = info["name"].partition(".")
            if info["start"]:  # the others are only configured
                found.append(Process(info["group"], lane, digest, info["statename"] in _ALIVE))
        return found

    def start(self, service: Service) -> None:
        if not self._answers():
            command = [f"{self.supervisor}/bin/supervisord", "--configuration=supervisord.conf"]
            run(command, cwd=self.root, env={**os.environ, "LOBES_NEWLINE": "\n"})
            wait_for(self._answers, STOP_SECONDS)
        for info in self._table():
            if info["group"] == service.name:
                self.remove(Process(service.name, service.lane, "", running=True))
        self._call("reloadConfig")
        self._call("addProcessGroup", service.name)
        self._call("startProcessGroup", service.name, False)

    def dismiss(self, process: Process) -> None:
        self._call("stopProcessGroup", process.name, False)

    def stop(self, process: Process) -> None:
        def stopped() -> bool:
            return not any(info["group"] == process.name and info["statename"] in _ALIVE for info in self._table())

        self.dismiss(process)
        if not wait_for(stopped, STOP_SECONDS):
            self._call("signalProcessGroup", process.name, "KILL")
            wait_for(stopped, STOP_SECONDS)

    def remove(self, process: Process) -> None:
        self.stop(process)
        self._call("removeProcessGroup", process.name)

    def log(self, service: Service) -> str:
        return tail(self.root / "logs" / f"{GATEWAY if service.lane == GATEWAY else service.name}.log")

    def command(self, verb: str, service: Service) -> str:
        return f"{self.supervisor}/bin/supervisorctl -c supervisord.conf {verb} '{service.name}:*'"

    def identify(self, runs_in: str) -> str | None:
        return runs_in if (self.root / runs_in / _COMPLETE).exists() else None

    def pin(self, runs_in: str, identity: str) -> None:
        """A virtualenv is named by its content, so its name never comes to mean another."""

    def make(self, release: Manifest, runs_in: str) -> list[str]:
        wheels = [f"--find-links={Path(release.wheelhouse).expanduser()}"] if release.wheelhouse else []
        requirements = f"--requirement={release.builds[runs_in]}/requirements.txt"
        run_logged([sys.executable, "-m", "venv", "--clear", runs_in], self.root)
        install = [f"{runs_in}/bin/python3", "-m", "pip", "install", "--no-compile"]  # most of torch is never imported
        run_logged([*install, *wheels, *release.pip_args, requirements], self.root)
        (self.root / runs_in / _COMPLETE).touch()
        return [runs_in]

    def download(self, service: Service, arguments: Sequence[str], cache: Path) -> None:
        with_secrets = ["sh", "-c", f'set -a && . {STAGED}/{ENV} && exec "$@"', "sh"]
        command = [*with_secrets, f"{service.runs_in}/bin/hf", "download", *arguments]
        run_logged(command, self.root, env={**os.environ, "HF_HOME": str(cache)})

    def discard(self, made: Collection[str]) -> None:
        for virtualenv in made:
            if not virtualenv.startswith("envs/supervisor-"):  # the daemon outlives the release that started it
                shutil.rmtree(self.root / virtualenv, ignore_errors=True)

    def shut_down(self, purge: bool) -> None:
        if self._answers():
            self._call("shutdown")
            wait_for(lambda: not (self.root / "run/supervisord.pid").exists(), STOP_SECONDS)

    def _answers(self) -> bool:
        with suppress(OSError):
            return bool(self._call("getPID"))
        return False

    def _table(self) -> list[dict[str, Any]]:
        return self._call("getAllProcessInfo") if self._answers() else []

    def _call(self, method: str, *arguments: object) -> Any:
        with xmlrpc.client.ServerProxy("http://supervisor", transport=_UnixTransport(self.root)) as proxy:
            return getattr(proxy.supervisor, method)(*arguments)


class _UnixTransport(xmlrpc.client.Transport):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root

    def make_connection(self, host: Any) -> HTTPConnection:
        folder = os.open(self.root, os.O_PATH)
        connection = HTTPConnection("supervisor")
        connection.sock = socket.socket(socket.AF_UNIX)
        self._connection = host, connection
        try:
            connection.sock.connect(f"/proc/self/fd/{folder}/{SOCKET}")  # the full path may be too long for a socket
        finally:
            os.close(folder)
        return connection
