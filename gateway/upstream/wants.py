"""Telling the keeper which on-demand lanes requests wait for: one open connection for each, which carries its name."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from contract.state import KEEPER_SOCKET

REDIAL = 0.2
PATIENCE = 30  # seconds without a keeper. A deploy restarts it in about one.


@dataclass(slots=True)
class Want:
    waiters: int = 0
    unheard: bool = False  # no keeper has taken it for PATIENCE
    telling: asyncio.Task[None] | None = None


class Wants:
    def __init__(self, config: Path, on_news: Callable[[], None]) -> None:
        self._path, self._on_news = config.parent / KEEPER_SOCKET, on_news
        self._wants: dict[str, Want] = {}

    def of(self, lane: str) -> Want:
        return self._wants.get(lane) or Want()

    def add(self, lane: str) -> None:
        want = self._wants.setdefault(lane, Want())
        want.waiters += 1
        want.telling = want.telling or asyncio.create_task(self._tell(lane, want))

    def remove(self, lane: str) -> None:
        want = self._wants[lane]
        want.waiters -= 1
        if not want.waiters and want.telling:
            want.telling.cancel()
            del self._wants[lane]

    async def _tell(self, lane: str, want: Want) -> None:
        """The keeper answers with a byte whenever it has changed the state."""
        loop, heard_at = asyncio.get_running_loop(), time.monotonic()
        while True:
            with socket.socket(socket.AF_UNIX) as link, suppress(OSError):
                link.setblocking(False)
                with chdir(self._path.parent):  # the whole path may be too long for a socket
                    link.connect(self._path.name)
                link.send(f"{lane}\n".encode())
                want.unheard = False
                try:
                    while await loop.sock_recv(link, 4096):
                        self._on_news()
                finally:
                    heard_at = time.monotonic()
            want.unheard = time.monotonic() - heard_at > PATIENCE
            await asyncio.sleep(REDIAL)
