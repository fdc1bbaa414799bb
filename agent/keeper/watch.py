"""The keeper's resident loop. It judges nothing: once the host no longer looks as `mend` left it, it runs `mend`."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import termios
import time
from typing import Any

from agent.keeper.guard import PID, command, log

KEEPER_SOCKET = "run/keeper.sock"  # as in contract.state, which is too large to import here
POLL_SECONDS = 2
ANSWER_SECONDS = 5
RETRY_SECONDS = 10
UNHEARD_BEATS = 5  # before the guard counts as frozen
MEND_SECONDS = 4 * 3600  # going back to an earlier release may start every lane


def watch() -> None:
    orders: dict[str, Any] = {}
    due, wake = 0.0, None
    listener = _listen()
    while os.path.exists(PID):
        _beat()
        if time.monotonic() >= due or (orders and not _is_as_left(orders)):
            orders = _mend()
            due = time.monotonic() + orders.get("again_in", RETRY_SECONDS)
        if orders.get("on_demand") and not os.path.exists(KEEPER_SOCKET):
            return  # the guard starts another watch, which makes it anew
        if (wake is None or wake.poll() is not None) and orders.get("on_demand"):
            wake = subprocess.Popen(command("wake"), stdin=listener.fileno(), stdout=subprocess.PIPE)
        time.sleep(max(0, min(POLL_SECONDS, due - time.monotonic())))


def _listen() -> socket.socket:
    """For `wake`. It is opened here, so that a gateway's wants queue up while `mend` is still starting other lanes."""
    listener, draft = socket.socket(socket.AF_UNIX), f"{KEEPER_SOCKET}.{os.getpid()}"
    try:
        listener.bind(draft)
        os.chmod(draft, 0o600)
        listener.listen()
        os.replace(draft, KEEPER_SOCKET)
    except OSError as fault:
        log(f"No lane can be woken, since {KEEPER_SOCKET} cannot be made: {fault}")
    return listener


def _beat() -> None:
    guard = os.getppid()  # if the write then succeeds, the guard was alive, and so this is its id
    try:
        os.write(1, b".")
        if int.from_bytes(fcntl.ioctl(1, termios.FIONREAD, bytes(4)), sys.byteorder) > UNHEARD_BEATS:
            os.kill(guard, signal.SIGKILL)
    except ProcessLookupError:
        pass  # the next beat finds that it has gone
    except BrokenPipeError:
        log("The keeper's guard died or hung, and starts again.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.execv(command("guard")[0], command("guard"))


def _is_as_left(orders: dict[str, Any]) -> bool:
    request = f"GET /status HTTP/1.0\r\nHost: 127.0.0.1\r\nX-Lobes-Probe: true\r\nX-Api-Key: {orders['key']}\r\n\r\n"
    try:
        if os.stat(orders["state"]).st_mtime_ns != orders["written"]:
            return False
        if orders["daemon"]:
            os.stat(f"/proc/{orders['daemon']}/cwd")
        if orders["port"] is None:
            return True
        with socket.socket() as link:  # `urllib` would double this process's memory
            link.settimeout(ANSWER_SECONDS)
            link.connect((b"127.0.0.1", orders["port"]))
            link.sendall(request.encode())
            status = json.loads(link.makefile("rb").read().partition(b"\r\n\r\n")[2])
        return set(orders["healthy"]) <= {each["lane"] for each in status["backends"] if each["health"] == "ok"}
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _mend() -> dict[str, Any]:
    """Returns what to watch, and when to ask again at the latest. That is nothing if `mend` itself failed."""
    deadline = time.monotonic() + MEND_SECONDS
    with subprocess.Popen(command("mend"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as mend:
        while time.monotonic() < deadline:
            try:
                return dict(json.loads(mend.communicate(timeout=POLL_SECONDS)[0] or "{}"))
            except subprocess.TimeoutExpired:
                _beat()
        mend.kill()
    return {}
