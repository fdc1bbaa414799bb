"""The facts of a model in the format of transformers: config.json, its weights' sizes and its chat template."""

import glob
import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from contract.catalog import Task
from lobesctl.errors import Failure
from lobesctl.locking.files import Files, as_word
from lobesctl.locking.layers import Config, known_defaults, layers_of
from lobesctl.planner.registry import Registry
from lobesctl.planner.sizing.facts import Facts

LARGEST_TEXT = 64 << 20
SHARD = re.compile(r"\d+(?=-of-\d+\.)")
# In the order in which engines prefer them. Mistral's repositories hold the first two, each a whole copy.
WEIGHTS = (r"(?!consolidated|adapter_).*\.safetensors", r"consolidated.*\.safetensors", r"pytorch_model.*\.bin")
LENGTHS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length"),
    *("max_sequence_length", "max_seq_length", "seq_len"),
)
OTHER_FORMATS = (".safetensors", ".bin", ".pt", ".pth", ".onnx", ".onnx_data", ".h5", ".msgpack", ".ot", ".gguf")


def read_checkpoint(files: Files, registry: Registry) -> Facts:
    if "config.json" not in files.sizes:
        raise Failure(f"{files.name} has no config.json. {_what_it_is(files)}")
    whole = _json(files, "config.json", dict)
    nested: dict[str, Any] = next(
        (whole[key] for key in ("text_config", "llm_config") if isinstance(whole.get(key), dict)), {}
    )
    stated = {key: value for each in (whole, nested) for key, value in each.items() if value is not None}
    architecture = as_word(stated.get("model_type", "an unnamed architecture"))
    defaults = known_defaults(architecture, registry)
    config = Config((defaults or {}) | stated)
    if config.get("is_encoder_decoder"):
        raise Failure(f"{files.name} is an encoder-decoder, and lobes sizes only models that chat, embed or rerank.")
    heads = config.number("num_attention_heads", "n_head", "n_heads")
    encodes = bool(defaults and defaults.get("encoder"))
    layers, cautious = layers_of(config, heads, known=defaults is not None) if heads and not encodes else ((), False)
    if not (config.depth and heads and all(each.width or each.state_bytes for each in layers)):
        raise Failure(f"the config.json of {files.name} does not give its layers and heads, so lobes cannot size it.")

    weights, tokenizer = _weights(files), _json(files, "tokenizer_config.json", dict)
    task, template = _task(files, config, encodes), _template(files, tokenizer)
    rules = [
        rule
        for rule in registry.parsers
        if task == "generate"
        and fnmatchcase(architecture, rule.architecture)
        and all(text in template for text in rule.template)
    ]
    return Facts(
        revision=files.revision,
        files=_without_copies(files, weights) if files.revision else (),
        architecture=architecture,
        task=task,
        context=_context(files, config, tokenizer, encodes),
        quant=_quant(files, config),
        weights_bytes=sum(files.sizes[name] for name in weights),
        precision=4 if config.get("dtype", config.get("torch_dtype")) == "float32" else 2,
        heads=heads,
        layers=layers,
        cautious=cautious,
        sees="vision_config" in whole,
        has_template=bool(template) or task != "generate",
        own_code="auto_map" in whole and defaults is None,
        tool_parser=next((rule.tool for rule in rules if rule.tool), None),
        reasoning_parser=next((rule.reasoning for rule in rules if rule.reasoning), None),
    )


def _what_it_is(files: Files) -> str:
    if "adapter_config.json" in files.sizes:
        return "It is a LoRA adapter: name it in the `adapters` of its base model's lane."
    if any(name.lower().endswith(".gguf") for name in files.sizes):
        return f"It holds GGUF files: name one, {f'as in {files.name}:Q4_K_M' if files.revision else 'by its path'}."
    return "Name a model in the format of transformers, or a GGUF."


def _text(files: Files, name: str) -> str:
    if name not in files.sizes:
        return ""
    with files.open(name) as content:
        return content.read(LARGEST_TEXT).decode("utf-8-sig", errors="replace")


def _json(files: Files, name: str, kind: type) -> Any:
    try:
        found = json.loads(_text(files, name)) if name in files.sizes else kind()
    except (ValueError, RecursionError) as error:
        raise Failure(f"the {name} of {files.name} is not JSON: {error}.") from None
    return found if isinstance(found, kind) else kind()


def _weights(files: Files) -> list[str]:
    """Engines go by the index, and so pass over the shards of an earlier upload, and a wrong count in their names."""
    indexed = _json(files, "model.safetensors.index.json", dict).get("weight_map")
    if isinstance(indexed, dict) and indexed and (named := set(map(str, indexed.values()))) <= files.sizes.keys():
        return sorted(named)
    for pattern in WEIGHTS:
        if found := [name for name in files.sizes if "/" not in name and re.fullmatch(pattern, name)]:
            break
    else:
        raise Failure(f"{files.name} has no weights: no .safetensors file, and no pytorch_model.bin.")
    shards = [(name, count) for name in found if (count := re.search(r"-of-(\d+)\.", name))]
    if shards and len(shards) < int(shards[0][1][1]):
        raise Failure(f"{files.name} has only {len(shards)} of its {int(shards[0][1][1])} files of weights.")
    return found


def _without_copies(files: Files, weights: list[str]) -> tuple[str, ...]:
    """Patterns for all but the weights in other formats, which may be several times the model. None if all count."""

    def needed(name: str) -> bool:
        path = PurePosixPath(name)
        beside = len(path.parts) == 1 and path.suffix == PurePosixPath(weights[0]).suffix
        module = re.match(r"\d+_", name)  # a further layer of sentence-transformers
        return bool(name in weights or beside or module or path.suffix not in OTHER_FORMATS)

    kept = list(filter(needed, files.sizes))
    patterns = sorted({SHARD.sub("*", glob.escape(name)) for name in kept})
    return tuple(patterns) if len(kept) < len(files.sizes) else ()


def _task(files: Files, config: Config, encodes: bool) -> Task:
    if "ForSequenceClassification" in str(config.get("architectures")):
        return "rerank"
    return "embed" if encodes or "Pooling" in _text(files, "modules.json") else "generate"


def _template(files: Files, tokenizer: Mapping[str, Any]) -> str:
    """All of them, where a model has one for tools beside the usual one."""
    stored = tokenizer.get("chat_template") or _json(files, "chat_template.json", dict).get("chat_template") or []
    listed = stored if isinstance(stored, list) else [stored]
    texts = (str(each.get("template") if isinstance(each, dict) else each) for each in listed)
    return _text(files, "chat_template.jinja") or "\n".join(texts)


def _context(files: Files, config: Config, tokenizer: Mapping[str, Any], encodes: bool) -> int:
    """The least that any file allows, since vLLM refuses more."""
    positions = min(filter(None, map(config.number, LENGTHS)), default=0)
    limits = [positions, Config(_json(files, "sentence_bert_config.json", dict)).number("max_seq_length")]
    if encodes and positions:
        padded = re.search("roberta|mpnet", str(config["model_type"]))  # they count positions from 2
        limits += [positions - 2 * bool(padded), Config(tokenizer).number("model_max_length")]
    return min(filter(None, limits), default=0)


def _quant(files: Files, config: Config) -> str:
    if isinstance(stated := config.get("quantization_config"), dict):
        return as_word(stated.get("quant_method") or stated.get("quant_algo") or "unnamed").lower()
    return "modelopt" if "hf_quant_config.json" in files.sizes else "none"
