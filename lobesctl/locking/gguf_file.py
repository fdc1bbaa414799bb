"""The facts of a GGUF, from its header.

gguf's own reader maps the whole file, which a model on the hub does not offer, so only its vocabulary is used.
"""

import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from gguf.constants import GGUF_MAGIC, GGUFValueType, LlamaFileType, PoolingType

from contract.catalog import Task
from lobesctl.errors import Failure
from lobesctl.locking.files import Files, as_word
from lobesctl.locking.layers import DEEPEST, Config, counted, known_defaults
from lobesctl.planner.registry import Registry
from lobesctl.planner.sizing.facts import Facts, Layers

LONGEST = 64 << 20  # of a text or a list; more is damage
SCALARS = {
    GGUFValueType[name]: code
    for name, code in {
        **{"UINT8": "B", "INT8": "b", "UINT16": "H", "INT16": "h", "UINT32": "I", "INT32": "i"},
        **{"UINT64": "Q", "INT64": "q", "FLOAT32": "f", "FLOAT64": "d", "BOOL": "?"},
    }.items()
}
QUANTS = {each.value: each.name.removeprefix("MOSTLY_").removeprefix("ALL_") for each in LlamaFileType}


def read_gguf(files: Files, names: list[str], registry: Registry) -> Facts:
    """`names` are the model's parts, and then its projector."""
    with files.open(names[0]) as content:
        try:
            header, tensors = _Header(content).read()
        except (struct.error, ValueError, KeyError, RecursionError):
            raise Failure(f"{names[0]} of {files.name} is no GGUF file, or is damaged. Fetch it again.") from None
    architecture = str(header.get("general.architecture"))
    own = Config({key.removeprefix(f"{architecture}."): value for key, value in header.items()})
    if not own.number("block_count"):
        raise Failure(f"{names[0]} of {files.name} is no model, but perhaps a projector or an adapter. Name the model.")
    defaults = known_defaults(architecture, registry)
    encodes = own.get("attention.causal") is False
    task: Task = "embed" if encodes or own.number("pooling_type") else "generate"
    if own.get("pooling_type") == PoolingType.RANK or {"cls.weight", "cls.output.weight"} & tensors:
        task = "rerank"
    return Facts(
        revision=files.revision,
        architecture=as_word(architecture),
        task=task,
        context=own.number("context_length"),
        quant=QUANTS.get(own.number("general.file_type"), "none") if "general.file_type" in own else "none",
        weights_bytes=sum(files.sizes[name] for name in names),
        heads=own.number("attention.head_count"),
        layers=() if encodes else counted(_layers(own, defaults)),
        cautious=defaults is None and not encodes,
        sees=any("mmproj" in name for name in names[1:]),
        has_template="tokenizer.chat_template" in own or task != "generate",
    )


def _layers(own: Config, defaults: dict[str, Any] | None) -> Iterator[Layers]:
    number = own.number
    inner, size = number("ssm.inner_size"), number("ssm.state_size")
    state = 4 * (inner * size + (inner + 2 * number("ssm.group_count") * size) * max(number("ssm.conv_kernel") - 1, 0))
    interval = number("full_attention_interval") or 1
    window = number("attention.sliding_window") if defaults is not None else 0
    pattern = own.get("attention.sliding_window_pattern") or (defaults or {}).get("sliding_window_pattern", 1)

    for index in range(min(number("block_count"), DEEPEST) - number("attention.shared_kv_layers")):
        all_heads = _of_layer(own.get("attention.head_count", 0), index)
        heads = _of_layer(own.get("attention.head_count_kv", all_heads), index)
        slides = window and (_of_layer(pattern, index) if isinstance(pattern, list) else (index + 1) % pattern)
        if not heads or (state and (index + 1) % interval):
            yield from [Layers(kind="state", state_bytes=state)] * bool(state)
        elif rank := number("attention.kv_lora_rank") * bool(number("attention.key_length_mla")):
            yield Layers(kind="latent", width=rank + number("rope.dimension_count"))
        else:
            width = sum(
                number(f"attention.{half}_length{'_swa' * bool(slides)}", f"attention.{half}_length")
                or number("embedding_length") // (all_heads or heads)
                for half in ("key", "value")
            )
            yield Layers(kind="sliding" if slides else "full", heads=heads, width=width, window=window * bool(slides))


def _of_layer(value: Any, index: int) -> int:
    """A header gives one value for all layers, or a list."""
    return int(value[index % len(value)] if isinstance(value, list) else value)


class _Header:
    def __init__(self, content: BinaryIO) -> None:
        self._content = content

    def read(self) -> tuple[dict[str, Any], set[str]]:
        """Its values, and the names of its tensors."""
        magic, version, tensors, count = self._unpack("IIQQ")
        if magic != GGUF_MAGIC or version < 2:
            raise ValueError(magic)
        values = {self._text(): self._value(*self._unpack("I")) for _ in range(count)}
        return values, {self._tensor() for _ in range(tensors)}

    def _tensor(self) -> str:
        name, [dimensions] = self._text(), self._unpack("I")
        self._unpack(f"{min(dimensions, 8)}QIQ")
        return name

    def _value(self, kind: GGUFValueType) -> Any:
        if kind == GGUFValueType.STRING:
            return self._text()
        if kind != GGUFValueType.ARRAY:
            return self._unpack(SCALARS[kind])[0]
        [item], count = self._unpack("I"), self._length()
        if item in SCALARS:
            return list(self._unpack(f"{count}{SCALARS[item]}"))
        return [self._value(item) for _ in range(count)]

    def _text(self) -> str:
        return self._content.read(self._length()).decode(errors="replace")

    def _length(self) -> int:
        length: int = self._unpack("Q")[0]
        if length > LONGEST:
            raise ValueError(length)
        return length

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self._content.read(struct.calcsize(f"<{layout}")))
