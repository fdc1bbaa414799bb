"""Reads what models need from the hub or from their folders, never their weights, and keeps it in `lobes.lock`."""

import re
from pathlib import Path

from agent.errors import StepFailed
from agent.hub_selection import select
from contract.release import Download
from lobesctl.errors import Failure
from lobesctl.locking.checkpoint import read_checkpoint
from lobesctl.locking.files import Files, NotHere, in_folder
from lobesctl.planner.engines.llama_cpp import is_gguf, parts_of
from lobesctl.planner.engines.plain import is_local
from lobesctl.planner.registry import shipped
from lobesctl.planner.sizing.facts import Facts


def as_model(typed: str) -> str:
    """People paste a model's address, or type a relative path."""
    if typed.startswith((".", "~")):
        return str((Path.home() / typed[2:] if typed.startswith("~/") else Path(typed)).absolute())
    return typed if is_local(typed) else re.sub(r"^(https://)?(huggingface|hf)\.co/|(/tree/main)?/*$", "", typed)


def inspect(model: str, token: str | None = None, revision: str | None = None) -> Facts:
    """The facts of anything that a lane's `model` takes. Raises `Failure`."""
    try:
        files, ggufs = _here(model) if is_local(model) else _on_hub(model, token, revision)
        if not ggufs:
            return read_checkpoint(files, shipped())
        from lobesctl.locking.gguf_file import read_gguf  # gguf imports numpy

        return read_gguf(files, ggufs, shipped())
    except OSError as error:
        raise Failure(f"{model} cannot be read: {error}.") from None


def _here(model: str) -> tuple[Files, list[str]]:
    path = Path(model)
    if not path.exists():
        raise NotHere(f"{model} is not on this machine. Run `lobesctl lock` on one that has it at that path.")
    if path.is_dir():
        return in_folder(path), []
    if not is_gguf(model):
        raise Failure(f"{model} is a file, but no .gguf. Name the model's folder.")
    files, parts = in_folder(path.parent), [Path(part).name for part in parts_of(model)]
    if missing := [part for part in parts if part not in files.sizes]:
        raise Failure(f"{model} lacks its part {missing[0]}.")
    return files, parts


def _on_hub(model: str, token: str | None, revision: str | None) -> tuple[Files, list[str]]:
    from lobesctl.locking.hub import on_hub  # huggingface_hub takes half a second to import

    repo, _, quant = model.partition(":")
    files = on_hub(repo, revision, token)
    try:
        return files, select(Download(repo=repo, quant=quant), files.sizes) if is_gguf(model) else []
    except StepFailed as failure:
        raise Failure(str(failure)) from None
