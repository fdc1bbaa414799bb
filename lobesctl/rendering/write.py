"""Put rendered files on disk: as a folder, or as the one archive that a deploy sends."""

import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

from agent.files import write

Files = Mapping[str, bytes]


def write_folder(folder: Path, files: Files, secrets: Files) -> None:
    """Each file is replaced whole and the keys come first, since a gateway may be watching this folder."""
    for name, content in secrets.items():
        write(folder / name, content, private=True)
    for name, content in files.items():
        write(folder / name, content)


def write_archive(path: Path, files: Files) -> None:
    path.touch(mode=0o600)
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
