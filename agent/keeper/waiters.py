"""What the gateways want. One holds a connection for each lane that requests wait for, and sends only its name.

So the order of the connections is the queue, and a gateway that dies, or whose callers leave, is forgotten.
"""

from __future__ import annotations

import select
import socket
from contextlib import suppress

MOST = 512  # connections, which keeps their descriptors within what `select` takes
NAME_BYTES = 256


class Waiters:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._listener.setblocking(False)
        self._said: dict[socket.socket, bytes] = {}

    def wait(self, seconds: float) -> None:
        """Returns early when a connection has come, spoken or gone."""
        select.select([*self._said, *([self._listener] if len(self._said) < MOST else [])], [], [], seconds)

    def queue(self) -> list[str]:
        """Longest wait first. A name is only a claim: it may be no lane at all."""
        with suppress(BlockingIOError):
            while len(self._said) < MOST:
                link, _ = self._listener.accept()
                link.setblocking(False)
                self._said[link] = b""
        for link in list(self._said):
            if not self._read(link):
                del self._said[link]
                link.close()
        names = (said[:-1].decode(errors="replace") for said in self._said.values() if said.endswith(b"\n"))
        return list(dict.fromkeys(names))

    def nudge(self) -> None:
        """Have the gateways read the state now, and not at their next look."""
        self.queue()  # for those that have come meanwhile
        for link in self._said:
            with suppress(OSError):
                link.send(b"\n")

    def _read(self, link: socket.socket) -> bool:
        """Whether it is still worth keeping."""
        try:
            while len(self._said[link]) <= NAME_BYTES and (more := link.recv(NAME_BYTES)):
                self._said[link] += more
        except OSError as fault:
            return isinstance(fault, BlockingIOError)
        return False
