"""The layout of lobes_dir, and writes that a reader never sees half done."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

CATALOG = "config/catalog.json"
KEYS = "config/keys.json"
MARKS = "config/marks.json"
ENV = ".env"
HOST_ENV = "host.env"
MANIFEST = "release.json"
RELEASES = "releases"
RECORD = "releases/record.json"
STAGED = "run/staged"  # the secrets of a release that is not live yet
DOWN = "run/down"  # present after `down`, so that a reboot starts nothing
SAMPLE = "contract/sample.wav"  # one sentence, which piper spoke
STAGE_LOG = "logs/stage.log"

Json = dict[str, Any]


def write(path: Path, content: bytes, private: bool = False) -> bool:
    """Whether the file changed."""
    if path.is_file() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o644), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    return True


def write_json(path: Path, value: Json, private: bool = False) -> bool:
    return value != read_json(path) and write(path, json.dumps(value, indent=2).encode() + b"\n", private)


def read_json(path: Path) -> Json:
    """Empty if there is no such file yet."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
