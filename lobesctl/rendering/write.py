"""Put rendered files on disk: as a folder, or as the one archive that a deploy sends."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from agent.files import write

Files = Mapping[str, bytes]


def write_folder(folder: Path, files: Files, secrets: Files) -> bool:
    """Whether any file changed. The keys come first, since a gateway may be watching this folder."""
    written = [write(folder / name, content, private=name in secrets) for name, content in {**secrets, **files}.items()]
    return any(written)


def write_archive(path: Path, files: Files) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
