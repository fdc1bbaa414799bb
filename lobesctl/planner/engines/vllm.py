"""`vllm serve`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from lobesctl.planner.engines.plain import NO_PARSER, EngineAdapter, Place, as_text, known, weights
from lobesctl.planner.lanes import LanePlan, Rank
from lobesctl.planner.registry import Flags, Registry, Slot
from lobesctl.planner.settings import Settings
from lobesctl.planner.sizing.cache import block, paged
from lobesctl.planner.sizing.facts import GIB, Facts, Need

MAX_LORA_RANK = 64  # vLLM's own 16 refuses many published adapters
BATCH = 4096  # tokens in one step. Activations grow with it, and so does the cache of a sliding layer.
SEQUENCES = 32  # requests at once, where the cache holds that many of SHORT tokens
SHORT = 1024
SPARE = 256  # tokens, since one block is never used and a backend may choose larger ones
SMALLEST_CACHE = 64 << 20  # for a model that keeps none: a size of 0 would mean all that is free


class Vllm(EngineAdapter):
    extras = ("tool_parser", "reasoning_parser", "adapters", "across")
    resizing = (
        *("--revision", "--cpu-offload-gb", "--speculative-config"),
        *("--kv-cache-memory-bytes", "--no-enable-chunked-prefill", "--disable-hybrid-kv-cache-manager"),
        *("--tensor-parallel-size", "-tp", "--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp"),
    )
    stretching = ("--hf-overrides", "--rope-scaling", "VLLM_ALLOW_LONG_MAX_MODEL_LEN")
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
        split = dict.fromkeys(("--tensor-parallel-size", "-tp") * (lane.parallel > 1), f"{lane.where}.gpus")
        return super().owned_flags(lane) | lora | split

    def cannot_split(self, lane: LanePlan) -> Iterator[str]:
        if (facts := lane.facts) and not _divides(facts, lane.parallel):
            counts = ", ".join(str(count) for count in range(1, 9) if _divides(facts, count))
            yield (
                f"the {facts.heads} attention heads of {lane.source} cannot be shared out among {lane.parallel} GPUs. "
                f"Give {lane.where} one of these numbers of GPUs: {counts}."
            )

    def defies_sizing(self, lane: LanePlan) -> str | None:
        quantizes = lane.entry.quant not in ("", "none") or not lane.told.keys().isdisjoint(("--quantization", "-q"))
        while_loading = quantizes and (lane.locked or lane.entry).quant in ("", "none")
        return "--quantization" if while_loading else super().defies_sizing(lane)

    def need(self, lane: LanePlan, context: int, concurrency: int) -> Need | None:
        if not (facts := known(lane)) or self.defies_sizing(lane):
            return None
        loaded = weights(facts, _precision(lane)) // lane.parallel
        cache = concurrency * request(lane, context) + request(lane, SPARE)
        # The process with its CUDA context, then activations and graphs, which grow with the model.
        overhead = 1.5 * GIB + min(0.1 * loaded, 3.5 * GIB)
        sees = facts.sees and "--language-model-only" not in lane.told
        overhead += GIB * sum(map(bool, (sees, lane.parallel > 1, lane.entry.speculation, lane.given.adapters)))
        drafted = 1.25 if lane.entry.speculation and lane.locked else 1
        return Need(weights=loaded, cache=round(cache * drafted), overhead=round(overhead))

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
        revision, reasoning = self.revision(lane), lane.given.reasoning_parser or entry.reasoning_parser
        flags = {
            "revision": revision,
            "tokenizer-revision": revision and (entry.tokenizer or "--tokenizer" in lane.told) and "main",
            "tensor-parallel-size": lane.parallel > 1 and lane.parallel,
            "gpu-memory-utilization": lane.gpu and lane.share,
            "runner": lane.task != "generate" and "pooling",
            "convert": lane.task == "embed" and "embed",
            "quantization": entry.quant != "none" and entry.quant,
            "tokenizer": entry.tokenizer,
            "chat-template": entry.chat_template and f"{place.root}/files/{entry.chat_template}",
            "enable-auto-tool-choice": lane.tool_parser is not None,
            "tool-call-parser": lane.tool_parser,
            "reasoning-parser": reasoning not in NO_PARSER and reasoning,
            "speculative-config": entry.speculation,
            "enable-lora": loras > 0,
            "max-loras": loras,
            "max-lora-rank": loras and MAX_LORA_RANK,
            **_limits(lane),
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


def request(lane: LanePlan, context: int) -> int:
    """The cache that one request of that length takes on each GPU."""
    layers = lane.facts.layers if lane.facts else ()
    return paged(layers, context, _cache_precision(lane), _batch(lane), lane.parallel)


def _limits(lane: LanePlan) -> Flags:
    """What holds vLLM to the arithmetic. A model with states does not start with more sequences than blocks."""
    if not (lane.locked and lane.need):
        return {}
    # Left to itself it takes what is free at that instant, which in shared memory depends on everything else.
    fixed = lane.unified and (not lane.gpu or "gpu_memory_utilization" in lane.derived)
    limits = {"kv-cache-memory-bytes": fixed and (lane.need.cache or SMALLEST_CACHE)}
    if lane.task != "generate":
        return limits
    # With a share that lobes did not derive, the cache is all that the share has left, which may be far more.
    bounded = fixed or "gpu_memory_utilization" in lane.derived or any(each.state_bytes for each in lane.locked.layers)
    short = lane.need.cache // max(request(lane, SHORT), 1) if bounded else SEQUENCES
    sequences = max(lane.concurrency, min(SEQUENCES, short))
    return limits | {"max-num-seqs": sequences, "max-num-batched-tokens": max(_batch(lane), sequences)}


def _batch(lane: LanePlan) -> int:
    if (stated := lane.told.get("--max-num-batched-tokens", "")).isdecimal():
        return int(stated)
    if not lane.locked:
        return BATCH // 4  # vLLM chooses, and a budget must not be refused on a guess
    return max(BATCH, block(lane.locked.layers, _cache_precision(lane), lane.parallel))


def _precision(lane: LanePlan) -> int:
    """Unless it is told otherwise, it halves a model of 32 bits."""
    return 4 if lane.told.get("--dtype") in ("float", "float32") else 2


def _cache_precision(lane: LanePlan) -> int:
    return 1 if lane.told.get("--kv-cache-dtype", "").startswith("fp8") else _precision(lane)


def _divides(facts: Facts, count: int) -> bool:
    """Each GPU gets some of the cached heads, or a copy of one."""
    return not (facts.heads % count or any(each.heads % count and count % each.heads for each in facts.layers))


ADAPTER = Vllm
