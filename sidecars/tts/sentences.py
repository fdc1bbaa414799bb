"""Splits text into pieces that a model speaks in one go."""

import re
from collections.abc import Iterator
from itertools import accumulate

# In letters. Chatterbox stops after 40 s, which is about 600, and piper's memory grows with a piece's audio.
LONGEST = 300
LETTERS_IN_A_DIGIT = 6
NOT_AN_ABBREVIATION = r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!\bMrs)(?<!\b[ei]\.[ge])"
# From the best place to break to the worst: a sentence, a clause, a word.
BREAKS = (
    re.compile(NOT_AN_ABBREVIATION + r"[.!?\u2026][\"'\u201d\u2019)]* |[\u3002\uff01\uff1f]"),
    re.compile(r"[,;:] |[\u2014\u3001\uff0c]"),
    re.compile(" "),
)
# espeak, a C library, takes a NUL for the end of the text.
SPACE = re.compile(r"[\s\x00-\x1f\x7f\ufeff]+")


def split(text: str) -> list[str]:
    """Paragraphs stay apart. Only a piece with no letter or digit, such as a ruled line, is left out."""
    paragraphs = (SPACE.sub(" ", paragraph).strip() for paragraph in re.split(r"\n\s*\n", text))
    return [piece for paragraph in paragraphs for piece in _pieces(paragraph) if any(map(str.isalnum, piece))]


def _pieces(text: str) -> Iterator[str]:
    while (room := _fitting(text)) < len(text):
        end = next((found[-1].end() for kind in BREAKS if (found := list(kind.finditer(text, 0, room)))), room)
        yield text[:end].strip()
        text = text[end:].strip()
    yield text


def _fitting(text: str) -> int:
    """How many of its first characters fit in one piece."""
    lengths = accumulate(LETTERS_IN_A_DIGIT if character.isdigit() else 1 for character in text[:LONGEST])
    return sum(length <= LONGEST for length in lengths)
