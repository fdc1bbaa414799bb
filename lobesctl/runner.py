"""Run a playbook through ansible-runner, and show its progress in a line for each change."""

import os
import shlex
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ansible_runner
from ansible import constants
from msgspec import Struct
from rich.status import Status
from rich.text import Text

from lobesctl import inventory
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.options import Run, Source
from lobesctl.output import err, notice, say
from lobesctl.playbook_inputs import refuse_placeholders
from lobesctl.project import PLAYBOOKS, ROOT

Result = Mapping[str, Any]

# Ansible runs on a terminal that nobody sees, so a question from ssh has to be declined or it would wait for ever.
_DECLINED = {r"continue connecting \(yes/no.*\?": "no", r"Enter passphrase for key": ""}
_FAILURES = ("runner_on_failed", "runner_item_on_failed", "runner_on_unreachable")
_MAY_BE_OFF = "It is known whether the host is on"  # an event does not tell of `ignore_unreachable`


class Unreached(Failure):
    """The playbook succeeded on every host that it could reach."""

    def __init__(self, message: str, hosts: list[str]) -> None:
        super().__init__(message)
        self.hosts = hosts


class Outcome(Struct, frozen=True, kw_only=True):
    changed: bool


def play(
    playbook: str,
    fleet: Fleet,
    source: Source,
    run: Run,
    variables: Mapping[str, object] | None = None,
    on_result: Callable[[Result], None] | None = None,
    diff: bool = True,
    on_task: Callable[[str], str | None] | None = None,
) -> Outcome:
    """Run playbooks/PLAYBOOK.yml on the selected hosts. Raises `Failure` unless it succeeds on all of them.

    `on_task` gives the words for a task that begins, if it has any. With it, no task's result is shown but a failure.
    """
    refuse_placeholders(fleet)
    words = inventory.arguments(source, fleet.inventory.sources)
    words += [f"--limit={source.limit}"] if source.limit else []
    words += [] if run.apply else ["--check", "--diff"] if diff or run.verbosity else ["--check"]
    words += [f"--become-password-file={run.become_password_file}"] if run.become_password_file else []
    words += ["-v"] * (run.verbosity - 1)

    with TemporaryDirectory(prefix="lobes-") as artifacts, err.status("Starting") as status:
        finished = ansible_runner.run(
            private_data_dir=artifacts,
            project_dir=str(Path.cwd()),
            playbook=str(PLAYBOOKS / f"{playbook}.yml"),
            cmdline=shlex.join(words),
            extravars=dict(variables or {}),
            envvars=_environment(),
            passwords=_DECLINED,
            suppress_env_files=True,
            quiet=True,
            event_handler=(progress := _Progress(status, run, on_result, on_task)),
        )
        stats = finished.stats or {}

    if finished.status == "canceled":
        raise Failure("interrupted. Run the same command again to carry on.")
    if finished.rc:
        unreachable, failed = list(stats.get("dark", [])), list(stats.get("failures", []))
        causes = [f"it failed on {', '.join(failed)}, as shown above."] if failed else []
        if unreachable:
            causes.append(
                f"could not reach {', '.join(unreachable)}. Check that `ssh HOST true` works without a question."
            )
        if unreachable and not (failed or progress.cut_short):
            raise Unreached(causes[0], unreachable)
        raise Failure(" ".join(causes) or "Ansible failed. Run again with -v to see all of its output.")
    return Outcome(changed=bool(stats.get("changed")))


def _environment() -> dict[str, str]:
    return {
        # Under pipx, Ansible's commands are installed beside lobesctl's Python and are not on PATH.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
        "ANSIBLE_CONFIG": constants.CONFIG_FILE or str(ROOT / "ansible.cfg"),
        "ANSIBLE_HOST_PATTERN_MISMATCH": "ignore",
        "ANSIBLE_HOST_KEY_CHECKING": str(constants.HOST_KEY_CHECKING),  # ansible-runner would switch it off
    }


def _is_expected(failure: Mapping[str, Any]) -> bool:
    return bool(failure.get("ignore_errors") or failure.get("task") == _MAY_BE_OFF)


@dataclass
class _Progress:
    status: Status
    run: Run
    on_result: Callable[[Result], None] | None
    on_task: Callable[[str], str | None] | None
    plays: int = 0
    cut_short: bool = False  # a host that is lost after the first play ends the rollout for all

    def __call__(self, event: Mapping[str, Any]) -> bool:
        kind, data = str(event["event"]), event.get("event_data", {})
        printed, result = (
            Text.from_ansi(event.get("stdout", "").replace("\r\n", "\n").strip("\n")),
            data.get("res") or {},
        )
        self.plays += kind == "playbook_on_play_start"
        self.cut_short |= kind == "runner_on_unreachable" and self.plays > 1 and not _is_expected(data)
        if kind == "playbook_on_task_start" and (words := (self.on_task or str)(data["task"])):
            self.status.update(Text(words))
        if self.run.verbosity or kind == "runner_on_file_diff":
            if printed:
                say(printed)
        elif kind in ("runner_on_ok", "runner_item_on_ok") and "results" not in result:
            if not self.on_task:
                self._succeeded(data, result)
        elif kind in _FAILURES and "results" not in result and not _is_expected(data):
            cause = result.get("msg") or result.get("stderr") or f"'{data['task']}' failed"
            err.print(f"{data['host']}: {cause}", style="red", soft_wrap=True)
        if not self.run.verbosity:
            for line in printed.plain.splitlines():
                if line.startswith("[WARNING]: ") or (kind in ("error", "verbose") and line.startswith("[ERROR]")):
                    notice(line.replace("[WARNING]", "warning", 1).replace("[ERROR]", "error", 1))
        if kind == "runner_on_ok" and self.on_result:
            self.on_result(result)
        return kind == "playbook_on_stats"  # the only event that ansible-runner needs to keep

    def _succeeded(self, data: Mapping[str, Any], result: Result) -> None:
        host, message = data["host"], result.get("msg")
        if data["task_action"].endswith("debug"):
            for line in [message] if isinstance(message, str) else message or []:
                say(f"{host}: {line}")
        elif data["task_action"] == "lobes_host" and message:
            for line in message.splitlines():
                say(f"{host}: {line}")
        elif result.get("changed") and "host" not in result:
            item = f": {result['item']}" if isinstance(result.get("item"), str) else ""
            say(f"{host}: {'' if self.run.apply else 'would change: '}{data['task']}{item}")
