"""Decodes an uploaded recording as a stream of 16 kHz mono audio."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import IO

import av
from av.container import InputContainer

from sidecars.audio import Samples, from_frames
from sidecars.errors import Refusal
from sidecars.stt.truncation import is_truncated
from sidecars.stt.vad import RATE

MAX_BYTES = 2**30
MAX_HOURS = 8
MIN_RATE = 1000
# Tags between the frames of an mp3 fail to decode, and hold no audio. More failures than this are damage.
MAX_BAD_PACKETS = 10
# FFmpeg also reads playlists, which would have it open the files and addresses that an upload names.
CONTAINERS = "wav,w64,mp3,mov,ogg,matroska,flac,aac,aiff,caf,amr,asf"


def read(file: IO[bytes]) -> Iterator[Samples]:
    """Refuses a file that is too long or cut short before it yields anything, by a pass that decodes nothing."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise _unreadable("is empty")
    try:
        with _open(file) as container:
            if is_truncated(container, _survey(container), file, size):
                raise _unreadable("is cut short")
        with _open(file) as container:
            yield from _resample(_decode(container))
    except (av.FFmpegError, OSError):
        raise _unreadable("is not audio, or is damaged or cut short") from None


def _open(file: IO[bytes]) -> InputContainer:
    file.seek(0)
    return av.open(file, "r", options={"format_whitelist": CONTAINERS}, metadata_errors="ignore")


def _survey(container: InputContainer) -> float:
    """Where the last packet of any track ends, in seconds."""
    if not container.streams.audio or not container.streams.audio[0].codec_context:
        raise _unreadable("has no audio track that can be decoded")
    audio = container.streams.audio[0]
    heard = end = 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            length = float((packet.duration or 0) * packet.time_base)
            end = max(end, float(packet.pts * packet.time_base) + length)
            heard += length if packet.stream is audio else 0
            _check_length(heard)
    return end


def _decode(container: InputContainer) -> Iterator[av.AudioFrame]:
    seconds, failures = 0.0, 0
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            failures += 1
            if failures > MAX_BAD_PACKETS:
                raise _unreadable(f"is damaged after {seconds:.0f} s") from None
            continue
        for frame in frames:
            if frame.sample_rate < MIN_RATE:
                raise _unreadable(f"has a sample rate of {frame.sample_rate} Hz")
            seconds += frame.samples / frame.sample_rate
            _check_length(seconds)
            yield frame
    if not seconds:
        raise _unreadable("holds no audio")


def _resample(frames: Iterator[av.AudioFrame]) -> Iterator[Samples]:
    # Joined recordings change rate or channels midway, and a resampler takes one kind of frame.
    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.sample_rate)):
        resampler = av.AudioResampler("s16", "mono", RATE)
        for frame in alike:
            yield from_frames(resampler.resample(frame))
        yield from_frames(resampler.resample(None))


def _check_length(seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise Refusal(f"The recording is longer than {MAX_HOURS} hours. Send it in parts.", param="file", status=413)


def _unreadable(fault: str) -> Refusal:
    return Refusal(f"The file {fault}. Send a whole wav, mp3, m4a, ogg, webm or flac recording.", param="file")
