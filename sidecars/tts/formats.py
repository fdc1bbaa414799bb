"""Encodes speech as 24 kHz mono, a piece at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import av
from av.container import OutputContainer
from msgspec import Struct

from sidecars.audio import Samples, to_frame

RATE = 24000
FRAME = 8192  # samples; atempo's buffers are many times the size of the frame that it is given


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


class Encoder:
    def __init__(self, container: OutputContainer, form: Format, rate: int, speed: float) -> None:
        stream = container.add_stream(form.codec, RATE, layout="mono", bit_rate=form.bit_rate)
        assert isinstance(stream, av.AudioStream)
        self._container, self._stream, self._rate = container, stream, rate
        self._tempo = None if speed == 1 else _tempo(rate, speed)

    def write(self, samples: Samples) -> None:
        for start in range(0, len(samples), FRAME):
            self._encode(to_frame(samples[start : start + FRAME], self._rate))

    def flush(self) -> None:
        """Writes what the filters and the codec still hold. Nothing can follow."""
        self._encode(None)

    def _encode(self, frame: av.AudioFrame | None) -> None:
        for each in _filtered(self._tempo, frame) if self._tempo else [frame]:
            self._container.mux(self._stream.encode(each))


@contextmanager
def encoder(file: IO[bytes], form: Format, rate: int, speed: float) -> Iterator[Encoder]:
    """On leaving, FFmpeg goes back in `file` to put the true length in the header."""
    # Without the encoder's tag a wav has the plain 44-byte header that simple players assume.
    with av.open(file, "w", form.container, container_options={"fflags": "+bitexact"}) as container:
        yield Encoder(container, form, rate, speed)


def _tempo(rate: int, speed: float) -> av.filter.Graph:
    """Keeps the pitch. One atempo filter slows down by half at most, so two share the work."""
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="s16", layout="mono", sample_rate=rate)
    steps = [graph.add("atempo", str(math.sqrt(speed))) for _ in range(2)]
    graph.link_nodes(source, *steps, graph.add("abuffersink")).configure()
    return graph


def _filtered(graph: av.filter.Graph, frame: av.AudioFrame | None) -> Iterator[av.AudioFrame | None]:
    """None ends the audio, going in and coming out."""
    graph.push(frame)
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            filtered = graph.pull()
            assert isinstance(filtered, av.AudioFrame)
            filtered.pts = None
            yield filtered
    if frame is None:
        yield None
