"""Words, their tags, and the entities that tags mark."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese are tagged a character at a time.
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0980-\u0dff])"  # `\w` leaves out combining marks.
_WORD = re.compile(rf"https?://\S+|[@#]?{_LETTER}+(?:(?:-|['’](?!s\b)|[.,:](?=\d)){_LETTER}+)*|['’]s\b|\S")


class Entity(NamedTuple):
    kind: str
    first: int
    end: int  # One past its last word.


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where the words of running text are, divided as CoNLL files usually divide them."""
    return [word.span() for word in _WORD.finditer(text)]


def spaced(text: str) -> str:
    """Running text with one space between each two words."""
    return " ".join(_WORD.findall(text))


def entities(tags: Sequence[str]) -> list[Entity]:
    """The entities of one sentence in IOB1, IOB2, BIOES or BILOU. As in conlleval, any tag but O may open one."""
    found: list[Entity] = []
    open_kind = None
    for position, tag in enumerate(tags):
        place, kind = tag[0], tag[2:]
        if place in "IELM" and kind == open_kind:
            found[-1] = found[-1]._replace(end=position + 1)
        elif place != OUTSIDE:
            found.append(Entity(kind, position, position + 1))
        open_kind = kind if place in "BIM" else None
    return found


def in_iob2(tags: Sequence[str]) -> list[str]:
    converted = [OUTSIDE] * len(tags)
    for kind, first, end in entities(tags):
        converted[first:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - first - 1)]
    return converted


def tag_set(tags: Iterable[str]) -> list[str]:
    """O, then both tags of every kind of entity among `tags`."""
    kinds = sorted({tag[2:] for tag in tags if tag != OUTSIDE})
    return [OUTSIDE, *(f"{place}-{kind}" for kind in kinds for place in "BI")]
