"""Whatever a client sends, the session answers and lives. LOBES_FUZZ=N runs the property over N sessions."""

import base64
import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from websockets.sync.client import connect

from tests.support.sound import COMPLETED, sentence


def append(audio, **fields):
    return json.dumps({"type": "input_audio_buffer.append", "audio": audio, **fields})


def update(**settings):
    return json.dumps({"type": "session.update", "session": {"audio": {"input": settings}}})


def answers(stt, messages):
    """The events that the messages cause, up to the error for a last, marked one."""
    with connect(f"ws://127.0.0.1:{stt.port}/v1/realtime", proxy=None, max_size=None) as socket:
        for message in [*messages, '{"event_id": "the end"}']:
            socket.send(message)
        events = []
        while (event := json.loads(socket.recv(60))).get("error", {}).get("event_id") != "the end":
            events.append(event)
    return events[1:]


MALFORMED = {
    "not JSON": ("{", "JSON"),
    "no object": ("[]", "object"),
    "binary": (b"\0\0", "text frames"),
    "deep": ('{"x": ' + "[" * 100_000, "JSON"),
    "lone surrogate": (r'{"type": "\ud800"}', "JSON"),
    "no type": ("{}", "Send: input_audio_buffer.append"),
    "unknown type": ('{"type": "response.create"}', "no event 'response.create'"),
    "no audio": ('{"type": "input_audio_buffer.append"}', "`audio`"),
    "audio as a number": (append(7), "$.audio"),
    "not base64": (append("!!!!"), "base64"),
    "half a sample": (append("AAAA"), "odd number"),
    "too large": (append("A" * 2**24), "smaller appends"),
    "no session": ('{"type": "session.update"}', "`session`"),
    "mu-law": (update(format={"type": "audio/pcmu"}), "audio/pcmu"),
    "rate": (update(format={"rate": 8000}), "24000 or 16000"),
    "threshold": (update(turn_detection={"threshold": 2}), "threshold"),
    "language": (update(transcription={"language": "de"}, turn_detection=None), "en, fr"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_event_gets_one_error_and_changes_nothing(stt, name):
    message, cause = MALFORMED[name]
    before, error, after = answers(stt, [update(), message, update()])
    assert error["error"]["type"] == "invalid_request_error"
    assert cause in error["error"]["message"]
    assert after["session"] == before["session"]


def test_an_error_names_the_event_that_caused_it(stt):
    [event] = answers(stt, [append("!", event_id="mine")])
    assert event["error"]["event_id"] == "mine"


def test_an_append_too_short_to_resample_is_taken(stt):
    assert answers(stt, [append(""), append("AAA=")]) == []


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def mostly(valid):
    return st.integers(0, 9).flatmap(lambda roll: anything if roll == 9 else valid)


def fields(**optional):
    return mostly(st.fixed_dictionaries({}, optional={name: mostly(value) for name, value in optional.items()}))


milliseconds = st.sampled_from([0, 1, 300, 10_000])
detection = st.none() | fields(
    threshold=st.floats(0, 1), prefix_padding_ms=milliseconds, silence_duration_ms=milliseconds
)
transcription = fields(language=st.sampled_from(["en", "fr-CA", "", "-", None]))
nested = fields(
    format=fields(rate=st.sampled_from([16000, 24000])), transcription=transcription, turn_detection=detection
)
speech = sentence(24000)
audio = st.binary() | st.integers(0, len(speech)).map(lambda length: speech[:length].tobytes())
events = st.one_of(
    st.fixed_dictionaries({"type": mostly(st.just(kind)), **{name: mostly(value) for name, value in body.items()}})
    for kind, body in {
        "input_audio_buffer.append": {"audio": audio.map(lambda data: base64.b64encode(data).decode())},
        "input_audio_buffer.commit": {"event_id": st.text()},
        "input_audio_buffer.clear": {},
        "session.update": {"session": fields(audio=fields(input=nested), turn_detection=detection)},
    }.items()
).map(json.dumps)
spliced = st.builds(lambda text, at, junk: text[:at] + junk + text[at + 1 :], events, st.integers(0, 99), st.text())


@settings(
    max_examples=int(os.environ.get("LOBES_FUZZ", "40")),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(st.one_of(events, events, events, spliced, st.binary()), min_size=3, max_size=15))
def test_any_events_leave_the_session_alive_and_its_turns_in_order(stt, messages):
    stt.engine.calls.clear()
    steps = {}
    for event in answers(stt, messages):
        assert event.get("error", {}).get("type") != "server_error"
        if "item_id" in event:
            steps.setdefault(event["item_id"], []).append(event["type"].removeprefix("input_audio_buffer."))
    turn = ["speech_started", "speech_stopped", "committed", COMPLETED]
    assert all(seen in (turn[:1], turn[:3], turn, turn[2:3], turn[2:]) for seen in steps.values())
