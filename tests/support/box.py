"""A `native` host on this machine: the real agent, supervisord, gateway and keeper, in front of fake engines.

`box.deploy()` takes the agent's steps in the order of the playbooks, which spares a test Ansible's seconds.
`box.run(...)` is lobesctl itself.
"""

import os
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import psutil
import yaml

from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import ARCHIVE, INCOMING, RECORD, write
from agent.keeper import guard
from agent.steps import run_step
from contract.lease import Holder
from contract.release import Record
from contract.stored import dump
from lobesctl.fleet import Fleet
from lobesctl.inventory import Inventory
from lobesctl.playbook_inputs import pack
from tests.support import fake_engine
from tests.support.commands import lobesctl
from tests.support.mesh import Host, eventually

ENGINE = f"""#!/bin/sh
echo $$ >> "$LANE.pids"
[ -e "$LANE.die" ] && cat "$LANE.die" && exit 1
[ -e "$LANE.die-once" ] && rm "$LANE.die-once" && exit 1
exec {sys.executable} {fake_engine.__file__} "$@" $FAKE_ENGINE
"""
HOLDER = Holder(who="ops@controller", machine="controller", pid=1, started=1)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def lend_environments(root, release):
    """Spare the host two `pip install`s: this environment has the same supervisord and the gateway's packages."""
    if not (root / RECORD).exists():
        write(root / RECORD, dump(Record()))
    programs = {
        release["supervisor"]: ("supervisord", f'exec {sys.executable} -m supervisor.supervisord "$@"'),
        release["services"][0]["runs_in"]: ("python3", f'exec {sys.executable} "$@"'),
    }
    for virtualenv, (name, line) in programs.items():
        if not (root / virtualenv).exists():
            script(root / virtualenv / "bin" / name, f"#!/bin/sh\n{line}\n")
            (root / virtualenv / "complete").touch()


class Box(Host):
    def __init__(self, folder, card="cpu", adopted=(), shape="gateway-only", name="box", **variables):
        super().__init__(name, shape, adopted, card, ansible_python_interpreter=sys.executable)
        self.folder, self.root, self.inventory = folder, folder / "a folder", folder / "hosts.yml"
        self.deployment, self.fellows = Deployment(str(self.root)), {name: self}  # the hosts of its inventory
        self.vars |= {"lobes_runtime": "native", "lobes_dir": str(self.root), "lobes_boot": False}
        self.vars |= {"lobes_hf_cache": str(folder / "weights"), "lobes_api_key": "sesame", "lobes_start_timeout": 120}
        self.vars |= {"lobes_programs": {"vllm": script(folder / "vllm", ENGINE)}, **variables}

    def __enter__(self):
        for lane in self.lanes.values():
            lane.reset()
        return self

    def __exit__(self, *_):
        try:
            self.step("reset")
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
            for lane in self.lanes.values():
                lane.stop()

    def lane(self, name, says=None, options="", **fields):
        """Add a deployed lane, or change it. It answers a chat with `says`, or else with its name."""
        (model := self.folder / "models" / name).mkdir(parents=True, exist_ok=True)
        env = {"LANE": str(self.folder / name), "FAKE_ENGINE": f"--text {says or name} {options}"}
        self.vars["lobes_lanes"][name] = {"engine": "vllm", "model": str(model), "context": 512, "env": env, **fields}

    def starts(self, lane):
        """The process id of each start of a lane so far."""
        record = self.folder / f"{lane}.pids"
        return [int(pid) for pid in record.read_text().split()] if record.exists() else []

    def running(self, lane):
        return [process for process in self.processes() if process.pid in self.starts(lane)]

    def processes(self, having=""):
        """Those that run in this host's folder."""
        return [
            process
            for process in psutil.process_iter(["cwd", "cmdline"])
            if (process.info["cwd"] or "").startswith(str(self.root))
            and process.pid != os.getpid()
            and having in " ".join(process.info["cmdline"] or [])
        ]

    def says(self, lane):
        """What the lane answers, or None."""
        with suppress(OSError):
            reply = self.chat(lane)
            return reply.speaker if reply.status == 200 else None
        return None

    def stop_keeper(self):
        with self.deployment.locked():
            guard.stop(str(self.root))

    def run(self, *arguments, **options):
        hosts = {name: box.vars for name, box in self.fellows.items()}
        self.inventory.write_text(yaml.safe_dump({"lobes": {"hosts": hosts}}, sort_keys=False))
        done = lobesctl(*arguments, "-i", self.inventory, **options)
        assert "sesame" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    def step(self, step, check=False, holder=HOLDER, **arguments):
        given = {
            "step": step,
            "dir": str(self.root),
            "check": check,
            "holder": asdict(holder),
            "absent": [],
            "now": False,
        }
        result = run_step(given | arguments)
        if result.get("failed"):
            raise StepFailed(result["msg"])
        return result

    def packed(self, stored=None):
        hosts = {name: box.vars for name, box in self.fellows.items()}
        inventory = Inventory(sources=(str(self.inventory),), hosts=hosts, selected=(self.name,))
        return pack(Fleet(inventory), self.folder, {self.name: stored} if stored else {}, save_keys=True)[self.name]

    def compare(self):
        plan = self.packed()
        return self.step("inspect", **{name: plan[name] for name in ("wanted", "secrets", "texts", "hashes")})["host"]

    def stage(self, stored=None):
        """Returns the id of the release."""
        plan, incoming = self.packed(stored), self.root / INCOMING
        release = plan["wanted"]["id"]
        self.step("lock")
        lend_environments(self.root, plan["wanted"])
        write(incoming / ARCHIVE, Path(plan["archive"]).read_bytes())
        for name, text in plan["texts"].items():
            write(incoming / Path(name).name, text.encode())
        for item in self.step("unpack", release=release)["missing"]:
            self.step("fetch", release=release, item=item)
        return release

    def open_release(self, release):
        """Returns the lanes to start."""
        self.step("open", release=release)
        return self.step("gateway", release=release)["lanes"]

    def start_lane(self, release, lane, steps=("make_room", "start", "verify", "admit")):
        for step in steps:
            self.step(step, release=release, lane=lane)

    def deploy(self, stored=None):
        release = self.stage(stored)
        try:
            self._roll_out(release)
        except StepFailed:
            if previous := self.step("abandon", release=release)["previous"]:
                self._roll_out(previous)
            raise
        finally:
            self.step("unlock")
        return self

    def roll_back(self):
        self.deploy(stored=self.step("recall")["wanted"])

    def _roll_out(self, release):
        for lane in self.open_release(release):
            self.start_lane(release, lane)
        for step in ("route", "retire"):
            self.step(step, release=release)


@contextmanager
def no_request_fails(ask):
    """`ask` sends one request. Yields the count of their statuses so far."""
    statuses, done = Counter(), threading.Event()

    def keep_asking():
        while not done.wait(0.02):
            try:
                statuses[ask().status] += 1
            except Exception as error:
                statuses[repr(error)] += 1

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        eventually(lambda: statuses)
        yield statuses
    finally:
        done.set()
        thread.join()
    assert set(statuses) == {200}, statuses
