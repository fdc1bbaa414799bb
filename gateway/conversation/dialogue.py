"""Whose turn it is: when a response starts, and what stops it."""

import asyncio

from gateway.conversation.errands import Errands
from gateway.conversation.history import History
from gateway.conversation.items import Item, Message, Spoken, item_of
from gateway.conversation.outbox import Outbox
from gateway.conversation.protocol import (
    Cancel,
    Changes,
    CreateItem,
    CreateResponse,
    DeleteItem,
    Event,
    Json,
    RetrieveItem,
    Settings,
    Truncate,
    new_id,
    refusal,
)
from gateway.conversation.response import Response
from gateway.errors import ApiError


class Dialogue:
    def __init__(self, outbox: Outbox, errands: Errands) -> None:
        self._outbox, self._errands, self._id = outbox, errands, new_id("conv")
        self.history, self.settings = History(), Settings()
        self._lane: str | None = None
        self._response: Response | None = None  # the latest
        self.untranscribed: dict[str, tuple[Message, bool]] = {}  # turns, and whether each calls for a response
        self._transcribed = asyncio.Event()
        self._speaking = self._unanswered = False
        self._listens = False  # the microphone was open during the latest response, so the client plays it live

    @property
    def lane(self) -> str:
        return self._lane or self._errands.default_lane

    def update(self, changes: Changes) -> None:
        self.settings = self.settings.updated(changes)
        self._lane = self._errands.lane_named(changes.model) or self._lane

    def close(self) -> None:
        self._unanswered = False
        if self._response:
            self._response.cancel("client_cancelled")

    def handle(self, event: Event) -> None:
        match event:
            case CreateItem(given, previous_id):
                self.history.create(item := item_of(given), previous_id)
                self.announce(item)
            case DeleteItem(item_id):
                self.history.items.remove(self.history.find(item_id))
                self._outbox.put("conversation.item.deleted", item_id=item_id)
            case RetrieveItem(item_id):
                self._outbox.put("conversation.item.retrieved", item=self.history.find(item_id).describe())
            case Truncate(item_id, heard_ms):
                self._truncate(self.history.find(item_id), heard_ms)
            case CreateResponse(changes):
                self._respond(changes or Changes())
            case Cancel(response_id):
                if not self.running or response_id not in (None, self.running.id):
                    raise refusal("There is no such response in progress.", "response_cancel_not_active")
                self._interrupt("client_cancelled")

    def announce(self, item: Item) -> None:
        for kind in ("conversation.item.added", "conversation.item.done"):
            self._outbox.put(kind, item=item.describe(), previous_item_id=self.history.before(item))

    def audio_came(self) -> None:
        self._listens = self._listens or self.running is not None

    def speech_started(self) -> None:
        self._speaking = True
        if self.settings.interrupt_response:
            # A cough must not cost the user the answer that had yet to begin.
            self._unanswered |= bool(self.running and not self.running.output.items)
            self._interrupt("turn_detected")

    def speech_dropped(self) -> None:
        self._speaking = False
        self._answer()

    def turn_ended(self, item_id: str, *, calls_for_response: bool) -> Message:
        self._speaking = False
        self.history.add(turn := Message(id=item_id, role="user", aloud=True))
        self.untranscribed[item_id] = turn, calls_for_response
        return turn

    def transcribed(self, item_id: str, text: str) -> None:
        if item_id in self.untranscribed:
            turn, calls_for_response = self.untranscribed.pop(item_id)
            turn.text = text
            self._unanswered |= calls_for_response and bool(text.strip())
            self._transcribed.set()
            self._answer()

    def not_transcribed(self, item_id: str, error: ApiError) -> None:
        if self.running and not self.running.prompted:
            self.running.fail(error)
        self.transcribed(item_id, "")

    @property
    def running(self) -> Response | None:
        return self._response if self._response and not self._response.done else None

    def _answer(self) -> None:
        quiet = not (self._speaking or self.untranscribed or self.running)
        if quiet and self._unanswered and self.settings.create_response:
            self._respond(Changes())

    def _respond(self, changes: Changes) -> None:
        if self.running:
            message = f"{self.running.id} is in progress. Wait for response.done, or send response.cancel."
            raise refusal(message, "conversation_already_has_active_response")
        if changes.conversation not in (None, "auto") or changes.input is not None:
            raise refusal("A response follows the conversation, and joins it. Leave out `conversation` and `input`.")
        settings = self.settings.updated(changes)
        described: Json = {"conversation_id": self._id, "metadata": changes.metadata}
        self._response = Response(self.lane, settings, self.history, self._outbox, self._errands, described)
        self._unanswered = self._listens = False
        self._response.start(self._all_heard, self._answer)

    async def _all_heard(self) -> None:
        while self.untranscribed:
            self._transcribed.clear()
            await self._transcribed.wait()
        self._unanswered = False

    def _interrupt(self, reason: str) -> None:
        if self._response and (self.running or self._listens):
            self._response.cancel(reason)
            for item in self._response.output.items:
                if isinstance(item, Spoken):
                    item.stop_playing()

    def _truncate(self, item: Item, heard_ms: int) -> None:
        if not isinstance(item, Spoken):
            raise refusal(f"{item.id} is not a spoken reply, so it cannot be truncated.")
        if heard_ms > item.sent_ms + 1:
            raise refusal(f"{item.id} has {item.sent_ms:.0f} ms of audio, and audio_end_ms is past its end.")
        if self.running and item in self.running.output.items:
            self.running.cancel("client_cancelled")
        item.truncate(heard_ms)
        self._outbox.put("conversation.item.truncated", item_id=item.id, content_index=0, audio_end_ms=heard_ms)
