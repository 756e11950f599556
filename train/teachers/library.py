"""Loaded teachers' models, and what they have read, kept from one seed of a run to the next."""

from collections.abc import Sequence

import numpy as np

from sentbank.train.models import open_predictor
from sentbank.train.plan import Plan
from sentbank.train.scoring import answer_places
from sentbank.train.teachers.names import Member
from sentbank.train.teachers.readers import Cloze, Embedder, Entailment, Reader, Trained, WordStates
from sentbank.train.team import Team

_REMEMBERED_BYTES = 1 << 29


class Remembering:
    """A reader that reads no text twice, while there is `room` to keep its rows."""

    def __init__(self, reader: Reader, room: int = 0) -> None:
        self.reader = reader
        self._room = room
        self._rows: dict[str, np.ndarray] = {}

    def read(self, texts: Sequence[str], team: Team, description: str | None) -> np.ndarray:
        fresh: dict[str, np.ndarray] = {}
        if unread := [text for text in dict.fromkeys(texts) if text not in self._rows]:
            rows = self.reader.logits(unread, team, description)
            fresh = dict(zip(unread, answer_places(unread, self.reader.tagging).split(rows), strict=True))
            if rows.nbytes <= self._room:
                self._room -= rows.nbytes
                self._rows |= fresh
        return np.concatenate([fresh[text] if text in fresh else self._rows[text] for text in texts])


class Library:
    def __init__(self, seeds: int) -> None:
        self._room = _REMEMBERED_BYTES if seeds > 1 else 0
        self._readers: dict[Member, Remembering] = {}

    def reader(self, member: Member, plan: Plan, team: Team) -> Remembering:
        if member not in self._readers:
            team.tell(f"Loading the teacher {member}")
            self._readers[member] = Remembering(_load(member, plan, team.alone()), self._room)
        return self._readers[member]

    def leave_the_device(self) -> None:
        for remembering in self._readers.values():
            remembering.reader.cpu()


def _load(member: Member, plan: Plan, team: Team) -> Reader:
    assert member.model
    model, classes, max_tokens = member.model, plan.classes, plan.settings.max_tokens
    match member.kind:
        case "cloze":
            return Cloze(model, classes, max_tokens)
        case "probe":
            return WordStates(model, max_tokens) if plan.tagging else Embedder(model, classes, max_tokens, team)
        case "nli":
            return Entailment(model, classes, max_tokens)
        case _:
            return Trained(open_predictor(model, max_tokens), classes)
