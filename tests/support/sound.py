"""Audio for tests, as 16-bit mono samples. sentence.opus is piper's en_US-ljspeech-medium voice."""

import base64
import io
from pathlib import Path

import av
import numpy as np

RECORDED_AS = {
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "libmp3lame"),
    "m4a": ("ipod", "aac"),
    "ogg": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "flac": ("flac", "flac"),
}
COMPLETED = "conversation.item.input_audio_transcription.completed"


def decode(data, rate):
    resampler = av.AudioResampler("s16", "mono", rate)
    with av.open(io.BytesIO(data)) as container:
        frames = [out for frame in [*container.decode(audio=0), None] for out in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def record(samples, rate, kind="wav", *, to_rate=None, layout="mono", codec=None, options=None):
    """The samples as a file of one of the kinds that people record in."""
    container_name, usual_codec = RECORDED_AS[kind]
    output = io.BytesIO()
    frame = av.AudioFrame.from_ndarray(samples[np.newaxis], format="s16", layout="mono")
    frame.sample_rate, frame.pts = rate, 0
    with av.open(output, "w", container_name, container_options=options or {}) as container:
        stream = container.add_stream(codec or usual_codec, to_rate or rate, layout=layout)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return output.getvalue()


def sentence(rate=16000):
    return decode(Path(__file__).with_name("sentence.opus").read_bytes(), rate)


def silence(seconds, rate=16000):
    return np.zeros(int(seconds * rate), np.int16)


def stream(connection, *parts, chunk=2400):
    """Appends audio to a realtime connection of the OpenAI SDK, as a microphone would."""
    samples = np.concatenate(parts)
    for start in range(0, len(samples), chunk):
        connection.input_audio_buffer.append(audio=base64.b64encode(samples[start : start + chunk]).decode())


def receive(connection, until, count=1):
    """The events up to the `count`th of the type `until`."""
    events = []
    while len(of_type(events, until)) < count:
        # The SDK's own recv() has no time limit.
        events.append(connection.parse_event(connection._connection.recv(timeout=120)))
        assert until == "error" or events[-1].type != "error", events[-1]
    return events


def settle(connection):
    """The events caused by all that was sent so far, but for transcripts that are still being made."""
    connection.session.update(session={"type": "transcription"})
    return receive(connection, "session.updated")[:-1]


def of_type(events, kind):
    return [event for event in events if event.type.endswith(kind)]
