"""Stands between a client and stt. It lets all pass untouched until the client asks for answers."""

import asyncio
from contextlib import suppress
from functools import partial

from gateway.conversation import protocol
from gateway.conversation.dialogue import Dialogue
from gateway.conversation.errands import Errands
from gateway.conversation.hearing import Heard, Hearing
from gateway.conversation.link import Link
from gateway.conversation.outbox import Outbox
from gateway.conversation.protocol import Cancel, Changes, Envelope, Event, Opening, Truncate, Update, refusal
from gateway.errors import ApiError

ASKING = ("response.create", "conversation.item.create")
MOST_UNREAD = 2**20  # of events; past it, a client that does not read is not read either
MOST_WAITING = 8 * 2**20  # of events that wait for stt
STEP_BYTES = 1024  # what the smallest of them costs


class Conversation:
    def __init__(self, errands: Errands, model: str | None) -> None:
        self.outbox, self.link, self._errands = Outbox(), Link(), errands
        self._dialogue = Dialogue(self.outbox, errands)
        self._hearing = Hearing(self._dialogue, self.link, self.outbox)
        self._dialogue.update(Changes(model=model))
        self.active = False
        self._asked = errands.lane_named(model) is not None
        self._greeted = asyncio.Event()
        self._id: str | None = None  # None, if the server behind is no transcriber and holds conversations itself
        self._accepted = self._catching_up = False

    @property
    def size(self) -> int:
        postponed = sum(map(len, self._hearing.postponed))
        return self._dialogue.history.size + self.outbox.size + self.link.size + postponed

    @property
    def awaits_stt(self) -> bool:
        return self.active and (self.link.waits or bool(self._dialogue.untranscribed))

    async def takes_from_client(self, message: str) -> bool:
        """If not, the message is for stt. If so, `link.outgoing` has what is."""
        envelope = Envelope()
        try:
            envelope = protocol.decode(message, Envelope)
            if envelope.type == protocol.APPEND:
                self._hearing.count(len(envelope.audio) - len('""'))
            if not self.active and (self._asked or self._asks(envelope.type, message)):
                await self._greeted.wait()
                self._take_over()
            if self.active:
                self._receive(envelope, message)
        except ApiError as error:
            if self.active:
                self.outbox.error(error, envelope.event_id)
        taken = self.active
        await self.outbox.below(MOST_UNREAD)
        return taken

    def takes_from_stt(self, message: str) -> bool:
        """If not, the message is for the client."""
        if self._greeted.is_set() and self._id is None:
            return False
        heard = Heard()
        with suppress(ApiError):
            heard = protocol.decode(message, Heard)
        if not self._greeted.is_set():
            self._greet(heard)
        elif heard.type == "session.updated":
            self._hearing.listening = heard.session.audio.input
            self._accepted = self.active and not self._catching_up
            if self._catching_up:
                self._describe("session.updated")
        elif not self.active:
            self._hearing.overhear(heard)
        elif heard.type not in ("", "session.created"):
            self._hearing.hear(heard, message)
        return self.active

    def lose_stt(self, cause: ApiError) -> None:
        message = f"{cause} The session goes on, and hears again once stt is back."
        self._hearing.lose(ApiError(cause.status, cause.code, message))

    def regain_stt(self) -> None:
        self._hearing.resume()
        self.link.then(partial(setattr, self, "_accepted", False))

    def close(self) -> None:
        self._dialogue.close()

    def _greet(self, heard: Heard) -> None:
        self._greeted.set()
        if (heard.type, heard.session.type) == ("session.created", "transcription"):
            self._id, self._hearing.listening = heard.session.id or protocol.new_id("sess"), heard.session.audio.input
            if self._asked:
                self.active = True
                self._describe("session.created")

    def _asks(self, kind: str, message: str) -> bool:
        """Whether a client that has only had transcripts now wants answers. Its settings count from the start."""
        if kind != "session.update":
            return kind in ASKING
        wish = protocol.decode(message, Opening).session
        wants = wish.turn_flag("create_response") or self._errands.lane_named(wish.model)
        if wants and wish.type != "transcription":
            return True
        self._dialogue.update(protocol.decode(message, Update).session)
        return False

    def _take_over(self) -> None:
        """stt still owes the answers to what it has been sent."""
        if self._id is None or self.active:
            return
        self.active = self._catching_up = self._hearing.by_hand = True

        def caught_up() -> None:
            self._catching_up = self._hearing.by_hand = False

        self.link.then(caught_up)

    def _receive(self, envelope: Envelope, message: str) -> None:
        link, size = self.link, len(message) + STEP_BYTES
        if envelope.type == protocol.APPEND:
            self._dialogue.audio_came()
            link.send(message)
        elif link.size > MOST_WAITING:
            raise refusal("Too many events wait for stt. Send this one again when the earlier ones are answered.")
        elif envelope.type in (protocol.COMMIT, protocol.CLEAR) and not link.up:
            raise ApiError(503, "backend_unavailable", "stt is down, so there is no buffer. Try again shortly.")
        elif envelope.type in (protocol.COMMIT, protocol.CLEAR):
            link.then(partial(setattr, self._hearing, "by_hand", True), size=size)
            link.send(message)
            link.then(partial(setattr, self._hearing, "by_hand", False))
        elif isinstance(event := protocol.parse(message, envelope.type), Update):
            if not link.up and event.session.listening:
                self._hearing.postpone(event.session.listening)
            link.send(message)
            link.then(partial(self._update, event.session), size=size)
        elif (urgent := isinstance(event, Cancel | Truncate)) and self._dialogue.running:
            self._dialogue.handle(event)
        else:
            link.then(partial(self._handle, event, envelope.event_id), after_stt=not urgent, size=size)

    def _update(self, changes: Changes) -> None:
        """It holds whole or not at all, and stt has had its say on `audio.input`."""
        if self._accepted or not self.link.up:
            self._dialogue.update(changes)
            self._describe("session.updated")
        self._accepted = False

    def _handle(self, event: Event, event_id: str | None) -> None:
        try:
            self._dialogue.handle(event)
        except ApiError as error:
            self.outbox.error(error, event_id)

    def _describe(self, kind: str) -> None:
        session = {"type": "realtime", "object": "realtime.session", "id": self._id, "model": self._dialogue.lane}
        self.outbox.put(kind, session=session | self._dialogue.settings.of_session(self._hearing.listening))
