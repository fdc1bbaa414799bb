"""Piper on a CPU. piper-tts is GPL-3.0: it is installed on the host, and only this process loads it."""

import re
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from sidecars.audio import Waveform
from sidecars.errors import Refusal

SENTENCE_GAP_SECONDS = 0.2


class Piper:
    def __init__(self, model: str, voice: str) -> None:
        locale, speaker, quality = voice.split("-")
        name = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
        self._voice = PiperVoice.load(hf_hub_download(model, name), hf_hub_download(model, f"{name}.json"))
        self.rate = int(self._voice.config.sample_rate)

    def speak(self, text: str, voice: Path | None) -> Waveform:
        if voice:
            raise Refusal("piper cannot clone a voice. Leave out `voice`, or run tts on a GPU.", param="voice")
        # Piper runs sentences together, and reads what stands in [[ ]] as phonemes.
        gap = np.zeros(int(SENTENCE_GAP_SECONDS * self.rate), np.float32)
        sentences = self._voice.synthesize(re.sub(r"\[+", "[", text))
        return np.concatenate([gap[:0], *(part for each in sentences for part in (each.audio_float_array, gap))])
