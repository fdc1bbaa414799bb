"""llama.cpp's `llama-server`, which serves GGUF files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields
from typing import Any

from msgspec.structs import replace

from contract.release import Download
from lobesctl.planner.engines.plain import NO_PARSER, EngineAdapter, Place, as_text, is_local, known
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.registry import Flags
from lobesctl.planner.sizing.cache import plain
from lobesctl.planner.sizing.facts import GIB, Need

SLOTS = 2  # requests at once
BATCH = 512  # tokens in one step
PADDING = 256  # a slot's context is rounded up to this
ALL_LAYERS = ("all", "99", "999", "-1")  # as people write it
CACHE_TYPES = {"f32": 4, "q8_0": 34 / 32, "q5_1": 24 / 32, "q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32}  # bytes
FIRST_PART = re.compile(r"(?P<stem>.*)-00001-of-(?P<count>\d{5})\.gguf")


class LlamaCpp(EngineAdapter):
    extras = ("tool_parser", "adapters", "projector")
    resizing = (
        *("-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ot", "--override-tensor", "-nkvo", "--no-kv-offload"),
        *("--swa-full", "-md", "--model-draft", "-ts", "--tensor-split", "-hff", "--hf-file"),
    )
    stretching = ("--rope-scaling", "--rope-scale", "--override-kv")

    def claims(self, source: str) -> bool:
        return is_gguf(source)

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

    def cannot_split(self, lane: LanePlan) -> Iterator[str]:
        """It gives each GPU whole layers."""
        yield from ()

    def concurrency(self, lane: LanePlan) -> int | None:
        stated = _stated_slots(lane)
        return int(stated) if stated.isdecimal() else None if lane.locked else SLOTS

    def defies_sizing(self, lane: LanePlan) -> str | None:
        flags = lane.told
        some = (flag for flag in ("-ngl", "--n-gpu-layers", "--gpu-layers") if flags.get(flag, "all") not in ALL_LAYERS)
        return next(some, None) or super().defies_sizing(lane)

    def need(self, lane: LanePlan, context: int, concurrency: int) -> Need | None:
        if not (facts := known(lane)) or self.defies_sizing(lane):
            return None
        flags, gpus = lane.told, len(lane.gpus)
        types = (flags.get(f"--cache-type-{half}") or flags.get(f"-ct{half}", "") for half in "kv")
        precision = sum(CACHE_TYPES.get(each, 2) for each in types) / 2
        cache = concurrency * plain(facts.layers, -(-context // PADDING) * PADDING, precision, BATCH)
        old_prompts = self.engine.flags["cache-ram"] / 1024 if lane.unified and lane.task == "generate" else 0
        overhead = (1 if lane.gpu else 0.25) + old_prompts  # buffers, and on a GPU the CUDA context
        return Need(weights=facts.weights_bytes // gpus, cache=cache // gpus, overhead=round(overhead * GIB))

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
            "tensor-split": len(lane.gpus) > 1 and ",".join("1" * len(lane.gpus)),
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
        paths = super().paths(lane) + (parts_of(lane.source)[1:] if is_local(lane.source) else [])
        return paths + ([lane.given.projector] if lane.given.projector else [])

    def downloads(self, lane: LanePlan) -> tuple[Download, ...]:
        repo, _, quant = lane.source.partition(":")
        return () if is_local(lane.source) else (Download(repo=repo, revision=self.revision(lane), quant=quant),)


def is_gguf(source: str) -> bool:
    return _is_file(source) if is_local(source) else ":" in source or "gguf" in source.rpartition("/")[2].lower()


def parts_of(path: str) -> list[str]:
    """The files of the model that starts with this one."""
    if not (split := FIRST_PART.fullmatch(path)):
        return [path]
    return [f"{split['stem']}-{part:05}-of-{split['count']}.gguf" for part in range(1, int(split["count"]) + 1)]


def _is_file(path: str) -> bool:
    return is_local(path) and path.lower().endswith(".gguf")


def _apart(args: Sequence[str]) -> list[str]:
    return [part for word in args for part in (word.split("=", 1) if word.startswith("--") else [word])]


def _stated_slots(lane: LanePlan) -> str:
    flags = lane.told
    return flags.get("-np") or flags.get("--parallel") or str(lane.given.concurrency or "")


def _slots(lane: LanePlan) -> str:
    return _stated_slots(lane) or str(lane.concurrency)


ADAPTER = LlamaCpp
