"""Commands and waiting."""

from __future__ import annotations

import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agent.errors import StepFailed
from agent.files import STAGE_LOG

LOG_LINES = 25
COMMAND_SECONDS = 300


def run(
    command: Sequence[str],
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    given: str = "",
    check: bool = True,
) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, env=env, input=given, capture_output=True, encoding="utf-8", timeout=COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise StepFailed(f"`{shlex.join(command)}` did not end within {COMMAND_SECONDS} s.") from None
    if check and done.returncode:
        raise StepFailed(f"`{shlex.join(command)}` failed:\n{last_lines(done.stderr or done.stdout)}")
    return done.stdout


def run_logged(command: Sequence[str], root: Path) -> None:
    """For a download or a build: its output goes to a file, where its progress can be followed."""
    log = root / STAGE_LOG
    with log.open("wb") as file:
        done = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    if done.returncode:
        raise StepFailed(f"the end of {log}:\n{tail(log)}")


def tail(path: Path) -> str:
    return last_lines(path.read_text(errors="replace")) if path.exists() else ""


def last_lines(text: str) -> str:
    return "\n".join([line for line in text.splitlines() if line.strip()][-LOG_LINES:])


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.05
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 1.5, 1)
    return True
