"""The recordings that a caller may clone."""

from pathlib import Path

from sidecars.errors import Refusal

BUILT_IN = "default"


def recordings(folder: Path) -> dict[str, Path]:
    return {
        path.name: path
        for path in sorted(folder.glob("*.[wW][aA][vV]"))
        if path.is_file() and path.resolve().is_relative_to(folder.resolve())
    }


def find(folder: Path, name: str) -> Path | None:
    """None is the built-in voice. The name is looked up in a listing, and never becomes part of a path."""
    if "/" in name or "\\" in name:
        raise Refusal("A voice is the name of a file in the voices folder, with no path.", param="voice")
    if not name.lower().endswith(".wav"):
        return None
    voices = recordings(folder)
    if name not in voices:
        raise Refusal(
            f"There is no voice {name[:255]!r}. This host has: {', '.join(voices) or 'none'}. "
            "Add it to the inventory's voices folder, and deploy.",
            param="voice",
            status=404,
        )
    return voices[name]
