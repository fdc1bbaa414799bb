"""The lock that a deploy holds on a host, from its first step to its last.

Each step is a process of its own, so the lock is a file. It expires, and every step checks that it still has it.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import HUB_TOKEN, LEASE, LEASE_GUARD, RECORD, RELEASES, flocked, is_flocked, write
from contract.lease import Holder, Lease
from contract.release import Record
from contract.stored import Json, dump

EXPIRY_SECONDS = 15 * 60


class Locked(StepFailed):
    def __init__(self, lease: Lease) -> None:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(lease.since))
        super().__init__(
            f"{lease.holder.who} (process {lease.holder.pid}) has been changing this host since {since}. "
            f"Wait for it. If it has died, its lock expires {EXPIRY_SECONDS // 60} minutes after its last step."
        )
        self.holder = lease.holder


def this_boot() -> str:
    """A container shares the kernel's id, so the start of process 1 is part of it."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with suppress(OSError):
        boot += "-" + Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19]
    return boot


def current(deployment: Deployment) -> Lease | None:
    lease = deployment.open(Lease, LEASE)
    if lease is None or lease.boot != this_boot():
        return None
    alive = abs(time.time() - lease.renewed) < EXPIRY_SECONDS or is_flocked(deployment.root / RELEASES)
    return lease if alive else None


def lock(deployment: Deployment, holder: Holder, dead: Holder | None) -> Json:
    """`dead` is a holder that its own controller has seen to be gone."""
    deployment.refuse_foreign_files()
    try:
        deployment.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (deployment.root / RELEASES).mkdir(exist_ok=True)
    except PermissionError:
        return {"changed": False}  # preflight names this, with all else that is wrong
    (deployment.root / RECORD).touch()  # from here on the folder counts as ours
    with _alone(deployment):
        lease = deployment.open(Lease, LEASE)
        # A live run may wait for hours on other hosts. Its own controller can see that it lives, so needs no expiry.
        watched = lease and lease.holder.machine == holder.machine and lease.boot == this_boot()
        if lease and lease.holder not in (holder, dead) and (watched or current(deployment)):
            raise Locked(lease)
        if deployment.open(Record, RECORD) is None:
            deployment.save_record(Record())
        now = time.time()
        write(deployment.root / LEASE, dump(Lease(holder=holder, since=now, renewed=now, boot=this_boot())))
    return {"changed": False}


def unlock(deployment: Deployment, holder: Holder) -> Json:
    if (lease := deployment.open(Lease, LEASE)) and lease.holder == holder:
        (deployment.root / HUB_TOKEN).unlink(missing_ok=True)  # of a deploy whose download failed
        (deployment.root / LEASE).unlink(missing_ok=True)
    return {"changed": False}


@contextmanager
def held(deployment: Deployment, holder: Holder) -> Iterator[None]:
    """For the length of one step. It waits for any step that a dead deploy left running."""
    _renew(deployment, holder)
    with flocked(deployment.root / RELEASES):
        try:
            yield
        finally:
            with suppress(StepFailed):
                _renew(deployment, holder)


def _renew(deployment: Deployment, holder: Holder) -> None:
    with _alone(deployment):
        lease = deployment.open(Lease, LEASE)
        if lease is None or lease.holder != holder:
            taker = f"{lease.holder.who} has taken it" if lease else "it was stopped or reset meanwhile"
            raise StepFailed(f"this run has lost its lock on the host: {taker}. Run it again.")
        write(deployment.root / LEASE, dump(replace(lease, renewed=time.time())))


@contextmanager
def _alone(deployment: Deployment) -> Iterator[None]:
    """The lease's own file is replaced by each write, so it cannot carry the lock on those writes."""
    guard = deployment.root / LEASE_GUARD
    if not guard.parent.is_dir():
        raise StepFailed("this run has lost its lock on the host: it was reset meanwhile. Run it again.")
    guard.touch()
    with flocked(guard):
        yield
