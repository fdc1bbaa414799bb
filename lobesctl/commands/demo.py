"""`lobesctl demo`."""

import re
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from rich.text import Text

from agent.files import STAGE_LOG
from agent.shell import tail
from lobesctl.demo_questions import Questions
from lobesctl.errors import Failure
from lobesctl.fleet import load
from lobesctl.options import Run, Source
from lobesctl.output import err, say
from lobesctl.project import DEMO_INVENTORY
from lobesctl.runner import Result, play

ROLES = ("cortex", "senses", "embedder", "reranker", "tts", "stt")  # stt hears what tts said
TALKERS = ("stt", "cortex", "tts")
RECORDING = "run/hello.wav"
STEPS = {  # by the start of a task's name
    "The host has what the release runs on": "Fetching PyTorch and the models, which takes minutes the first time",
    "The engine is healthy for ": "Loading ",
}
DOWNLOADED = re.compile(r"\S+: [\d.]+ [KMG]iB of .*")


@click.command()
@click.option("--down", is_flag=True, help="Stop the demo.")
@click.option("-e", "--extra-vars", multiple=True, metavar="NAME=VALUE", help="Set a variable, as in lobes_port=8080.")
def demo(down: bool, extra_vars: tuple[str, ...]) -> None:
    """Serve small models on this machine's CPU, ask each role a question, and then ask one aloud."""
    source = Source(inventory=(str(DEMO_INVENTORY),), extra_vars=extra_vars)
    fleet = load(source)
    if down:
        play("down", fleet, source, Run(apply=True), on_task=lambda task: "Stopping")
        say("The demo is stopped.")
        return

    host = fleet.hosts[0]
    folder = Path(host.settings.dir).expanduser()
    questions = Questions(host.origin, fleet.client_key(host.name), folder / RECORDING)
    unasked = [role for role in ROLES if role in host.lanes]

    def ask(role: str) -> None:
        _show(role, *getattr(questions, role)())
        unasked.remove(role)

    def ask_once_verified(result: Result) -> None:
        if (role := result.get("verified")) in unasked and role != "stt":
            try:
                ask(role)
            except Failure:
                return  # it is asked again below, where failing cannot cut the deploy short

    with _following(folder / STAGE_LOG):
        outcome = play("site", fleet, source, Run(apply=True), on_result=ask_once_verified, on_task=_step)
    for role in list(unasked):
        ask(role)
    if all(role in host.lanes for role in TALKERS):
        _show("realtime", *questions.realtime())
    stop = shlex.join([sys.argv[0], "demo", "--down", *(f"--extra-vars={variable}" for variable in extra_vars)])
    say(f"\n{'The models are' if outcome.changed else 'No change. The models are still'} serving at {host.origin}/v1")
    say(f"\nNext:\n  Chat and talk with them   {host.origin}/")
    say(f"  Time them                 {shlex.join([sys.argv[0], 'measure', '--url', host.origin])}")
    say(f"  Set up your own boxes     {shlex.join([sys.argv[0], 'explain', 'quickstart'])}")
    say(f"  Stop them                 {stop}")


def _step(task: str) -> str | None:
    """A terminal shows it beside a spinner, and a log gets it as a line."""
    words = next((words + task.partition(start)[2] for start, words in STEPS.items() if start in task), None)
    if words and not err.is_terminal:
        err.print(words, style="dim")
    return words


def _show(label: str, question: str, answer: str) -> None:
    say(Text.assemble((f"{label:9}", "bold"), question, "\n", " " * 9, (answer, "green")))


@contextmanager
def _following(log: Path) -> Iterator[None]:
    """Show how far a download is, every few seconds. The demo's host is this machine, so its log is at hand."""
    done = threading.Event()

    def follow() -> None:
        shown = tail(log)
        while not done.wait(5):
            if (now := tail(log)) != shown and (found := DOWNLOADED.findall(now)):
                shown = now
                err.print(f"  {found[-1]}", style="dim", no_wrap=True, overflow="ellipsis")

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        done.set()
