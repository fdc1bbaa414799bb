"""Who holds the lock on a host, as a worker of `ansible-playbook` sees it."""

import getpass
import os
import socket
from pathlib import Path

import psutil

from contract.lease import Holder


def this_run() -> Holder:
    playbook = psutil.Process(os.getppid())
    who = f"{getpass.getuser()}@{socket.gethostname()}"
    return Holder(who=who, machine=_machine(), pid=playbook.pid, started=_started(playbook))


def has_died(holder: Holder) -> bool:
    """False for a run on another controller, which only the lock's expiry can show to be dead."""
    if holder.machine != _machine():
        return False
    try:
        process = psutil.Process(holder.pid)
        return _started(process) != holder.started or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _machine() -> str:
    """Containers on one machine may share its name, but not its process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"


def _started(process: psutil.Process) -> int:
    """Since the boot, so that setting the clock changes nothing."""
    return round((process.create_time() - psutil.boot_time()) * 100)
