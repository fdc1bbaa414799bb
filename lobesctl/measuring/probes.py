"""The requests that time a lane. Each function makes one, and returns the figures that it showed."""

import io
import secrets
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import msgspec
import requests

from contract import samples
from contract.samples import SENTENCE, Sample
from lobesctl.errors import Failure
from lobesctl.gateways import GatewayClient

Figures = dict[str, float | None]

DECODE_TOKENS = 64
PREFILL_TOKENS = 1024
BATCH_SIZE = 16
TOKENS_A_SENTENCE = 16


class Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int


class Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class Choice(msgspec.Struct):
    delta: Delta = msgspec.field(default_factory=Delta)


class Completion(msgspec.Struct):
    """A whole reply, or one chunk of a stream."""

    choices: list[Choice] = []
    usage: Usage | None = None
    error: Any = None

    @property
    def has_token(self) -> bool:
        return any(any(msgspec.structs.astuple(choice.delta)) for choice in self.choices)


@dataclass(frozen=True)
class Subject:
    """What is being timed: a role or a lane, by the name that the gateway knows."""

    gateway: GatewayClient
    name: str
    context: int
    timeout: float

    @contextmanager
    def post(self, sample: Sample) -> Iterator[requests.Response]:
        # The override gets figures from a host under pressure too, which is when an operator wants them.
        headers = {"Content-Type": sample.content_type, "X-Lobes-Override": "true"}
        with self.gateway.request("POST", sample.path, headers, self.timeout, data=sample.body) as reply:
            if reply.headers.get("X-Lobes-Tier-Reason") == "fallback":
                raise Failure("another lane answered in its place. `lobesctl doctor` says why.")
            yield reply

    def timed(self, sample: Sample) -> tuple[float, bytes]:
        start = perf_counter()
        with self.post(sample) as reply:
            content = reply.content
            return perf_counter() - start, content


def fresh(text: str) -> str:
    """The text behind a nonce, so that no cache knows its prefix."""
    return f"{secrets.token_hex(4)} {text}"


def chat(subject: Subject, prompt: str, max_tokens: int, **options: object) -> Sample:
    return samples.chat(subject.name, fresh(prompt), max_tokens=max_tokens, **samples.NO_THINKING, **options)


def stream(subject: Subject, tokens: int) -> tuple[list[float], Usage | None]:
    """The seconds from the request to each piece of text."""
    prompt = "Write a long story about a lighthouse."
    sample = chat(subject, prompt, tokens, stream=True, stream_options={"include_usage": True})
    arrivals, usage = [], None
    start = perf_counter()
    with subject.post(sample) as reply:
        for line in reply.iter_lines():
            data = line.removeprefix(b"data:").strip()
            if not line.startswith(b"data:") or data == b"[DONE]":
                continue
            chunk = msgspec.json.decode(data, type=Completion)
            if chunk.error:
                raise Failure("its stream ended in an error. `lobesctl logs` shows the lane's side.")
            if chunk.has_token:
                arrivals.append(perf_counter() - start)
            usage = chunk.usage or usage
    if not arrivals:
        raise Failure("its reply was empty. `lobesctl logs` shows the lane's side.")
    return arrivals, usage


def decode(subject: Subject, tokens: int = DECODE_TOKENS) -> Figures:
    arrivals, usage = stream(subject, tokens)
    # A chunk may hold several tokens, as with speculative decoding, so only `usage` can count them.
    decoding = arrivals[-1] - arrivals[0]
    rate = (usage.completion_tokens - 1) / decoding if usage and decoding else None
    return {"ttft_ms": arrivals[0] * 1000, "decode_tps": rate}


def prefill(subject: Subject) -> Figures:
    sentences = min(PREFILL_TOKENS, subject.context // 2 or PREFILL_TOKENS) // TOKENS_A_SENTENCE
    seconds, content = subject.timed(chat(subject, " ".join([SENTENCE] * sentences), 1))
    usage = msgspec.json.decode(content, type=Completion).usage
    return {"prefill_tps": usage.prompt_tokens / seconds if usage else None}


def generate(subject: Subject) -> Figures:
    return decode(subject) | prefill(subject)


def wake(subject: Subject) -> Figures:
    return decode(subject, tokens=8)


def batch() -> list[str]:
    return [fresh(SENTENCE) for _ in range(BATCH_SIZE)]


def pool(subject: Subject, sample: Sample) -> Figures:
    seconds, _ = subject.timed(sample)
    return {"reqs_per_sec": 1 / seconds, "docs_per_sec": BATCH_SIZE / seconds, "latency_ms": seconds * 1000}


def embed(subject: Subject) -> Figures:
    return pool(subject, samples.embed(subject.name, batch()))


def rerank(subject: Subject) -> Figures:
    return pool(subject, samples.rerank(subject.name, fresh("Who lit the lamp?"), batch()))


def against_real_time(seconds: float, sound: bytes) -> Figures:
    with wave.open(io.BytesIO(sound)) as wav:
        # A WAV that was streamed declares no true length, so count what it holds.
        duration = len(wav.readframes(len(sound))) / (wav.getframerate() * wav.getnchannels() * wav.getsampwidth())
    if not duration:
        raise Failure("its reply held no sound. `lobesctl logs` shows the lane's side.")
    return {"rtf": seconds / duration, "latency_ms": seconds * 1000, "duration_ms": duration * 1000}


def transcribe(subject: Subject) -> Figures:
    sound = samples.recording()
    seconds, _ = subject.timed(samples.transcribe(subject.name, sound))
    return against_real_time(seconds, sound)


def speak(subject: Subject) -> Figures:
    return against_real_time(*subject.timed(samples.speak(subject.name, SENTENCE)))
