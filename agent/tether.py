"""Ties together the engines that carry one lane on several hosts, so that they start and end as one.

An engine's head does not notice a dead worker, and a worker outlives its head and never rejoins. So each runs under
this program. The head's starts its engine once every worker's has dialled it, and exits as soon as one falls silent;
the keeper then restarts it like any lane. A worker's stays up, and runs its engine only while its head's does.

It is shipped as one file and runs in the engine's own image, so it has only the standard library of Python 3.10.
"""

import argparse
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BEAT_SECONDS = 1
STOP_SECONDS = 20  # under the 30 that the runtimes allow
GO = b"go\n"


class Broken(Exception):
    """Why the lane cannot go on."""


def lead(options: argparse.Namespace) -> None:
    try:
        listener = socket.create_server((options.head, options.tether_port), family=_family(options.head))
    except OSError as error:
        raise Broken(f"cannot listen on {options.head}: {error.strerror}. Check lobes_fabric.address.") from None
    with listener:
        workers = _gather(listener, options)
    for link in workers:
        with suppress(OSError):  # the first beat finds that it has gone
            link.sendall(GO)
    _run(options.command, workers, options.silence, STOP_SECONDS)


def follow(options: argparse.Namespace) -> None:
    health = ThreadingHTTPServer(("127.0.0.1", options.port), _Health)
    threading.Thread(target=health.serve_forever, daemon=True).start()
    _say(f"waiting for the head on {options.head}.")
    while True:
        with suppress(OSError), socket.create_connection((options.head, options.tether_port), options.silence) as link:
            link.sendall(f"{options.rank} {options.digest}\n".encode())
            if link.recv(len(GO), socket.MSG_WAITALL) == GO:
                try:
                    _run(options.command, {link: "the head"}, options.silence, 0)
                except Broken as broken:
                    _say(f"{broken} Waiting for the head to start again.")
        time.sleep(BEAT_SECONDS)


def _gather(listener: socket.socket, options: argparse.Namespace) -> dict[socket.socket, str]:
    """A worker that dials again replaces its earlier link."""
    names = {str(rank): f"the worker on {host}" for rank, host in enumerate(options.worker, 1)}
    joined: dict[str, socket.socket] = {}
    outdated, deadline = set(), time.monotonic() + options.patience
    while absent := [rank for rank in names if rank not in joined]:
        if not select.select([listener], [], [], max(0, deadline - time.monotonic()))[0] or time.monotonic() > deadline:
            if absent[0] in outdated:
                raise Broken(f"{names[absent[0]]} has other settings. Deploy to all of the lane's hosts.")
            raise Broken(f"{names[absent[0]]} did not dial {options.head}. Check that host, and its lobes_fabric.")
        with suppress(OSError):
            link, _ = listener.accept()
            link.settimeout(BEAT_SECONDS * 5)
            rank, _, digest = link.recv(256).decode(errors="replace").strip().partition(" ")
            if digest == options.digest and rank in names:
                joined[rank] = link
            else:
                outdated.add(rank)
                link.close()
    return {link: names[rank] for rank, link in joined.items()}


def _run(command: list[str], links: Mapping[socket.socket, str], silence: float, grace: float) -> None:
    """Ends only by raising."""
    with _engine(command, grace) as engine:
        heard = dict.fromkeys(links, time.monotonic())
        while engine.poll() is None:
            time.sleep(BEAT_SECONDS)
            for link, name in links.items():
                if _beat(link, name):
                    heard[link] = time.monotonic()
                elif time.monotonic() - heard[link] > silence:
                    raise Broken(f"{name} has been silent for {silence:g} s.")
        raise Broken(f"the engine exited with {engine.returncode}.")


def _beat(link: socket.socket, name: str) -> bool:
    """Whether the other side has sent any since the last."""
    with suppress(OSError):
        link.sendall(b".")
        if not select.select([link], [], [], 0)[0]:
            return False
        if link.recv(4096):
            return True
    raise Broken(f"{name} has stopped. Its log says why.")


@contextmanager
def _engine(command: list[str], grace: float) -> Iterator["subprocess.Popen[bytes]"]:
    """In a process group of its own, since its children hold the GPU and can outlive it."""
    try:
        engine = subprocess.Popen(command, start_new_session=True)
    except OSError as error:
        raise Broken(f"cannot run {command[0]}: {error.strerror}.") from None
    try:
        yield engine
    except SystemExit:
        engine.terminate()
        with suppress(subprocess.TimeoutExpired):
            engine.wait(grace)
        raise
    finally:
        with suppress(ProcessLookupError):
            os.killpg(engine.pid, signal.SIGKILL)
        engine.wait()


class _Health(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200 if self.path == "/health" else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _say(line: str) -> None:
    print(f"lobes: {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--head", required=True, help="its address on the fabric")
    parser.add_argument("--tether-port", type=int, required=True)
    parser.add_argument("--digest", required=True, help="of the settings, which all hosts must share")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--worker", action="append", default=[], help="for the head: the host of each further rank")
    parser.add_argument("--port", type=int, help="for a worker: where it answers /health")
    parser.add_argument("--patience", type=float, default=60, help="seconds for the workers to dial")
    parser.add_argument("--silence", type=float, default=30, help="seconds after which the other side counts as gone")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        (follow if options.rank else lead)(options)
    except Broken as broken:
        _say(str(broken))
        sys.exit(1)


if __name__ == "__main__":
    main()
