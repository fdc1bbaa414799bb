"""A conversation without its sockets, for the orders of events that real ones give only now and then."""

import asyncio
import json

import pytest

from gateway.conversation.conversation import Conversation
from gateway.conversation.errands import Choice, Chunk, Delta
from gateway.errors import ApiError


class Errands:
    """A model that writes `words` sentences and then stalls, and a voice that waits for `spoken`."""

    def __init__(self, words):
        self.words, self.spoken = words, asyncio.Event()

    def lane_named(self, model):
        return model

    def context_of(self, lane):
        return 0

    async def chat(self, lane, requests):
        for _ in range(self.words):
            yield Chunk([Choice(Delta("Yes. "))])
        await asyncio.Future()

    async def speak(self, text, settings):
        await self.spoken.wait()
        return bytes(4800)


class Bare:
    """Its stt greets it, and then says nothing."""

    def __init__(self, words=1):
        self.errands = Errands(words)
        self.conversation = Conversation(self.errands, "cortex")
        self.conversation.takes_from_stt('{"type": "session.created", "session": {"type": "transcription"}}')

    async def send(self, kind, **fields):
        await self.conversation.takes_from_client(json.dumps({"type": kind, **fields}))

    async def respond(self, **response):
        self.conversation.lose_stt(ApiError(502, "upstream_unavailable", "Gone."))
        await self.send("response.create", response=response)
        self.conversation.regain_stt()
        await asyncio.sleep(0.01)

    async def kinds(self):
        kinds = []

        async def note(event):
            kinds.append(json.loads(event)["type"])

        with pytest.raises(TimeoutError):
            await asyncio.wait_for(self.conversation.outbox.deliver(note), 0.05)
        return kinds


def test_a_clause_that_is_ready_as_its_response_is_cancelled_is_not_sent():
    async def scene():
        bare = Bare()
        await bare.respond()
        bare.errands.spoken.set()
        bare.conversation.takes_from_stt('{"type": "input_audio_buffer.speech_started"}')
        return await bare.kinds()

    assert asyncio.run(scene())[-1] == "response.done"


def test_a_cancel_does_not_wait_for_an_stt_that_hangs():
    async def scene():
        bare = Bare()
        await bare.respond()
        await bare.send("input_audio_buffer.clear")
        await bare.send("response.cancel")
        return await bare.kinds()

    assert asyncio.run(scene())[-1] == "response.done"


def test_a_text_reply_waits_for_a_client_that_does_not_read():
    async def scene():
        bare = Bare(words=5000)
        await bare.respond(output_modalities=["text"])
        return bare.conversation.outbox.size

    assert asyncio.run(scene()) < 50_000
