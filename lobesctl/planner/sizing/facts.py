"""What a model's files say about it. `lobes.lock` stores these, so a field that is added needs a default."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from contract.catalog import Task

GIB = 2**30

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Layers(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Layers that cache alike."""

    kind: Literal["full", "sliding", "latent", "state"]
    count: Positive = 1
    heads: Positive = 1  # several GPUs share these out
    width: Count = 0  # the numbers that a head keeps of one token, key and value together
    window: Count = 0  # the tokens that a sliding layer looks back on
    state_bytes: Count = 0  # what a linear or Mamba layer keeps of a request, however long


class Facts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    revision: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")] | None = None  # a folder has none
    files: tuple[str, ...] = ()  # patterns, where the repository also holds copies in other formats
    architecture: str = ""
    task: Task = "generate"
    context: Count = 0
    quant: str = "none"
    weights_bytes: Count = 0
    precision: Positive = 2  # the bytes of a number that is not quantized
    heads: Count = 0
    layers: tuple[Layers, ...] = ()
    cautious: bool = False  # some layers are of no known kind, and count as full attention
    sees: bool = False
    has_template: bool = True
    own_code: bool = False  # it may load only with the Python in its repository
    tool_parser: str | None = None
    reasoning_parser: str | None = None


class Need(Struct, frozen=True, kw_only=True):
    """A lane's bytes on each of its GPUs."""

    weights: int
    cache: int
    overhead: int

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.overhead
