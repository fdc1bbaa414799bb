"""The keeper's first process, and how others start and stop it. It holds a lock on `keeper.pid` while it lives."""

from __future__ import annotations

import fcntl
import os
import select
import signal
import subprocess
import sys
import time

PID = "keeper.pid"  # holds the id of the keeper's process group
LOG = "logs/keeper.log"
LOG_BYTES = 2**20
SILENCE_SECONDS = 20


def command(verb: str) -> list[str]:
    return [sys.executable, "-S", "-E", "-m", "agent", verb]


def log(line: str) -> None:
    try:
        if os.fstat(2).st_size > LOG_BYTES:
            os.ftruncate(2, 0)
        os.write(2, f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {line}\n".encode())
    except OSError:
        pass  # a full disk is no reason to stop keeping


def start(root: str) -> None:
    """Detached, so that it outlives the login or the boot unit's command. A second one exits at once."""
    with open(os.path.join(root, LOG), "ab") as file:
        quiet = subprocess.DEVNULL
        subprocess.Popen(command("guard"), cwd=root, stdin=quiet, stdout=quiet, stderr=file, start_new_session=True)
    deadline = time.monotonic() + SILENCE_SECONDS
    while not is_running(root) and time.monotonic() < deadline:
        time.sleep(0.02)


def stop(root: str) -> None:
    """Returns once all of its processes have gone. The guard, whose lock tells of it, need not be the last."""
    deadline = time.monotonic() + SILENCE_SECONDS
    group = _group(root)
    while group and time.monotonic() < deadline:
        try:
            os.killpg(group, signal.SIGKILL)
        except ProcessLookupError:
            return
        time.sleep(0.02)
        group = group if _lives(group) else _group(root)


def is_running(root: str) -> bool:
    return _group(root) is not None


def guard() -> None:
    with open(PID, "a") as lock:
        if not _take(lock.fileno()):
            return
        lock.truncate(0)
        print(os.getpgrp(), file=lock, flush=True)
        while os.path.exists(PID):
            with subprocess.Popen(command("watch"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as watch:
                assert watch.stdout
                beats = watch.stdout.fileno()
                while select.select([beats], [], [], SILENCE_SECONDS)[0] and os.read(beats, 4096):
                    pass
                watch.kill()
            log("The keeper's watch died or hung, and starts again.")
            time.sleep(1)


def _take(descriptor: int) -> bool:
    for _ in range(10):  # whoever asks whether the keeper runs holds the lock for an instant
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.05)
    return False


def _lives(group: int) -> bool:
    """A process that nobody has reaped yet still takes a signal, but it has no folder."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getpgid(int(name)) == group and os.readlink(f"/proc/{name}/cwd"):
                return True
        except OSError:
            pass  # it has just ended
    return False


def _group(root: str) -> int | None:
    try:
        with open(os.path.join(root, PID)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
    except FileNotFoundError:
        pass
    return None
