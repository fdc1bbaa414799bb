"""The bytes that one request holds in an engine's cache, by the kind of each layer."""

from collections.abc import Sequence

from lobesctl.planner.sizing.facts import Layers

BLOCK = 16  # tokens
STATES = 2  # prefix caching keeps the last one beside the one in use


def plain(layers: Sequence[Layers], context: int, precision: float, batch: int) -> int:
    """Each layer holds what it needs. A sliding one also holds the `batch` of tokens that is being read."""
    return round(
        sum(
            each.count * (each.state_bytes + _token(each, precision) * _tokens(each, context, batch)) for each in layers
        )
    )


def paged(layers: Sequence[Layers], context: int, precision: float, batch: int, parallel: int = 1) -> int:
    """On each of `parallel` GPUs, in vLLM's pages of one size, which it hands out to equal groups of layers."""
    if not layers:
        return 0
    fewest, most = min(each.count for each in layers), max(each.count for each in layers)
    group = most if most < 1.5 * fewest else fewest
    tokens = block(layers, precision, parallel)
    page = max(tokens * _token(each, precision, parallel) for each in layers)

    def held(each: Layers) -> float:
        if each.kind == "state":
            return STATES * max(page, each.state_bytes / parallel)
        # Two batches are in flight at once, and a window seldom starts where a block does.
        return _token(each, precision, parallel) * _rounded(_tokens(each, context, 2 * batch + tokens), tokens)

    return round(sum(_rounded(each.count, group) * held(each) for each in layers))


def block(layers: Sequence[Layers], precision: float, parallel: int) -> int:
    """The tokens in one of vLLM's pages, which grows until it can hold a state."""
    token = max((_token(each, precision, parallel) for each in layers), default=0)
    state = max((each.state_bytes / parallel for each in layers), default=0)
    return _rounded(state / token, BLOCK) if state and token else BLOCK


def _token(layers: Layers, precision: float, parallel: int = 1) -> float:
    """A head is never split, so latent attention, which has one, is whole on every GPU."""
    return max(layers.heads // parallel, 1) * layers.width * precision


def _tokens(layers: Layers, context: int, beyond_window: int) -> int:
    return min(context, layers.window + beyond_window) if layers.kind == "sliding" else context


def _rounded(amount: float, unit: int) -> int:
    return int(-(-amount // unit) * unit)
