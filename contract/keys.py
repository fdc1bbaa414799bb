"""The two files of keys: a host's and the controller's."""

from dataclasses import dataclass, field

DEFAULT_CLIENT = "default"  # the client key that the hosts with generated keys share
HOST_KEY = "host"  # what a host's own key is called in the metrics and the usage
REPLACED = " (replaced)"  # ends the name of a client key that is accepted only until the deploy ends


@dataclass(frozen=True, kw_only=True, slots=True)
class LimitedKey:
    """A client key, and what it may use. None is no limit."""

    key: str
    lanes: tuple[str, ...] | None = None
    concurrent: int | None = None
    requests_per_minute: int | None = None
    tokens_per_day: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Keys:
    """A host's `config/keys.json`. A gateway that has neither `own` nor `clients` asks for no key.

    `limited` stands apart from `clients`, under the same version, so that a rollback is safe: the first release's
    gateway opens the file, skips that field, and refuses those keys. A host that has any also has an `own`.
    """

    version: int = 1
    own: tuple[str, ...] = ()  # the current key, then the one that a rotation is replacing
    clients: dict[str, str] = field(default_factory=dict)
    peers: dict[str, str] = field(default_factory=dict)  # by host
    lanes: dict[str, str] = field(default_factory=dict)  # for adopted servers
    limited: dict[str, LimitedKey] = field(default_factory=dict)

    @property
    def every_client(self) -> dict[str, str]:
        """The key of each name, limited or not."""
        return self.clients | {name: each.key for name, each in self.limited.items()}


@dataclass(kw_only=True, slots=True)
class Store:
    """The controller's `.secrets/keys.json`. Each entry is the current key, then any that a rotation is replacing."""

    version: int = 1
    hosts: dict[str, list[str]] = field(default_factory=dict)
    clients: dict[str, list[str]] = field(default_factory=dict)
