"""Encodes speech as 24 kHz mono."""

import io
import math
from collections.abc import Iterator

import av
from msgspec import Struct

from sidecars.audio import Samples, to_frame

RATE = 24000


class Format(Struct, frozen=True):
    container: str
    codec: str
    content_type: str
    bit_rate: int = 0


FORMATS = {
    "wav": Format("wav", "pcm_s16le", "audio/wav"),
    "pcm": Format("s16le", "pcm_s16le", "audio/pcm"),
    "mp3": Format("mp3", "libmp3lame", "audio/mpeg", 96_000),
    "opus": Format("ogg", "libopus", "audio/ogg", 48_000),
    "flac": Format("flac", "flac", "audio/flac"),
}


def encode(samples: Samples, rate: int, form: Format, speed: float) -> bytes:
    output = io.BytesIO()
    # Without the encoder's tag a wav has the plain 44-byte header that simple players assume.
    with av.open(output, "w", form.container, container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream(form.codec, RATE, layout="mono", bit_rate=form.bit_rate)
        assert isinstance(stream, av.AudioStream)
        whole = to_frame(samples, rate)
        for frame in [whole] if speed == 1 else _stretched(whole, speed):
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return output.getvalue()


def _stretched(frame: av.AudioFrame, speed: float) -> Iterator[av.AudioFrame]:
    """Keeps the pitch. One atempo filter slows down by half at most, so two share the work."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="s16", layout="mono", sample_rate=frame.sample_rate)
    steps = [graph.add("atempo", str(math.sqrt(speed))) for _ in range(2)]
    graph.link_nodes(source, *steps, graph.add("abuffersink")).configure()
    graph.push(frame)
    graph.push(None)
    while True:
        try:
            stretched = graph.pull()
        except av.EOFError:
            return
        assert isinstance(stretched, av.AudioFrame)
        stretched.pts = None
        yield stretched
