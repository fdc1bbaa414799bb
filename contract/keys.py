"""The two files of keys: a host's and the controller's."""

import hmac
from dataclasses import dataclass, field

from contract.stored import Json

DEFAULT_CLIENT = "default"  # the client key that the hosts with generated keys share
HOST_KEY = "host"  # what a host's own key is called in the metrics and the usage
METRICS_KEY = "metrics"  # likewise, the key that is derived from it
REPLACED = " (replaced)"  # ends the name of a client key that is accepted only until the deploy ends


@dataclass(frozen=True, kw_only=True, slots=True)
class LimitedKey:
    """A client key, and what it may use. None is no limit."""

    key: str
    lanes: tuple[str, ...] | None = None
    concurrent: int | None = None
    requests_per_minute: int | None = None
    tokens_per_day: int | None = None
    metrics_only: bool = False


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


def metrics_key(own: str) -> str:
    """Each of a host's own keys has one. It opens only /metrics, and needs no deploy."""
    return f"lobes-metrics-{hmac.new(own.encode(), b'metrics', 'sha256').hexdigest()[:40]}"


def session_mark(own: str) -> str:
    """It shows that a realtime session made a request, also to a gateway that has replaced the session's own."""
    return hmac.new(own.encode(), b"session", "sha256").hexdigest()


@dataclass(frozen=True, kw_only=True, slots=True)
class Member:
    """A host that was sent keys. This is all that is known of it once the inventory has lost it."""

    inventory: str  # the file's name, since inventories may share a folder
    variables: dict[str, str]  # where it is, and how to log in
    held: tuple[str, ...] = ()  # the fingerprint of each key of the mesh that it was ever sent
    secrets: tuple[str, ...] = ()  # and the variable of each other secret
    retired: bool = False  # though the inventory still listed it


@dataclass(kw_only=True, slots=True)
class Store:
    """The controller's `.secrets/keys.json`. Each entry is the current key, then any that a rotation is replacing."""

    version: int = 2
    hosts: dict[str, list[str]] = field(default_factory=dict)
    clients: dict[str, list[str]] = field(default_factory=dict)
    members: dict[str, Member] = field(default_factory=dict)
    undeployed: list[str] = field(default_factory=list)  # fingerprints of keys that no deploy has sent
    replaced: list[str] = field(default_factory=list)  # and of those that a host which was away may still hold

    @staticmethod
    def migrate(stored: Json) -> Json:
        """Version 1 had only the keys, which count as deployed."""
        return stored
