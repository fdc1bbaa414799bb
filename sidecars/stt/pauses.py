"""Cuts audio of any length into pieces that a model can take, between words."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct

from sidecars.audio import Samples, join
from sidecars.stt.vad import FRAME, RATE, Frame, Vad

# In frames. The longest piece, with the last few samples of a recording, fits whisper's window of 30 s.
LONGEST = 30 * RATE // FRAME
SHORTEST = 10 * RATE // FRAME
# Far below the threshold of a realtime turn: here a doubt should cost an inference, never a word.
MAYBE_SPEECH = 0.2
# Weighs half a second around a cut, most at its middle, so that a pause beats the closure of a consonant.
AROUND = np.hanning(17)


class Piece(Struct, frozen=True):
    samples: Samples
    spoken: bool


def cut_at_pauses(audio: Iterable[Samples]) -> Iterator[Piece]:
    """Every sample is in exactly one piece."""
    vad = Vad()
    frames: list[Frame] = []
    for samples in audio:
        for frame in vad.frames(samples):
            frames.append(frame)
            if len(frames) == LONGEST:
                cut = _quietest(frames)
                yield _piece(frames[:cut])
                del frames[:cut]
    yield _piece([*frames, Frame(vad.rest(), 0)])


def _quietest(frames: list[Frame]) -> int:
    """The clearest pause; of equally clear ones the last, since fewer pieces are faster."""
    speech = np.convolve([frame.speech for frame in frames], AROUND / AROUND.sum(), "valid")[SHORTEST:]
    clearest = np.flatnonzero(speech <= speech.min() + 0.02)
    return SHORTEST + int(clearest[-1]) + len(AROUND) // 2


def _piece(frames: list[Frame]) -> Piece:
    return Piece(join(frame.samples for frame in frames), any(frame.speech >= MAYBE_SPEECH for frame in frames))
