"""Replacing a gateway without closing its port.

The new one connects to the old one's Unix socket and is sent the listening sockets. Once it accepts on them it says
so, and the old one drains. The link stays open meanwhile, and the new one asks over it what is still in flight.
"""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import chdir, suppress
from pathlib import Path

import msgspec

from gateway.errors import Fatal

READY, ASK = b"ready\n", b"in_flight\n"
MAX_SOCKETS = 64
PATIENCE = 30  # seconds


class Predecessor:
    def __init__(self, link: socket.socket, sockets: list[socket.socket]) -> None:
        self._link, self.sockets = link, sockets
        self._counts: dict[str, int] = {}
        self._asked = self._answered = 0
        self._news = asyncio.Condition()
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self.gone = False

    async def dismiss(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._link)
        self._writer.write(READY)
        self._reading = asyncio.create_task(self._read(reader, self._writer))

    async def in_flight(self) -> dict[str, int]:
        if self._writer and not self.gone:
            self._writer.write(ASK)
            self._asked = asked = self._asked + 1
            # A frozen predecessor must not freeze /status: its last answer stands.
            with suppress(TimeoutError):
                async with asyncio.timeout(1), self._news:
                    await self._news.wait_for(lambda: self.gone or self._answered >= asked)
        return self._counts

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while not self.gone:
            line = b""
            with suppress(ConnectionError):
                line = await reader.readline()
            self._counts = msgspec.json.decode(line or b"{}", type=dict[str, int])
            self._answered, self.gone = self._answered + 1, not line
            async with self._news:
                self._news.notify_all()
        writer.close()


def find_predecessor(path: Path) -> Predecessor | None:
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(PATIENCE)
    try:
        # A socket's path may be 107 bytes at most, which a deployment folder alone can pass.
        with chdir(path.parent):
            link.connect(path.name)
        greeting, descriptors, _, _ = socket.recv_fds(link, 1, MAX_SOCKETS)
    except (FileNotFoundError, ConnectionError):
        greeting = b""
    except OSError as fault:
        link.close()
        raise Fatal(f"The gateway at {path} did not hand over its port: {fault}. Stop it, and start again.") from None
    if not greeting:
        link.close()
        return None
    return Predecessor(link, [socket.socket(fileno=descriptor) for descriptor in descriptors])


class Offer:
    """This gateway's side of the next handover."""

    def __init__(self, path: Path) -> None:
        self._path, self._draft = path, path.with_name(f".{os.urandom(4).hex()}")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with chdir(path.parent):
                self._listener.bind(self._draft.name)
            self._draft.chmod(0o600)
        except OSError as fault:
            raise Fatal(
                f"Cannot make the handover socket {path}: {fault.strerror}. Check who owns its folder."
            ) from None
        self._listener.listen()

    def publish(self) -> None:
        self._draft.replace(self._path)

    def close(self) -> None:
        self._listener.close()
        self._draft.unlink(missing_ok=True)

    async def serve(
        self,
        sockets: Callable[[], Iterable[socket.socket]],
        replaced: Callable[[], None],
        in_flight: Callable[[], Awaitable[dict[str, int]]],
    ) -> None:
        """Hand the sockets to each that asks, until one says that it is ready. One that dies first changes nothing."""
        taken = False
        while not taken:
            try:
                link, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError:
                await asyncio.sleep(0.1)  # out of descriptors, which passes
                continue
            with link, suppress(OSError):
                # Before the sockets go: once a successor has them, we must be able to hear that it is ready.
                reader, writer = await asyncio.open_unix_connection(sock=link.dup())
                try:
                    socket.send_fds(link, [b"!"], [each.fileno() for each in sockets()])
                    if taken := await reader.readline() == READY:
                        replaced()
                    while await reader.readline() == ASK:
                        writer.write(msgspec.json.encode(await in_flight()) + b"\n")
                finally:
                    writer.close()
