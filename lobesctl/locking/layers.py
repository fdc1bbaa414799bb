"""What each layer of a config.json keeps of a request."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from lobesctl.planner.registry import Registry
from lobesctl.planner.sizing.facts import Layers

DEEPEST = 4096  # more layers than this is a damaged config
LETTERS = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


class Config(dict[str, Any]):
    def number(self, *names: str) -> int:
        """The first of these that is a count, or 0."""
        return next((value for name in names if type(value := self.get(name)) is int and value > 0), 0)

    @property
    def depth(self) -> int:
        listed = self.get("layers_block_type")
        depth = self.number("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        return min(depth or (len(listed) if isinstance(listed, list) else 0), DEEPEST)


def known_defaults(architecture: str, registry: Registry) -> dict[str, Any] | None:
    """None for an architecture that lobes does not know."""
    return next((values for name, values in registry.architectures.items() if fnmatchcase(architecture, name)), None)


def counted(layers: Iterable[Layers]) -> tuple[Layers, ...]:
    return tuple(replace(each, count=count) for each, count in Counter(layers).items())


def layers_of(config: Config, heads: int, known: bool) -> tuple[tuple[Layers, ...], bool]:
    """Those that keep something, and whether any had to be taken for full attention."""
    cached, full = config.number("num_key_value_heads") or heads, _full(config, heads)
    if not known:
        return (replace(full, count=config.depth),), True
    window = config.number("sliding_window") if config.get("use_sliding_window") is not False else 0
    sliding = Layers(kind="sliding", heads=cached, width=2 * _head_size(config, heads), window=window)
    kinds = {
        **dict.fromkeys(("full_attention", "attention"), full),
        **dict.fromkeys(("mlp", "moe"), None),
        "sliding_attention": sliding if window else full,
        **{name: Layers(kind="state", state_bytes=size) for name, size in _states(config).items() if size},
    }
    names = _kinds(config)
    del names[len(names) - config.number("num_kv_shared_layers") :]  # these read the cache of earlier ones
    return counted(filter(None, (kinds.get(name, full) for name in names))), not kinds.keys() >= set(names)


def _kinds(config: Config) -> list[str]:
    if isinstance(listed := config.get("layer_types") or config.get("layers_block_type"), list):
        return list(map(str, listed))
    if isinstance(letters := config.get("hybrid_override_pattern"), str):
        return [LETTERS.get(letter, letter) for letter in letters]
    interval = config.number("full_attention_interval")
    between = "linear_attention" if interval else "sliding_attention"
    period = interval or config.number("sliding_window_pattern") or 1
    return [between if (index + 1) % period else "full_attention" for index in range(config.depth)]


def _head_size(config: Config, heads: int) -> int:
    return config.number("head_dim") or config.number("hidden_size", "n_embd", "d_model") // heads


def _full(config: Config, heads: int) -> Layers:
    if rank := config.number("kv_lora_rank"):
        # Sparse attention keeps an index of the tokens as well.
        return Layers(kind="latent", width=rank + config.number("qk_rope_head_dim") + config.number("index_head_dim"))
    size = config.number("global_head_dim") or _head_size(config, heads)
    cached = config.number("num_global_key_value_heads", "num_key_value_heads") or heads
    return Layers(kind="full", heads=cached, width=2 * size)


def _states(config: Config) -> dict[str, int]:
    """The bytes of each kind's recurrent state, with the last inputs of its convolution. 0 if it is not described."""
    number = config.number
    precision = 4 if "float32" in (config.get("mamba_ssm_dtype"), config.get("mamba_ssm_cache_dtype")) else 2

    def state(inner: int, size: int, groups: int, kernel: int) -> int:
        return inner and size and inner * size * precision + (inner + 2 * groups * size) * max(kernel - 1, 0) * 2

    linear = state(
        number("linear_num_value_heads") * number("linear_value_head_dim"),
        number("linear_key_head_dim"),
        number("linear_num_key_heads"),
        number("linear_conv_kernel_dim"),
    )
    mamba = state(
        number("mamba_num_heads", "mamba_n_heads") * number("mamba_head_dim", "mamba_d_head"),
        number("ssm_state_size", "mamba_d_state"),
        number("n_groups", "mamba_n_groups"),
        number("conv_kernel", "mamba_d_conv"),
    )
    return {"linear_attention": linear or mamba, "mamba": mamba}
