"""What the tts server asks of a model."""

from pathlib import Path
from typing import Protocol

from sidecars.audio import Waveform


class Engine(Protocol):
    @property
    def rate(self) -> int:
        """Of the audio that it gives."""

    @property
    def clones(self) -> bool:
        """Whether it can speak in the voice of a recording."""

    def speak(self, text: str, voice: Path | None) -> Waveform:
        """The whole of a few sentences, in the voice of a recording or else its own."""
