"""The processes of a host, as one list that either runtime prints."""

import json
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from contract.release import Download
from lobesctl.planner.data import Card, Flags, shipped
from lobesctl.planner.lanes import LanePlan
from lobesctl.planner.network import LOOPBACK
from lobesctl.planner.settings import Settings

GATEWAY = "gateway"
CONTAINER_PORT = 8000
CONTAINER_ROOT = "/lobes"  # where a container sees the folders of lobes_dir that it mounts


class ServicePlan(Struct, frozen=True, kw_only=True):
    name: str
    lane: str
    program: tuple[str, ...]
    arguments: tuple[str, ...]
    environment: str
    port: int
    image: str | None = None  # None for the environment's own
    env: dict[str, str] = {}
    gpu: Literal["none", "reservation", "runtime"] = "none"
    folders: tuple[str, ...] = ()  # of lobes_dir, which the process reads
    downloads: tuple[Download, ...] = ()


def plan_services(settings: Settings, card: Card, lanes: dict[str, LanePlan]) -> tuple[ServicePlan, ...]:
    """The gateway, then each deployed lane in the order that they start."""
    root = CONTAINER_ROOT if settings.runtime == "docker" else "."
    gateway = ServicePlan(
        name=GATEWAY,
        lane=GATEWAY,
        program=("python3", "-m", "gateway"),
        arguments=(f"{root}/config", f"--handover={root}/run/handover.sock"),
        environment=GATEWAY,
        port=settings.port,
    )
    return (gateway, *(_service(lane, settings, card, root) for lane in lanes.values() if not lane.adopted))


def _service(lane: LanePlan, settings: Settings, card: Card, root: str) -> ServicePlan:
    assert lane.engine
    engine, entry = shipped().engines[lane.engine], lane.entry
    port = urlsplit(lane.url).port or 0
    fields = {
        "model": lane.source,
        "served_name": lane.served.id,
        "context": lane.served.context,
        "task": lane.task,
        "voices": f"{root}/voices",
    }
    on_vllm = lane.engine == "vllm"
    flags = _vllm_flags(lane, root) if on_vllm else {}
    # A model's flags are written for its own engine, which is vLLM unless it names another.
    flags |= (entry.flags if on_vllm or entry.engine else {}) | lane.flags
    flags |= {"host": "0.0.0.0", "port": CONTAINER_PORT} if root == CONTAINER_ROOT else {"host": LOOPBACK, "port": port}
    overridden = {
        word.partition("=")[0].replace("_", "-").removeprefix("--").removeprefix("no-") for word in lane.given.args
    }
    words = [_flag(name, value) for name, value in flags.items() if value is not False and name not in overridden]
    return ServicePlan(
        name=lane.name if lane.task in ("stt", "tts") else f"vllm-{lane.backend}",
        lane=lane.name,
        program=engine.program,
        arguments=(*(word.format_map(fields) for word in engine.arguments), *words, *lane.given.args),
        environment=engine.environment,
        port=port,
        image=lane.image,
        env=engine.env | lane.given.env,
        gpu=card.gpu if engine.gpu else "none",
        folders=("voices",) if lane.task == "tts" else ("files",) if "chat-template" in flags else (),
        downloads=_downloads(lane),
    )


def _vllm_flags(lane: LanePlan, root: str) -> Flags:
    entry = lane.entry
    flags = {
        "gpu-memory-utilization": lane.share,
        "runner": lane.task != "generate" and "pooling",
        "convert": lane.task == "embed" and "embed",
        "quantization": entry.quant != "none" and entry.quant,
        "tokenizer": entry.tokenizer,
        "chat-template": entry.chat_template and f"{root}/files/{entry.chat_template}",
        "enable-auto-tool-choice": lane.tool_parser is not None,
        "tool-call-parser": lane.tool_parser,
        "reasoning-parser": entry.reasoning_parser,
        "speculative-config": entry.speculation,
    }
    return {name: value for name, value in flags.items() if value}


def _flag(name: str, value: object) -> str:
    if value is True:
        return f"--{name}"
    return f"--{name}={json.dumps(value, separators=(',', ':')) if isinstance(value, dict | list) else value}"


def _downloads(lane: LanePlan) -> tuple[Download, ...]:
    wanted = {lane.source: lane.entry.files}
    if lane.engine == "vllm":
        if draft := (lane.entry.speculation or {}).get("model"):
            wanted[draft] = ()
        if lane.entry.tokenizer:
            wanted.setdefault(lane.entry.tokenizer, ("*.json", "*.txt", "*.jinja"))
    return tuple(Download(repo=repo, files=patterns) for repo, patterns in wanted.items() if not repo.startswith("/"))
