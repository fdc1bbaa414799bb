"""From a model's text, as it comes, to what is shown and what is said. Pure."""

import re

THOUGHT_TAGS = ("<think>", "</think>", "[THINK]", "[/THINK]")
THOUGHT_TAG = re.compile("|".join(map(re.escape, THOUGHT_TAGS)))
PART_OF_A_TAG = re.compile(rf"(?:{'|'.join(re.escape(tag[:n]) for tag in THOUGHT_TAGS for n in range(len(tag)))})\Z")

# In characters. The first clause is short, so that speech starts at once; whole sentences sound better after it.
FIRST_CLAUSE, LATER_CLAUSE, LONGEST = 16, 100, 300
NOT_AN_END = r"(?<!\b[A-HJ-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!\bMrs)(?<!\b[ei]\.[ge])(?<!^\d)(?<!^\d\d)"
CLOSERS = r"[\"'\u201d\u2019)*_`]*"
SENTENCE = re.compile(rf"\n|(?:{NOT_AN_END}\.|[!?\u2026]){CLOSERS}\s|[\u3002\uff01\uff1f]")
CLAUSE = re.compile(rf"[,;:]{CLOSERS}\s|[\u2014\u3001\uff0c]")

LINE_MARKS = re.compile(
    r"""(?:```|~~~).* | \[\^\w+\]: | \[[^]]+\]:\s*\S+[/.]\S+.*   # a fence, a footnote's label, or a link's definition
    | (?:>\s* | (?:\#{1,6}|[-*+\u2022]|\[[ xX]\])\s+)*
    """,
    re.VERBOSE,
)
BREAK = re.compile(r"<br\s?/?>")
# Each stands alone, since its pair may be in another clause.
SIGNS = re.compile(
    r"""(?<=\])\([^()\s]*(?:\([^()\s]*\)[^()\s]*)?(?:\s"[^"]*")?\) | <https?:\S*>   # a link's address
    | (?<=\])\[\w*\] | \[\^\w+\] | (?<!\S)\#+\s*$   # a reference, a footnote, or a heading's end
    | !?\[ | \] | `+ | ~~ | </?(?:b|i|u|em|strong|sub|sup)\s?/?> | \\(?=\W)
    | \*\*+ | (?<![\w)\s])\* | \*(?![\w(\s]) | (?<!\S)\*(?=\S) | (?<=\S)\*(?!\S)   # but not that of 2 * 3
    | (?<![^\W_])_+ | _+(?![^\W_])
    | [\u200d\u20e3\u231a-\u23ff\u2600-\u27bf\u2b00-\u2bff\ufe0f\U0001f000-\U0001faff]   # a voice names emoji
    """,
    re.VERBOSE,
)


class Thoughts:
    """Takes out the reasoning that a lane with no reasoning parser leaves in its text."""

    def __init__(self) -> None:
        self._held, self._thinking, self._begun = "", False, False

    def without(self, text: str) -> str:
        rest, shown = self._held + text, ""
        while tag := THOUGHT_TAG.search(rest):
            shown += "" if self._thinking else rest[: tag.start()]
            self._thinking, rest = "/" not in tag[0], rest[tag.end() :]
        self._held = PART_OF_A_TAG.findall(rest)[0]
        shown += "" if self._thinking else rest.removesuffix(self._held)
        shown = shown if self._begun else shown.lstrip()
        self._begun = self._begun or bool(shown)
        return shown

    def rest(self) -> str:
        held, self._held = self._held, ""
        return "" if self._thinking else held


class Clauses:
    """Cuts text into what a voice says in one go, without Markdown's signs. Joined, they are the transcript."""

    def __init__(self) -> None:
        self._text, self._gap = "", ""
        self._starts_line, self._begun = True, False

    def feed(self, text: str) -> list[str]:
        self._text += text
        clauses = []
        while end := self._end():
            clauses += self._take(end)
        return clauses

    def rest(self) -> list[str]:
        return self._take(len(self._text))

    def _end(self) -> int:
        text, shortest = self._text, LATER_CLAUSE if self._begun else FIRST_CLAUSE
        found = (SENTENCE.search(text, 0, LONGEST), CLAUSE.search(text, shortest, LONGEST))
        if ends := [each.end() for each in found if each]:
            return min(ends)
        return 0 if len(text) < LONGEST else text.rfind(" ", 0, LONGEST) + 1 or LONGEST

    def _take(self, end: int) -> list[str]:
        written, self._text = self._text[:end], self._text[end:]
        said = LINE_MARKS.sub("", written.lstrip(), count=1) if self._starts_line else written
        self._starts_line = written.endswith("\n")
        cells = (" ".join(cell.split()) for cell in SIGNS.sub("", BREAK.sub(" ", said)).split("|"))
        said = ", ".join(filter(None, cells))
        if not any(map(str.isalnum, said)):
            return []
        clause, self._begun = self._gap + said, True
        self._gap = " " if written[-1].isspace() or written[-1] == "\u2014" else ""
        return [clause]
