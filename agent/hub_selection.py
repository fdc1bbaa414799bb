"""Which of a repository's files a download asks for."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from agent.errors import StepFailed
from contract.release import Download

USUAL_QUANT = "Q4_K_M"
ENDING = re.compile(r"(-\d{5}-of-(?P<parts>\d{5}))?\.gguf$")
NO_MODEL = re.compile(r"mmproj|imatrix|^mtp-")


def select(download: Download, names: Iterable[str]) -> list[str]:
    patterns = [f"{pattern}*" if pattern.endswith("/") else pattern for pattern in download.files or ("*",)]
    matching = sorted(name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns))
    if not matching:
        raise StepFailed(f"{download.repo} has no file that matches {', '.join(patterns)}. Check the model's `files`.")
    if download.quant is None:
        return matching
    ggufs = [name for name in matching if ENDING.search(name)]
    parts = _model(download.repo, download.quant, ggufs)
    return parts + _projector(parts[0], ggufs)


def _model(repo: str, quant: str, ggufs: list[str]) -> list[str]:
    models: dict[str, list[str]] = {}
    for name in ggufs:
        if not NO_MODEL.search(PurePosixPath(name).name):
            models.setdefault(ENDING.sub("", name), []).append(name)
    if not models:
        raise StepFailed(f"{repo} has no GGUF file, which llama.cpp needs. Name a GGUF build of the model.")
    fitting = [model for model in models if _is_quant(model, quant or USUAL_QUANT)]
    if quant and not fitting:
        offered = sorted({re.split(r"[-./]", model)[-1] for model in models})
        raise StepFailed(f"{repo} has no quantization {quant}. Choose one of {', '.join(offered)}.")
    parts = models[min(fitting, key=len, default=next(iter(models)))]
    if (ending := ENDING.search(parts[0])) and len(parts) < int(ending["parts"] or 1):
        raise StepFailed(f"{repo} lacks some parts of {parts[0]}. Choose another quantization.")
    return parts


def _projector(model: str, ggufs: list[str]) -> list[str]:
    """The one nearest the model, if there is any: llama-server looks in the model's folder and in those above."""
    for folder in PurePosixPath(model).parents:
        if found := [name for name in ggufs if "mmproj" in name and PurePosixPath(name).parent == folder]:
            return [max(found, key=lambda name: _is_quant(name, "F16"))]
    return []


def _is_quant(name: str, quant: str) -> bool:
    """F16 is not BF16, nor Q4_K Q4_K_M."""
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(quant)}([.-]|$)", name, re.IGNORECASE))
