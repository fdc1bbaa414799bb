"""The events on their way to a client. Queueing one never waits, so a change and its events are one step."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from gateway.conversation.protocol import new_id
from gateway.errors import ApiError


class Outbox:
    def __init__(self) -> None:
        self.size = 0
        self._events: asyncio.Queue[str] = asyncio.Queue()
        self._sent = asyncio.Event()

    def put(self, kind: str, /, **fields: object) -> None:
        event = msgspec.json.encode({"event_id": new_id("event"), **fields, "type": kind}).decode()
        self.size += len(event)
        self._events.put_nowait(event)

    def error(self, error: ApiError, event_id: str | None = None) -> None:
        self.put("error", error={**error_of(error), "message": str(error), "param": None, "event_id": event_id})

    async def below(self, size: int) -> None:
        while self.size > size:
            self._sent.clear()
            await self._sent.wait()

    async def deliver(self, send: Callable[[str], Awaitable[None]]) -> None:
        while True:
            event = await self._events.get()
            await send(event)
            self.size -= len(event)
            self._sent.set()


def error_of(error: ApiError) -> dict[str, str]:
    return {"type": "server_error" if error.status >= 500 else "invalid_request_error", "code": error.code}
