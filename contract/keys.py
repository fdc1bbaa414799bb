"""The two files of keys: a host's and the controller's."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True, slots=True)
class Keys:
    """A host's `config/keys.json`. A gateway that has neither `own` nor `clients` asks for no key."""

    version: int = 1
    own: tuple[str, ...] = ()  # the current key, then the one that a rotation is replacing
    clients: dict[str, str] = field(default_factory=dict)
    peers: dict[str, str] = field(default_factory=dict)  # by host
    lanes: dict[str, str] = field(default_factory=dict)  # for adopted servers


@dataclass(kw_only=True, slots=True)
class Store:
    """The controller's `.secrets/keys.json`. Each entry is the current key, then any that a rotation is replacing."""

    version: int = 1
    hosts: dict[str, list[str]] = field(default_factory=dict)
    clients: dict[str, list[str]] = field(default_factory=dict)
