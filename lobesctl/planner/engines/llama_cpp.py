"""llama.cpp's `llama-server`, which serves GGUF files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from contract.release import Download
from lobesctl.planner.engines.plain import NO_PARSER, EngineAdapter, Place, as_text, flag_of, is_local
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Flags

SLOTS = 2  # requests at once
FIRST_PART = re.compile(r"(?P<stem>.*)-00001-of-(?P<count>\d{5})\.gguf")


class LlamaCpp(EngineAdapter):
    extras = ("tool_parser", "adapters", "projector")

    def claims(self, source: str) -> bool:
        return _is_file(source) if is_local(source) else ":" in source or "gguf" in source.rpartition("/")[2].lower()

    def describe(self, lane: LanePlan) -> LanePlan:
        chats, local = lane.task == "generate", is_local(lane.source)
        served = replace_fields(
            lane.served,
            quant=(chats and not local and lane.source.partition(":")[2]) or lane.served.quant,
            tools=chats and lane.given.tool_parser not in NO_PARSER,
            inputs=("text",) if local and not (lane.given.projector or lane.adopted) else lane.served.inputs,
        )
        return replace(lane, served=served)

    def objections(self, lane: LanePlan) -> Iterator[str]:
        where, given = lane.where, lane.given
        if given.tool_parser not in (None, *NO_PARSER):
            yield f"{where}.tool_parser can only be none: {lane.engine} reads tool calls by the model's chat template."
        files = {f"adapters.{name}": path for name, path in given.adapters.items()}
        files |= {"model": lane.source} if is_local(lane.source) else {}
        files |= {"projector": given.projector} if given.projector else {}
        for field, path in files.items():
            if not _is_file(path):
                yield f"{where}.{field} must be the absolute path of a .gguf file, since the lane runs {lane.engine}."
            elif field.startswith("adapters.") and re.search('[,"]', path):
                yield f"{where}.{field} has a comma or a quote, which {lane.engine} would misread. Rename the file."
        if "/" not in lane.source:
            yield f"{where}.model must be OWNER/NAME on the hub, or the absolute path of a .gguf file."
        if not re.fullmatch(r"[1-9][0-9]*", _slots(lane)):
            yield f"{where}.args must give --parallel a whole number of at least 1, since each slot gets the context."
        yield from super().objections(lane)

    def owned_flags(self, lane: LanePlan) -> dict[str, str]:
        fields = {
            "model": ("-m", "--model", "-hf", "-hfr", "--hf-repo"),
            "served_name": ("-a", "--alias"),
            "context": ("-c", "--ctx-size"),
            "adapters": ("--lora", "--lora-scaled"),
            "projector": ("-mm", "--mmproj"),
        }
        own = {flag: f"{lane.where}.{field}" for field, flags in fields.items() for flag in flags}
        return super().owned_flags(lane) | own

    def leading(self, lane: LanePlan, place: Place) -> list[str]:
        given = lane.given
        return [
            *(["--model", lane.source] if is_local(lane.source) else ["--hf-repo", lane.source, "--offline"]),
            *(["--mmproj", given.projector] if given.projector else []),
            *(["--lora", ",".join(given.adapters.values())] if given.adapters else []),
            *["--alias", lane.served.id],
            *["--ctx-size", str(lane.served.context * int(_slots(lane)))],  # it is shared out among the slots
        ]

    def flags(self, lane: LanePlan, place: Place) -> Flags:
        # An input to embed or rerank has to fit in one batch.
        batch = lane.task != "generate" and lane.served.context
        flags = {
            "parallel": _slots(lane),
            "n-gpu-layers": lane.gpu and "all",
            "embeddings": lane.task == "embed",
            "rerank": lane.task == "rerank",
            "batch-size": batch,
            "ubatch-size": batch,
        }
        return flags | (lane.entry.flags if lane.entry.engine in (None, lane.engine) else {})

    def words(self, flag: str, value: object) -> tuple[str, ...]:
        """llama-server refuses --flag=value."""
        return (f"--{flag}",) if value is True else (f"--{flag}", as_text(value))

    def given_words(self, lane: LanePlan) -> Sequence[str]:
        return _apart(lane.given.args)

    def thinks(self, lane: LanePlan, arguments: Sequence[str]) -> bool:
        """It sets thoughts apart whenever the model's template has them."""
        return lane.task == "generate"

    def body_fields(self, lane: LanePlan, lora: str | None) -> dict[str, Any]:
        """No name selects an adapter, and a request that lists none gets them all."""
        scales = [{"id": index, "scale": float(name == lora)} for index, name in enumerate(lane.given.adapters)]
        return {"lora": scales} if scales else {}

    def paths(self, lane: LanePlan) -> list[str]:
        paths = super().paths(lane)
        if is_local(lane.source) and (split := FIRST_PART.fullmatch(lane.source)):
            stem, count = split["stem"], split["count"]
            paths += [f"{stem}-{part:05}-of-{count}.gguf" for part in range(2, int(count) + 1)]
        return paths + ([lane.given.projector] if lane.given.projector else [])

    def downloads(self, lane: LanePlan) -> tuple[Download, ...]:
        repo, _, quant = lane.source.partition(":")
        return () if is_local(lane.source) else (Download(repo=repo, quant=quant),)


def _is_file(path: str) -> bool:
    return is_local(path) and path.lower().endswith(".gguf")


def _apart(args: Sequence[str]) -> list[str]:
    return [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _slots(lane: LanePlan) -> str:
    given = [value for flag, value in pairwise(_apart(lane.given.args)) if flag_of(flag) in ("-np", "--parallel")]
    return given[-1] if given else str(lane.entry.flags.get("parallel", SLOTS))


ADAPTER = LlamaCpp
