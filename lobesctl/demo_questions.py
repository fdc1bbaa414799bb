"""The demo's questions: one real request to each role, as any client would send it."""

import asyncio
import base64
import json
import math
import re
import struct
import wave
import zlib
from pathlib import Path

from agent import http
from agent.verify import ANSWER_SECONDS
from contract import samples
from lobesctl.demo_talk import RATE, talk
from lobesctl.errors import Failure

QUESTION = "What is the capital of France?"
SPOKEN = "Tell me the capital of France."  # whisper-tiny often mishears this voice's "What is"
SENTENCE = "The quick brown fox jumps over the lazy dog."
DOCUMENTS = ["Bananas are yellow.", "Paris is the capital of France.", "The train leaves at noon."]


class Questions:
    """One method for each role. Each returns what was asked, and the answer."""

    def __init__(self, url: str, key: str | None, recording: Path) -> None:
        self.url, self.key, self.recording = url, key, recording

    def cortex(self) -> tuple[str, str]:
        return QUESTION, self._chat("cortex", QUESTION)

    def senses(self) -> tuple[str, str]:
        question = "What colour is this picture?"
        picture = {"url": f"data:image/png;base64,{base64.b64encode(plain_png(200, 20, 20)).decode()}"}
        content = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": question}]
        return f"{question} (a red square)", self._chat("senses", content)

    def embedder(self) -> tuple[str, str]:
        reply = self._send(samples.embed("embedder", ["cat", "kitten", "invoice"])).json()
        cat, kitten, invoice = (entry["embedding"] for entry in reply["data"])
        answer = (
            f"{len(cat)} dimensions; cat-kitten {_cosine(cat, kitten):.2f}, cat-invoice {_cosine(cat, invoice):.2f}"
        )
        return "How alike are cat, kitten and invoice?", answer

    def reranker(self) -> tuple[str, str]:
        best = self._send(samples.rerank("reranker", QUESTION, DOCUMENTS)).json()["results"][0]
        answer = f"{DOCUMENTS[best['index']]} ({best['relevance_score']:.2f})"
        return f"Which of {len(DOCUMENTS)} documents answers: {QUESTION}", answer

    def tts(self) -> tuple[str, str]:
        self.recording.write_bytes(self._send(samples.speak("tts", SENTENCE)).body)
        return f"Say: {SENTENCE}", str(self.recording)

    def stt(self) -> tuple[str, str]:
        reply = self._send(samples.transcribe("stt", self.recording.read_bytes()))
        return f"What is said in {self.recording.name}?", reply.json()["text"].strip()

    def realtime(self) -> tuple[str, str]:
        ask = json.dumps({"model": "tts", "input": SPOKEN, "response_format": "pcm"}).encode()
        question = self._send(samples.Sample("/v1/audio/speech", ask)).body
        exchange, reply = asyncio.run(talk(self.url, self.key, question)), self.recording.with_name("reply.wav")
        with wave.open(str(reply), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(exchange.audio)
        return f"Asked aloud: {exchange.heard}", f"{first_sentence(exchange.said)} ({reply})"

    def _chat(self, role: str, content: object) -> str:
        reply = self._send(samples.chat(role, content, max_tokens=32, temperature=0))
        return first_sentence(reply.json()["choices"][0]["message"]["content"])

    def _send(self, sample: samples.Sample) -> http.Reply:
        # Loading models onto a small machine is itself the pressure that would shed these requests.
        headers = {"Content-Type": sample.content_type, "X-Lobes-Override": "true"}
        reply = http.request(self.url + sample.path, self.key, sample.body, headers, ANSWER_SECONDS)
        if reply.status != 200:
            raise Failure(f"{self.url}{sample.path} gave {reply}")
        return reply


def first_sentence(text: str) -> str:
    """Small models ramble on until they are cut off."""
    return re.split(r"(?<=[.!?]) ", " ".join(text.split()))[0]


def plain_png(red: int, green: int, blue: int, side: int = 64) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    rows = (b"\0" + bytes([red, green, blue]) * side) * side
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def _cosine(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / (math.hypot(*a) * math.hypot(*b))
