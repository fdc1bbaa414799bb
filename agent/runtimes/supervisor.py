"""Talking to the supervisord of a lobes_dir, and finding what a dead one has left running."""

from __future__ import annotations

import os
import re
import socket
import xmlrpc.client
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

SOCKET = "run/supervisor.sock"
ANSWER_SECONDS = 60


def call(root: Path, method: str, *arguments: object) -> Any:
    with xmlrpc.client.ServerProxy("http://supervisor", transport=_UnixTransport(root)) as proxy:
        return getattr(proxy.supervisor, method)(*arguments)


def process_groups(root: Path) -> dict[int, tuple[str, str]]:
    """The group's and the process's name behind each process group that any supervisord has started in `root`."""
    found, folder = {}, root.resolve()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (entry / "cwd").readlink() != folder:
                continue
            environment = (entry / "environ").read_bytes().decode(errors="replace")
            names = dict(re.findall(r"SUPERVISOR_(GROUP|PROCESS)_NAME=([^\0]*)", environment))
            if re.search(r"\.[0-9a-f]{12}$", names.get("PROCESS", "")):
                found[os.getpgid(int(entry.name))] = names["GROUP"], names["PROCESS"]
    return found


class _UnixTransport(xmlrpc.client.Transport):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root

    def make_connection(self, host: Any) -> HTTPConnection:
        folder = os.open(self.root, os.O_PATH)
        connection = HTTPConnection("supervisor")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(ANSWER_SECONDS)
        self._connection = host, connection
        try:
            connection.sock.connect(f"/proc/self/fd/{folder}/{SOCKET}")  # the full path may be too long for a socket
        finally:
            os.close(folder)
        return connection
