"""Step 3: a lane takes clients' requests only after it has answered a real one through the gateway.

This asks whether the lane works, never whether its answer is good.
"""

from __future__ import annotations

import json
import math

from agent import http
from agent.deployment import Deployment
from agent.errors import StepFailed
from agent.files import SAMPLE, Json
from agent.gateway_control import GatewayControl

ANSWER_SECONDS = 300  # the first request may compile kernels
_TOOL = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def verify(deployment: Deployment, release: str, lane: str) -> Json:
    manifest = deployment.release(release)
    gateway, service = GatewayControl(deployment, manifest), manifest.lanes[lane]
    gateway.reload()
    entry = deployment.catalog()["lanes"][lane]
    try:
        getattr(_Probe(gateway, lane, entry["model"]["tools"], service.thinks), entry["task"])()
    except (StepFailed, LookupError, TypeError) as failure:
        cause = failure if isinstance(failure, StepFailed) else f"its reply is malformed ({failure!r})"
        log = deployment.runtime(manifest).log(service)
        raise StepFailed(f"{lane} is healthy but cannot answer: {cause}\nIts log ends:\n{log}") from None
    changed = deployment.mark(lane, None)
    gateway.reload()
    return {"changed": changed, "verified": lane}


class _Probe:
    """One method for each task."""

    def __init__(self, gateway: GatewayControl, lane: str, tools: bool, thinks: bool) -> None:
        self.gateway, self.lane, self.tools, self.thinks = gateway, lane, tools, thinks

    def generate(self) -> None:
        _expect(self._chat("Say hello.", max_tokens=8)["content"], "it said nothing")
        if self.tools:
            choice = {"type": "function", "function": {"name": _TOOL["name"]}}
            tools = [{"type": "function", "function": _TOOL}]
            message = self._chat("What is the weather in Paris?", max_tokens=128, tools=tools, tool_choice=choice)
            _expect(message.get("tool_calls"), "it made no tool call when told to")

    def embed(self) -> None:
        vector = self._json("/v1/embeddings", input="hello").json()["data"][0]["embedding"]
        _expect(any(vector) and all(map(math.isfinite, vector)), "its embedding is empty or NaN")

    def rerank(self) -> None:
        results = self._json("/v1/rerank", query="a pet", documents=["a cat", "a tax form"]).json()["results"]
        scores = [result["relevance_score"] for result in results]
        _expect(len(scores) == 2 and all(map(math.isfinite, scores)), "its scores are missing or NaN")

    def stt(self) -> None:
        reply = self._post("/v1/audio/transcriptions", *multipart((self.gateway.deployment.root / SAMPLE).read_bytes()))
        _expect(reply.json()["text"], "it heard nothing in a spoken sentence")

    def tts(self) -> None:
        audio = self._json("/v1/audio/speech", input="Hello.").body
        _expect(audio.startswith(b"RIFF") and len(audio) > 1000, "it returned no audio")

    def _chat(self, text: str, **options: object) -> Json:
        if self.thinks:  # a short answer would otherwise be spent on thinking
            options["chat_template_kwargs"] = {"enable_thinking": False}
        reply = self._json("/v1/chat/completions", messages=[{"role": "user", "content": text}], **options)
        return dict(reply.json()["choices"][0]["message"])

    def _json(self, path: str, **body: object) -> http.Reply:
        return self._post(path, json.dumps({"model": self.lane, **body}).encode(), "application/json")

    def _post(self, path: str, body: bytes, content_type: str) -> http.Reply:
        headers = {"Content-Type": content_type, "X-Lobes-Override": "true"}
        reply = http.request(self.gateway.url + path, self.gateway.key, body, headers, ANSWER_SECONDS)
        _expect(reply.status == 200, str(reply))
        stood_in = "x-lobes-proxied-by" in reply.headers or reply.headers.get("x-lobes-tier-reason") == "fallback"
        _expect(not stood_in, "it failed, and a replica or another lane answered in its place")
        return reply


def multipart(wav: bytes) -> tuple[bytes, str]:
    """The body and content type of an upload."""
    head = b'--lobes-upload\r\nContent-Disposition: form-data; name="file"; filename="audio.wav"\r\n\r\n'
    return head + wav + b"\r\n--lobes-upload--\r\n", "multipart/form-data; boundary=lobes-upload"


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise StepFailed(otherwise)
