"""The keys that this controller generated, in `.secrets/keys.json` beside the inventory."""

import fcntl
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from agent import files
from agent.rollout.changes import fingerprint
from contract import stored
from contract.keys import Store
from lobesctl.errors import Failure


def new_key(store: Store) -> str:
    key = f"lobes-{secrets.token_urlsafe(32)}"
    store.undeployed.append(fingerprint(key))
    return key


def begin_replacing(
    store: Store, hosts: Iterable[str], clients: Iterable[str], lost: Callable[[str], bool] = lambda key: False
) -> None:
    """One that is half done keeps its new key, unless that is `lost` too."""
    for entry in (*(store.hosts[name] for name in hosts), *(store.clients[name] for name in clients)):
        if len(entry) == 1 or lost(entry[0]):
            entry.insert(0, new_key(store))


def end_replacing(store: Store) -> None:
    for entry in (*store.hosts.values(), *store.clients.values()):
        store.replaced += map(fingerprint, entry[1:])
        del entry[1:]


def path(folder: Path) -> Path:
    return folder / ".secrets" / "keys.json"


def read(folder: Path) -> Store:
    try:
        return stored.load(Store, path(folder).read_bytes())
    except FileNotFoundError:
        return Store()
    except stored.Unreadable as error:
        raise Failure(f"{path(folder)} is unreadable ({error}). Move it away, and run `lobesctl keys pull`.") from None


@contextmanager
def edit(folder: Path) -> Iterator[Store]:
    """Change the store under a lock. It is replaced whole, so an interruption loses no key."""
    target = path(folder)
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with target.with_name(".gitignore").open("w") as lock:
        lock.write("*\n")
        fcntl.flock(lock, fcntl.LOCK_EX)
        store = read(folder)
        yield store
        store.version = Store().version
        files.write(target, stored.dump(store), private=True)
