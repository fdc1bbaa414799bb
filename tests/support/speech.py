"""Asking the demo's real stt and tts, and judging what was heard."""

import re
from difflib import SequenceMatcher

import numpy as np
import openai

from tests.support.sound import record


def client(origin):
    return openai.OpenAI(base_url=f"{origin}/v1", api_key="none", max_retries=0, timeout=300)


def say(sdk, text, form="wav"):
    return sdk.audio.speech.create(model="tts", voice="alloy", input=text, response_format=form).content


def hear(sdk, data, **options):
    return sdk.audio.transcriptions.create(model="stt", file=("recording", data), **options).text


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def assert_words(heard, said):
    """whisper-tiny mishears a word now and then."""
    assert SequenceMatcher(None, words(heard), words(said), autojunk=False).ratio() >= 0.75, heard


def clear_take(sdk, text, form="wav"):
    """Piper never speaks a text twice alike, and slurs some takes. This is one that stt hears word for word."""
    heard = []
    for _ in range(10):
        data = say(sdk, text, form)
        heard.append(hear(sdk, record(np.frombuffer(data, np.int16), 24000) if form == "pcm" else data, language="en"))
        if words(heard[-1]) == words(text):
            return data
    raise AssertionError(heard)
