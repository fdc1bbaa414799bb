"""`vllm serve`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from lobesctl.planner.engines.plain import EngineAdapter, Place, as_text
from lobesctl.planner.lanes import LanePlan, Rank
from lobesctl.planner.registry import Flags, Registry, Slot
from lobesctl.planner.settings import Settings

MAX_LORA_RANK = 64  # vLLM's own 16 refuses many published adapters


class Vllm(EngineAdapter):
    extras = ("tool_parser", "adapters", "across")
    takes_imported_flags = True

    def image(self, settings: Settings, slot: Slot) -> str | None:
        return settings.vllm_image or slot.image

    def describe(self, lane: LanePlan) -> LanePlan:
        served = replace_fields(lane.served, mtp=lane.entry.speculation is not None)
        return super().describe(replace(lane, served=served))

    def tool_parser(self, lane: LanePlan) -> str | None:
        return lane.given.tool_parser or lane.entry.tool_parser

    def owned_flags(self, lane: LanePlan) -> dict[str, str]:
        lora = {"--lora-modules": f"{lane.where}.adapters"} if lane.given.adapters else {}
        return super().owned_flags(lane) | lora

    def warnings(self, lane: LanePlan, settings: Settings, registry: Registry) -> Iterator[str]:
        if lane.task != "generate":
            return
        if not lane.tool_parser:
            yield f"{lane.name} has no tool parser, so it takes no tools. Set {lane.where}.tool_parser."
        elif settings.runtime == "docker" and (fault := registry.image_faults.get(lane.image or registry.vllm_image)):
            yield fault

    def leading(self, lane: LanePlan, place: Place) -> list[str]:
        # The shorter form, NAME=PATH, cannot hold a path with a comma.
        modules = [as_text({"name": name, "path": source}) for name, source in lane.given.adapters.items()]
        return super().leading(lane, place) + (["--lora-modules", *modules] if modules else [])

    def flags(self, lane: LanePlan, place: Place) -> Flags:
        entry, loras = lane.entry, len(lane.given.adapters)
        flags = {
            "gpu-memory-utilization": lane.gpu and lane.share,
            "runner": lane.task != "generate" and "pooling",
            "convert": lane.task == "embed" and "embed",
            "quantization": entry.quant != "none" and entry.quant,
            "tokenizer": entry.tokenizer,
            "chat-template": entry.chat_template and f"{place.root}/files/{entry.chat_template}",
            "enable-auto-tool-choice": lane.tool_parser is not None,
            "tool-call-parser": lane.tool_parser,
            "reasoning-parser": entry.reasoning_parser,
            "speculative-config": entry.speculation,
            "enable-lora": loras > 0,
            "max-loras": loras,
            "max-lora-rank": loras and MAX_LORA_RANK,
        }
        # The flags of a model that names no engine are vLLM's.
        of_model = entry.flags if entry.engine in (None, lane.engine) else {}
        return {name: value for name, value in flags.items() if value} | of_model

    def rank_arguments(self, rank: Rank) -> tuple[str, ...]:
        meeting = f"--master-addr={rank.head_address}", f"--master-port={rank.engine_port}"
        headless = ["--headless"] if rank.index else []
        return f"--nnodes={len(rank.hosts)}", f"--node-rank={rank.index}", *meeting, *headless

    def rank_env(self, rank: Rank) -> dict[str, str]:
        interfaces = dict.fromkeys(("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"), rank.fabric.interface)
        return {"VLLM_HOST_IP": rank.fabric.address, **interfaces}

    def thinks(self, lane: LanePlan, arguments: Sequence[str]) -> bool:
        return any(word.startswith("--reasoning-parser") for word in arguments)

    def repos(self, lane: LanePlan) -> dict[str, tuple[str, ...]]:
        repos = super().repos(lane)
        if draft := (lane.entry.speculation or {}).get("model"):
            repos[draft] = ()
        if lane.entry.tokenizer:
            repos.setdefault(lane.entry.tokenizer, ("*.json", "*.txt", "*.jinja"))
        return repos


ADAPTER = Vllm
