"""Tells a recording that was cut short, which FFmpeg plays without complaint, by what its container promised."""

from typing import IO

import av
from av.container import InputContainer

# A recorder that cannot seek back to its header states a size of at least this, to mean "unknown".
UNKNOWN_SIZE = 2**31 - 2**20
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


def is_truncated(container: InputContainer, end: float, file: IO[bytes], size: int) -> bool:
    """`end` is where its packets end, in seconds."""
    file.seek(0)
    match container.format.name.partition(",")[0]:
        case "wav":
            # Some writers count the header twice.
            return size + 64 < int.from_bytes(file.read(8)[4:], "little") < UNKNOWN_SIZE
        case "matroska":
            return size < _matroska_size(file.read(256)) < UNKNOWN_SIZE
        case "ogg":
            return size < _ogg_size(file)
        # An mp3 that states its duration also states a start. For the others FFmpeg guesses from the bit rate.
        case "mp3" if not container.streams.audio[0].start_time:
            return False
        case "mp3" | "mov" | "flac":
            return end + 0.5 < (container.duration or 0) / av.time_base
    return False


def _matroska_size(header: bytes) -> int:
    """Bytes, since browsers' tools write a duration by the clock. A size's leading zeros give its own width."""
    at = header.find(MATROSKA_SEGMENT) + len(MATROSKA_SEGMENT)
    width = 9 - int.from_bytes(header[at : at + 1], "big").bit_length()
    unknown = 2 ** (7 * width) - 1
    size: int = int.from_bytes(header[at : at + width], "big") & unknown
    return 0 if size == unknown or MATROSKA_SEGMENT not in header else at + width + size


def _ogg_size(file: IO[bytes]) -> int:
    """Ogg states no length, but each page does: a header of 27 bytes, then the sizes of its segments."""
    end = 0
    while (header := file.read(27)).startswith(b"OggS"):
        segments = header[-1]
        end = file.seek(end + 27 + segments + sum(file.read(segments)))
    return end
