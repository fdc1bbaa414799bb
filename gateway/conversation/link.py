"""A conversation's messages to stt, and the order between stt's events and the client's.

A client that sends audio and then asks for a response means that audio too. So such a step waits until stt has
answered a mark: an event that it does not know, and refuses in its turn by `event_id`.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from gateway.conversation.protocol import new_id


@dataclass(slots=True)
class Step:
    action: Callable[[], None]
    mark: str | None
    size: int


class Link:
    def __init__(self) -> None:
        self.outgoing: deque[str] = deque()
        self.up = True
        self.size = 0  # of the events whose steps wait
        self._steps: deque[Step] = deque()
        self._unmarked = True  # stt may be busy with something that no mark follows

    @property
    def waits(self) -> bool:
        return bool(self._steps)

    def send(self, message: str) -> None:
        if self.up:
            self.outgoing.append(message)
            self._unmarked = True

    def then(self, action: Callable[[], None], *, after_stt: bool = True, size: int = 0) -> None:
        """Act after the earlier steps, and after stt has dealt with all that it was sent."""
        mark = new_id("mark") if after_stt and self._unmarked and self.up else None
        if mark:
            self.outgoing.append(msgspec.json.encode({"type": "lobes.mark", "event_id": mark}).decode())
            self._unmarked = False
        self._steps.append(Step(action, mark, size))
        self.size += size
        self._advance()

    def reached(self, event_id: str | None) -> bool:
        """Whether an error of stt's was its answer to a mark."""
        if not (event_id and self._steps and self._steps[0].mark == event_id):
            return False
        self._steps[0].mark = None
        self._advance()
        return True

    def drop(self) -> None:
        self.up = False
        self.outgoing.clear()
        self._advance()

    def _advance(self) -> None:
        while self._steps and not (self._steps[0].mark and self.up):
            step = self._steps.popleft()
            self.size -= step.size
            step.action()
