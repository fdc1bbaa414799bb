"""Runs a command on a host, over the SSH connection that Ansible would make."""

import atexit
import io
import os
import shlex
import signal
import subprocess
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from lobesctl.agent_zip import agent_files
from lobesctl.errors import Failure

T = TypeVar("T")

PATIENCE = 90  # a wedged driver makes nvidia-smi, and then Docker, wait half a minute each
SSH_FAILED = 255
# ssh keeps the first value that it gets, so these follow the inventory's own.
SSH_DEFAULTS = ("-oBatchMode=yes", "-oConnectTimeout=5", "-oServerAliveInterval=5", "-oServerAliveCountMax=3")
RUN_ZIP = (
    "import runpy, sys, tempfile; file = tempfile.NamedTemporaryFile(); "
    "file.write(sys.stdin.buffer.read()); file.flush(); runpy.run_path(file.name, run_name='__main__')"
)

_children: set[subprocess.Popen[bytes]] = set()


@dataclass(frozen=True)
class Remote:
    address: str | None = None  # None for this machine
    options: tuple[str, ...] = ()
    python: str = "python3"

    @classmethod
    def of(cls, name: str, variables: Mapping[str, Any], local: bool) -> "Remote":
        interpreter = str(variables.get("ansible_python_interpreter", "auto"))
        python = "python3" if interpreter.startswith("auto") else interpreter
        if local:
            return cls(python=python)

        from ansible.constants import config
        from ansible.plugins.loader import connection_loader

        connection_loader.get("ssh", class_only=True)  # defines the settings, which ansible.cfg may hold too
        known = {"inventory_hostname": name, **variables}

        def setting(option: str) -> Any:
            return config.get_config_value(option, plugin_type="connection", plugin_name="ssh", variables=known)

        flags = {"-p": setting("port"), "-l": setting("remote_user"), "-i": setting("private_key_file")}
        options = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        options += [] if setting("host_key_checking") else ["-oStrictHostKeyChecking=no"]
        # Ansible's own ssh_args leave a master process behind, unless this comes first.
        options += ["-oControlMaster=no", "-oControlPersist=no"]
        for extra in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
            options += shlex.split(setting(extra) or "")
        return cls(setting("host"), tuple(options), python)

    @contextmanager
    def spawn(self, command: Sequence[str], *ssh_options: str) -> Iterator[subprocess.Popen[bytes]]:
        """The command, with pipes to it. It is ended with the block, or with this process."""
        if self.address:
            command = ["ssh", "-T", *ssh_options, *self.options, *SSH_DEFAULTS, "--", self.address, shlex.join(command)]
        try:
            pipe = subprocess.PIPE
            child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except FileNotFoundError:
            raise Failure(f"{command[0]} is not installed on this machine. Install it.") from None
        _children.add(child)
        try:
            yield child
        finally:
            _end(child)

    def run(self, command: Sequence[str], given: bytes = b"") -> bytes:
        with self.spawn(command) as child:
            try:
                output, errors = child.communicate(given, PATIENCE)
            except subprocess.TimeoutExpired:
                raise Failure(f"it did not answer within {PATIENCE} s. Log in, and see what keeps it busy.") from None
            if child.returncode:
                raise self.failure(child.returncode, errors)
            return output

    def run_python(self, arguments: Sequence[str], given: bytes, kind: type[T]) -> T:
        # A login script may print too, so the answer is the last line.
        answer = self.run([*shlex.split(self.python), *arguments], given).strip().rpartition(b"\n")[2]
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError:
            raise Failure(f"{self.python} gave no answer there. Check ansible_python_interpreter.") from None

    def ask(self, question: str, argument: object, kind: type[T]) -> T:
        """Call a function of on_host.py there. The agent travels with it, so a host needs no deploy first."""
        return self.run_python(["-c", RUN_ZIP, question, msgspec.json.encode(argument).decode()], _program(), kind)

    def hostname(self) -> str:
        """The name or address behind what may be an alias of ~/.ssh/config."""
        settings = Remote().run(["ssh", "-G", *self.options, "--", str(self.address)]).decode()
        return next(line.split()[1] for line in settings.splitlines() if line.startswith("hostname "))

    def failure(self, status: int, errors: bytes) -> Failure:
        said = errors.decode(errors="replace").strip().rpartition("\n")[2].strip().rstrip(".")
        if self.address and status == SSH_FAILED:
            return Unreachable(
                f"SSH fails ({said}). Is the host on, and does `ssh {self.address}` log in without a question? "
                "`ssh-copy-id` installs a key."
            )
        return Failure(f"a command failed there ({said or f'status {status}'}). It needs Python 3.10 or newer.")


class Unreachable(Failure):
    """SSH itself failed."""


@cache
def _program() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in agent_files().items():
            archive.writestr(name, content)
        archive.writestr("__main__.py", Path(__file__).with_name("on_host.py").read_bytes())
    return packed.getvalue()


def _end(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    _children.discard(child)


@atexit.register
def _end_all() -> None:
    """Ctrl-C ends the main thread alone, while others still hold children."""
    for child in list(_children):
        _end(child)
