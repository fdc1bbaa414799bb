"""The log of a lane, the gateway, the keeper or the latest download."""

from __future__ import annotations

import select
import subprocess
import sys

from agent.deployment import Deployment
from agent.files import STAGE_LOG
from agent.keeper.guard import LOG
from agent.runtimes.base import Runtime
from agent.shell import LOG_LINES, last_lines
from contract.release import GATEWAY

OWN_LOGS = {"keeper": LOG, "stage": STAGE_LOG}  # a lane of such a name comes first


def tail(runtime: Runtime, name: str) -> str:
    command = runtime.log_command(name, LOG_LINES, follow=False)
    if command is None:
        return ""
    return last_lines(
        subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace").stdout
    )


def show(deployment: Deployment, lane: str, lines: int, follow: bool) -> None:
    """Print it. Following outlives a crash or a deploy, and ends when the input closes, since SSH gives no signal."""
    if not follow:
        if source := _source(deployment, lane, lines, follow):
            subprocess.run(source[1], stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)
        return
    shown, reader = None, None
    try:
        while True:
            source = _source(deployment, lane, None if reader else lines, follow)
            if source and source[0] != shown:
                if reader:
                    reader.terminate()
                    reader.wait()
                shown, reader = source[0], subprocess.Popen(source[1], stdin=subprocess.DEVNULL, stderr=sys.stdout)
            if select.select([sys.stdin], [], [], 1)[0]:
                return
    finally:
        if reader:
            reader.terminate()


def _source(deployment: Deployment, lane: str, lines: int | None, follow: bool) -> tuple[str, list[str]] | None:
    """The command that prints the log of the lane's newest instance, after a text that changes when that does."""
    live = deployment.live()
    if lane in OWN_LOGS and not (live and lane in live.lanes):
        log = deployment.root / OWN_LOGS[lane]
        return (lane, ["tail", "-n", str(lines), *(["-F"] if follow else []), str(log)]) if log.exists() else None
    if live is None:
        return None
    runtime, state = deployment.runtime(live), deployment.state()
    named = live.gateway if lane == GATEWAY else state.candidates.get(lane) or state.instances.get(lane)
    if (named := named or live.lanes.get(lane)) is None:
        return None
    command = runtime.log_command(named.name, lines, follow)
    # `tail` goes on by itself when a process starts again, and `docker logs` does not.
    started = [each.started for each in runtime.processes() if each.name == named.name and not live.supervisor]
    return (f"{command[-1]} {started}", command) if command else None
