"""The configs of public models, cut down to what sizes them, and folders that hold one without its weights."""

import json


def shape(model_type, layers, heads, cached, context, **more):
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": cached}
    return {"model_type": model_type, **sizes, "max_position_embeddings": context, "torch_dtype": "bfloat16", **more}


def nested(model_type, text_config):
    return {"model_type": model_type, "text_config": text_config, "vision_config": {"num_hidden_layers": 27}}


LLAMA_8B = shape("llama", 32, 32, 8, 131072, hidden_size=4096)
CODER_30B = shape("qwen3_moe", 48, 32, 4, 262144, hidden_size=2048, head_dim=128)
QWEN_235B = shape("qwen3_moe", 94, 64, 4, 262144, hidden_size=4096, head_dim=128)
OSS_120B = shape(
    "gpt_oss",
    36,
    64,
    8,
    131072,
    head_dim=64,
    sliding_window=128,
    layer_types=["sliding_attention", "full_attention"] * 18,
) | {"quantization_config": {"quant_method": "mxfp4"}}
GEMMA_3_27B = nested("gemma3", shape("gemma3_text", 62, 32, 16, None, head_dim=128, sliding_window=1024))
GEMMA_4_31B = nested(
    "gemma4",
    shape("gemma4_text", 60, 32, 16, 262144, head_dim=256, global_head_dim=512, num_global_key_value_heads=4)
    | {"sliding_window": 1024, "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * 10},
)
QWEN_35B = nested(
    "qwen3_5_moe",
    shape("qwen3_5_moe_text", 40, 16, 2, 262144, head_dim=256, full_attention_interval=4, mamba_ssm_dtype="float32")
    | {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_conv_kernel_dim": 4}
    | {"linear_key_head_dim": 128, "linear_value_head_dim": 128},
)
NEMOTRON_30B = (
    shape("nemotron_h", 52, 32, 2, 262144, head_dim=128, mamba_ssm_cache_dtype="float32", conv_kernel=4)
    | {"hybrid_override_pattern": "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"}
    | {"mamba_num_heads": 64, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8}
)
DEEPSEEK_LITE = shape("deepseek_v2", 27, 16, 16, 163840, hidden_size=2048, kv_lora_rank=512, qk_rope_head_dim=64)

HERMES = '<tool_call>\\n{"name": <function-name>, "arguments": <args-json-object>}'


def checkpoint(config, template=HERMES):
    """The files of a model, but for its weights."""
    texts = {"config.json": config, "tokenizer_config.json": {"chat_template": template}}
    return {name: json.dumps(content).encode() for name, content in texts.items()}


def model_folder(folder, config, gib=1, template=HERMES):
    """Its weights are a hole in a sparse file."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in checkpoint(config, template).items():
        (folder / name).write_bytes(content)
    with (folder / "model.safetensors").open("wb") as weights:
        weights.truncate(round(gib * 2**30))
    return str(folder)
