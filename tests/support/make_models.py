"""Writes the GGUF files and LoRA adapters that the real engines are tested with: `make_models.py FOLDER`.

It runs in a virtualenv of its own. The models come from the hub, as safetensors.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it gives numpy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download, list_repo_files
from safetensors.numpy import load_file, save_file

RANK, ALPHA = 8, 16
SHRINK = 2  # the projector sees images this many times narrower, to be quick. At 4 it no longer tells colours.


class Source:
    def __init__(self, repo: str) -> None:
        # File by file, since snapshot_download lists a commit, which some mirrors cannot.
        for name in list_repo_files(repo):
            if "/" not in name and name.endswith((".json", ".txt", ".safetensors")):
                self.folder = Path(hf_hub_download(repo, name)).parent
        self.config = self.json("config.json")

    def json(self, name: str) -> dict:
        return json.loads((self.folder / name).read_text())

    def tensors(self, prefix: str = "") -> dict[str, np.ndarray]:
        stored = load_file(self.folder / "model.safetensors")
        return {name.removeprefix(prefix): value.astype(np.float32) for name, value in stored.items()}


@contextmanager
def writing(path: Path, architecture: str) -> Iterator[gguf.GGUFWriter]:
    writer = gguf.GGUFWriter(path, architecture)
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tensors(writer: gguf.GGUFWriter, kind: gguf.MODEL_ARCH, layers: int, tensors: dict[str, np.ndarray]) -> None:
    """Adds those that a model of this kind has. Small models stay float32, which a CPU multiplies much faster."""
    names = gguf.get_tensor_name_map(kind, layers)
    for original, tensor in tensors.items():
        if name := names.get_name(original, try_suffixes=(".weight", ".bias")):
            halved = kind == gguf.MODEL_ARCH.LLAMA and tensor.ndim == 2
            writer.add_tensor(name, tensor.astype(np.float16) if halved else tensor)


def add_sizes(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])


def interleaved(rows: np.ndarray, heads: int) -> np.ndarray:
    """llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def llama(source: Source, path: Path) -> None:
    config = source.config.get("text_config", source.config)
    tokenizer = source.json("tokenizer.json")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    tensors = {name.replace("text_model.", ""): value for name, value in source.tensors().items()}
    for name, value in tensors.items():
        for projection, heads in (("q_proj", "num_attention_heads"), ("k_proj", "num_key_value_heads")):
            if name.startswith("model.layers") and projection in name:
                tensors[name] = interleaved(value, config[heads])
    with writing(path, "llama") as writer:
        add_sizes(writer, config)
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types([gguf.TokenType.CONTROL if word in added else gguf.TokenType.NORMAL for word in tokens])
        gguf.SpecialVocab(source.folder, load_merges=True).add_to_gguf(writer)
        add_tensors(writer, gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"], tensors)


def projector(source: Source, path: Path) -> None:
    config = source.config["vision_config"]
    tensors = {name: value for name, value in source.tensors().items() if "vision" in name or "connector" in name}
    pixels, side = config["image_size"] // SHRINK, config["image_size"] // config["patch_size"]
    positions = "model.vision_model.embeddings.position_embedding.weight"
    grid = tensors[positions].reshape(side, side, -1)
    tensors[positions] = grid[::SHRINK, ::SHRINK].reshape(-1, config["hidden_size"])
    with writing(path, "clip") as writer:
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
        writer.add_vision_projection_dim(source.config["text_config"]["hidden_size"])
        writer.add_vision_projector_scale_factor(source.config["scale_factor"])
        writer.add_vision_image_size(pixels)
        writer.add_vision_preproc_image_size(pixels)
        writer.add_vision_patch_size(config["patch_size"])
        writer.add_vision_embedding_length(config["hidden_size"])
        writer.add_vision_head_count(config["num_attention_heads"])
        # Its config leaves these at SigLIP's defaults.
        writer.add_vision_feed_forward_length(3072)
        writer.add_vision_block_count(12)
        writer.add_vision_attention_layernorm_eps(1e-6)
        writer.add_vision_use_gelu(True)
        writer.add_vision_image_mean([0.5] * 3)
        writer.add_vision_image_std([0.5] * 3)
        add_tensors(writer, gguf.MODEL_ARCH.MMPROJ, 12, tensors)


def bert(source: Source, path: Path) -> None:
    """An embedder, or a reranker if the model has a classifier."""
    config, tensors = source.config, source.tensors("bert.")
    reranks = "classifier.weight" in tensors
    pooler = {side: tensors.pop(f"pooler.dense.{side}") for side in ("weight", "bias")}
    classifier = {side: tensors.pop(f"classifier.{side}", None) for side in pooler}
    words = (source.folder / "vocab.txt").read_text().removesuffix("\n").split("\n")
    special = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}
    with writing(path, "bert") as writer:
        add_sizes(writer, config)
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.RANK if reranks else gguf.PoolingType.MEAN)
        writer.add_token_type_count(config["type_vocab_size"])
        writer.add_tokenizer_model("bert")
        # WordPiece marks the pieces that continue a word, and llama.cpp those that start one.
        writer.add_token_list([w if w in special else w[2:] if w.startswith("##") else f"\u2581{w}" for w in words])
        writer.add_token_types([gguf.TokenType.CONTROL if w in special else gguf.TokenType.NORMAL for w in words])
        add_tensors(writer, gguf.MODEL_ARCH.BERT, config["num_hidden_layers"], tensors)
        for side in pooler if reranks else ():
            writer.add_tensor(f"cls.{side}", pooler[side])
            writer.add_tensor(f"cls.output.{side}", classifier[side])


def adapters(source: Source, folder: Path, path: Path) -> None:
    """One adapter of random numbers, as PEFT and as GGUF."""
    width, random = source.config["hidden_size"], np.random.default_rng(0)
    matrices = {
        (layer, side): random.normal(0, 0.1, shape).astype(np.float32)
        for layer in range(source.config["num_hidden_layers"])
        for side, shape in (("A", (RANK, width)), ("B", (width, RANK)))
    }
    folder.mkdir()
    name = "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight"
    save_file({name.format(*key): value for key, value in matrices.items()}, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_modules": ["q_proj"], "bias": "none"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    with writing(path, "llama") as writer:
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, ALPHA)
        for (layer, side), value in matrices.items():
            writer.add_tensor(f"blk.{layer}.attn_q.weight.lora_{side.lower()}", value)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    chat, vision = Source("HuggingFaceTB/SmolLM2-135M-Instruct"), Source("HuggingFaceTB/SmolVLM-256M-Instruct")
    llama(chat, out / "chat.gguf")
    adapters(chat, out / "adapter", out / "adapter.gguf")
    bert(Source("sentence-transformers/all-MiniLM-L6-v2"), out / "embed.gguf")
    bert(Source("cross-encoder/ms-marco-MiniLM-L6-v2"), out / "rerank.gguf")
    llama(vision, out / "vision.gguf")
    projector(vision, out / "projector.gguf")
