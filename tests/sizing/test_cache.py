"""The cache of one request, against what vLLM itself reported."""

import json

import pytest

from lobesctl.errors import Failure
from lobesctl.locking import inspect
from lobesctl.planner.sizing.cache import paged
from lobesctl.planner.sizing.facts import GIB, Layers
from tests.support import shapes
from tests.support.shapes import model_folder

VLLM = "github.com/vllm-project/vllm/issues/"
# A log of a pasted start-up, found in a public file that names no thread.
PASTED = "a public log of vLLM "


def case(source, config, context, gib, batch=4096, **more):
    """Before 0.26, vLLM kept one batch in flight and not two, so those logs get half their batch."""
    return pytest.param(config, context, gib, {"precision": 2, "batch": batch} | more, id=source)


@pytest.mark.parametrize(
    ("config", "context", "gib", "options"),
    [
        case(f"Llama-3.1-8B, {VLLM}10517", shapes.LLAMA_8B, 31232, 3.81),
        case(f"Qwen3-Coder-30B, {VLLM}34076", shapes.CODER_30B, 262144, 24.0),
        case(f"Qwen3-235B, {VLLM}21348", shapes.QWEN_235B, 178880, 8.11, parallel=4),
        case(f"gpt-oss-120b, {PASTED}0.10", shapes.OSS_120B, 131072, 4.79, batch=8192 // 2),
        case(f"gemma-3-27b, {PASTED}0.11", shapes.GEMMA_3_27B, 25200, 63.38 / 10.31, batch=8192 // 2),
        case(f"gemma-4-31B, {VLLM}49878", shapes.GEMMA_4_31B, 262144, 70.79, batch=32768),
        case(
            "Qwen3.6-35B, github.com/noonghunna/club-3090/issues/612", shapes.QWEN_35B, 131072, 5.98 / 4.33, precision=1
        ),
        case(f"Nemotron-3-Nano, {PASTED}0.20", shapes.NEMOTRON_30B, 262144, 34.32 / 22.01),
        # The log is of one pipeline stage, which has 14 of the layers.
        case(
            f"DeepSeek-V2-Lite, {VLLM}20665",
            shapes.DEEPSEEK_LITE | {"num_hidden_layers": 14},
            807792,
            12.13,
            parallel=2,
        ),
    ],
)
def test_the_cache_is_within_a_twentieth_of_what_vllm_logged(tmp_path, config, context, gib, options):
    facts = inspect(model_folder(tmp_path, config))
    assert not facts.cautious
    assert paged(facts.layers, context, **options) / GIB == pytest.approx(gib, rel=0.05)


@pytest.mark.parametrize(
    ("change", "layers", "cautious"),
    [
        ({"model_type": "novel"}, [("full", 36)], True),
        ({"layer_types": ["sliding_attention", "conv"] * 18}, [("sliding", 18), ("full", 18)], True),
        ({"layer_types": ["linear_attention", "full_attention"] * 18}, [("full", 36)], True),
        ({"use_sliding_window": False}, [("full", 36)], False),
        ({"num_kv_shared_layers": 6}, [("sliding", 15), ("full", 15)], False),
        ({"model_type": "bert"}, [], False),
    ],
    ids=["unknown model", "unknown layer", "undescribed state", "window switched off", "shared cache", "encoder"],
)
def test_what_is_not_known_counts_as_full_attention_and_is_labelled(tmp_path, change, layers, cautious):
    facts = inspect(model_folder(tmp_path, shapes.OSS_120B | change))
    assert ([(each.kind, each.count) for each in facts.layers], facts.cautious) == (layers, cautious)


def test_a_head_is_copied_once_there_are_more_gpus_than_heads():
    layers = [Layers(kind="full", count=10, heads=2, width=256)]
    one, two, four = (paged(layers, 1024, 2, 1024, gpus) for gpus in (1, 2, 4))
    assert one == 2 * two == 2 * four


@pytest.mark.parametrize(
    ("model_type", "template", "parsers"),
    [
        ("qwen2", shapes.HERMES, ("hermes", None)),
        ("qwen3", f"{shapes.HERMES} if enable_thinking is false", ("hermes", "qwen3")),
        ("qwen3_moe", shapes.HERMES + " message.role + '\\n<think>\\n'", ("hermes", None)),
        ("qwen3_moe", shapes.HERMES + " '<|im_start|>assistant\\n<think>\\n'", ("hermes", "deepseek_r1")),
        ("qwen3_moe", "<tool_call>\\n<function=' tool_call.arguments", ("qwen3_coder", None)),
        ("nemotron_h", "<tool_call>\\n<function= <think> enable_thinking", ("qwen3_coder", "nemotron_v3")),
        ("glm4_moe", "<tool_call>{function-name}\n<arg_key> arguments", ("glm45", "glm45")),
        ("glm4_moe_lite", "<tool_call>{function-name}<arg_key> arguments", ("glm47", "glm45")),
        ("llama", "<|start_header_id|>ipython", ("llama3_json", None)),
        ("mistral", [{"name": "default", "template": "[INST]"}, {"template": "[TOOL_CALLS]"}], ("mistral", None)),
        ("gpt_oss", "", ("openai", "openai_gptoss")),
        ("gemma3_text", "<start_of_turn>", (None, None)),
    ],
)
def test_parsers_follow_the_architecture_and_the_template(tmp_path, model_type, template, parsers):
    facts = inspect(model_folder(tmp_path, shapes.CODER_30B | {"model_type": model_type}, template=template))
    assert (facts.tool_parser, facts.reasoning_parser) == parsers


@pytest.mark.parametrize(
    ("change", "files", "task", "context"),
    [
        ({}, {"modules.json": [{"type": "sentence_transformers.models.Pooling"}]}, "embed", 262144),
        ({"model_type": "bert"}, {"sentence_bert_config.json": {"max_seq_length": 256}}, "embed", 256),
        ({"model_type": "xlm-roberta", "max_position_embeddings": 8194}, {}, "embed", 8192),
        ({"model_type": "bert", "architectures": ["BertForSequenceClassification"]}, {}, "rerank", 262144),
    ],
)
def test_the_task_and_context_of_a_model_that_does_not_chat(tmp_path, change, files, task, context):
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    facts = inspect(model_folder(tmp_path, shapes.CODER_30B | change))
    assert (facts.task, facts.context, facts.tool_parser) == (task, context, None)


def test_the_context_is_the_least_that_the_config_states_and_its_names_are_plain(tmp_path):
    odd = {"model_type": "a\x1b[2J\ud800", "quantization_config": {"quant_method": "B\n"}}
    facts = inspect(model_folder(tmp_path, shapes.LLAMA_8B | odd | {"seq_length": 8192, "encoder": {"depth": 2}}))
    assert (facts.architecture, facts.quant, facts.task, facts.context) == ("a__2J_", "b_", "generate", 8192)


def test_the_weights_are_those_that_the_index_names(tmp_path):
    model_folder(tmp_path, shapes.LLAMA_8B)  # its own file is of an earlier upload
    shards = [f"model-0000{part}-of-00003.safetensors" for part in (1, 2)]
    for name in shards:
        (tmp_path / name).write_bytes(bytes(100))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict(enumerate(shards * 2))}))
    assert inspect(str(tmp_path)).weights_bytes == 200


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"config.json": None}, "has no config.json"),
        ({"config.json": None, "adapter_config.json": "{}"}, "LoRA adapter"),
        ({"config.json": None, "a.gguf": ""}, "GGUF files: name one"),
        ({"config.json": '{"model_type": "lla'}, "is not JSON"),
        ({"config.json": "[]"}, "does not give its layers"),
        ({"config.json": '{"num_hidden_layers": "many", "num_attention_heads": [1]}'}, "does not give its layers"),
        ({"config.json": json.dumps(shapes.LLAMA_8B | {"hidden_size": None})}, "does not give its layers"),
        ({"config.json": '{"is_encoder_decoder": true}'}, "encoder-decoder"),
        ({"model.safetensors": None}, "has no weights"),
        ({"model.safetensors": None, "model-00001-of-00003.safetensors": "x"}, "only 1 of its 3 files"),
    ],
)
def test_a_folder_that_is_no_whole_model_is_told_why(tmp_path, files, said):
    model_folder(tmp_path, shapes.LLAMA_8B)
    for name, text in files.items():
        (tmp_path / name).unlink() if text is None else (tmp_path / name).write_text(text)
    with pytest.raises(Failure, match=said):
        inspect(str(tmp_path))
