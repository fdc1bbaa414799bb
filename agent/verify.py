"""An instance takes clients' requests only after it has answered a real one.

This asks whether it works, never whether its answer is good.
"""

from __future__ import annotations

import math

from agent import http
from agent.errors import StepFailed
from contract import samples
from contract.catalog import Lane
from contract.release import Service
from contract.stored import Json

ANSWER_SECONDS = 300  # the first request may compile kernels


def verify(lane: Lane, service: Service) -> None:
    """Raises StepFailed with the cause."""
    if service.rank:
        return  # its head's answer will prove it
    try:
        if lane.task == "generate":
            _generate(lane, service)
        else:
            _CHECKS[lane.task](_send(lane, samples.smallest(lane.task, lane.model.id)))
    except (LookupError, TypeError, AttributeError) as failure:
        raise StepFailed(f"its reply is malformed ({failure!r})") from None


def _generate(lane: Lane, service: Service) -> None:
    options: Json = {"temperature": 0} | (samples.NO_THINKING if service.thinks else {})  # so that luck decides nothing
    for model, fields in {lane.model.id: lane.fields, **lane.adapters}.items():
        message = _choice(lane, samples.chat(model, "Say hello.", max_tokens=8, **options | fields))["message"]
        _expect(any(map(message.get, ("content", "reasoning_content", "reasoning"))), f"{model} said nothing")
    if lane.model.tools and service.forces_tools:
        choice = _choice(lane, samples.tool_call(lane.model.id, **options | lane.fields))
        _expect(choice["message"].get("tool_calls") or _was_calling(choice), "it made no tool call when told to")


def _was_calling(choice: Json) -> bool:
    """vLLM leaves the arguments of a forced call free, and a small model may run on in them until it is cut off.

    The unfinished call then comes back as text, or is dropped.
    """
    text = choice["message"].get("content")
    return choice.get("finish_reason") == "length" and (not text or samples.TOOL in text)


def _embedded(reply: http.Reply) -> None:
    vector = reply.json()["data"][0]["embedding"]
    _expect(any(vector) and all(map(math.isfinite, vector)), "its embedding is empty or NaN")


def _ranked(reply: http.Reply) -> None:
    scores = [result["relevance_score"] for result in reply.json()["results"]]
    _expect(len(scores) == 2 and all(map(math.isfinite, scores)), "its scores are missing or NaN")


def _heard(reply: http.Reply) -> None:
    _expect(reply.json()["text"], "it heard nothing in a spoken sentence")


def _spoken(reply: http.Reply) -> None:
    _expect(reply.body.startswith(b"RIFF") and len(reply.body) > 1000, "it returned no audio")


_CHECKS = {"embed": _embedded, "rerank": _ranked, "stt": _heard, "tts": _spoken}


def _choice(lane: Lane, sample: samples.Sample) -> Json:
    return dict(_send(lane, sample).json()["choices"][0])


def _send(lane: Lane, sample: samples.Sample) -> http.Reply:
    headers = {"Content-Type": sample.content_type}
    reply = http.request(lane.url + sample.path, None, sample.body, headers, ANSWER_SECONDS)
    _expect(reply.status == 200, str(reply))
    return reply


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise StepFailed(otherwise)
