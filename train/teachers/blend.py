"""The teacher: its members' voices, weighted by how well they foretell labels that they have not learnt from."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from sentbank.train.models import Predictor, open_predictor
from sentbank.train.plan import Plan
from sentbank.train.results import LOGITS, TEACHER
from sentbank.train.scoring import answer_places
from sentbank.train.teachers.choice import choose_members
from sentbank.train.teachers.library import Library, Remembering
from sentbank.train.teachers.names import Member
from sentbank.train.teachers.readers import Trained
from sentbank.train.teachers.voices import Mix, Probes, fit_probes
from sentbank.train.team import Team
from sentbank.train.tuning import best_lean, fresh_model, tune_on_gold

_MAX_PROBED_ANSWERS = 20_000
# A member with a smaller share of the weights is not worth its time.
_MIN_SHARE = 0.05
_MIX = "mix.npz"


@dataclass(frozen=True)
class _Speaker:
    member: Member
    source: Remembering
    probes: Probes | None  # A model that was trained for the task's classes speaks for itself.

    def voices(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        """Members of the team share the texts. A text always goes to the same one, who may remember it."""
        owners = np.array([zlib.crc32(text.encode()) % team.size for text in texts])
        mine = [text for text, owner in zip(texts, owners, strict=True) if owner == team.rank]
        voices = None
        if mine:
            rows = self.source.read(mine, team.alone(), description and f"{description} ({self.member})")
            voices = self.probes(rows) if self.probes else rows[:, None]
        places = answer_places(texts, self.source.reader.tagging)[np.argsort(owners, kind="stable")]
        return np.concatenate([share for share in team.gather(voices) if share is not None])[np.argsort(places)]


@dataclass(frozen=True)
class Teacher:
    speakers: list[_Speaker]
    mix: Mix

    def logits(self, texts: Sequence[str], team: Team, description: str | None = None) -> np.ndarray:
        """(answers, classes), the same on every member of the team."""
        return self.mix(np.hstack([speaker.voices(texts, team, description) for speaker in self.speakers]))


def train_teacher(plan: Plan, baseline: Predictor, library: Library, team: Team, folder: Path) -> None:
    """Write to `folder` what `open_teacher` needs, and the teacher's logits for the scored texts."""
    members = plan.teachers or choose_members(plan, baseline.tokenize(plan.gold.texts).lengths, team)
    texts, labels = _probed_gold(plan)
    speakers, gold_voices = [], {}
    for number, member in enumerate(members):
        place, probes = folder / str(number), None
        if member.model and member.kind == "finetune":
            model = fresh_model(member.model, plan)
            tune_on_gold(model, plan, team, f"Fine-tuning the teacher ({member.model.name})", sweep=False)
            model.save(place)  # Only the first worker writes, so the others could not read it back.
            source = Remembering(Trained(model, plan.classes))
        else:
            source = _source(member, place, plan, baseline, library, team)
        if source.reader.widths or not isinstance(source.reader, Trained):
            rows = source.reader.logits(texts, team, f"Fitting the teacher ({member})")
            probes, gold_voices[member] = fit_probes(rows, source.reader.widths, np.eye(len(plan.classes))[labels])
            np.savez(place.with_suffix(".npz"), **asdict(probes))
        speakers.append(_Speaker(member, source, probes))

    # For each voice, the number of its member.
    owners = np.repeat(np.arange(len(members)), [len(one.probes.loudness) if one.probes else 1 for one in speakers])
    mix = _mix_from_gold(np.array([members[owner] in gold_voices for owner in owners]), gold_voices, labels, plan)
    if plan.dev:
        voices = np.hstack([speaker.voices(plan.dev.texts, team, "Calibrating") for speaker in speakers])
        mix, owners = _mix_from_dev(mix, voices, owners, plan)

    kept, shares = np.unique(owners).tolist(), np.bincount(owners, mix.weights + 1e-9)
    about = [{"number": one, "member": members[one].model_dump(), "share": shares[one] / shares.sum()} for one in kept]
    (folder / TEACHER).write_text(json.dumps(about))
    np.savez(folder / _MIX, **asdict(mix))
    teacher = Teacher([speakers[number] for number in kept], mix)
    np.save(folder / LOGITS, teacher.logits(plan.scored_texts, team, "Scoring the teacher"))


def open_teacher(plan: Plan, baseline: Predictor, library: Library, team: Team, folder: Path) -> Teacher:
    speakers = []
    for about in json.loads((folder / TEACHER).read_text()):
        member, place = Member(**about["member"]), folder / str(about["number"])
        probes = Probes(**np.load(file)) if (file := place.with_suffix(".npz")).exists() else None
        speakers.append(_Speaker(member, _source(member, place, plan, baseline, library, team), probes))
    return Teacher(speakers, Mix(**np.load(folder / _MIX)))


def _source(member: Member, place: Path, plan: Plan, baseline: Predictor, library: Library, team: Team) -> Remembering:
    if member.kind in ("baseline", "finetune"):
        return Remembering(Trained(baseline if member.kind == "baseline" else open_predictor(place), plan.classes))
    return library.reader(member, plan, team)


def _probed_gold(plan: Plan) -> tuple[list[str], np.ndarray]:
    """As many gold texts as a probe has use for, and their labels."""
    rows, places = np.random.default_rng(plan.settings.seed).permutation(len(plan.gold)), plan.gold.places
    rows = rows[: max(1, np.searchsorted(np.cumsum(places.counts[rows]), _MAX_PROBED_ANSWERS, side="right"))]
    return [plan.gold.texts[row] for row in rows], np.array(plan.gold.labels)[places[rows]]


def _mix_from_dev(start: Mix, voices: np.ndarray, owners: np.ndarray, plan: Plan) -> tuple[Mix, np.ndarray]:
    """The mix of the voices whose members are worth hearing, and the owners of those."""
    weights = np.bincount(owners, start.calibrated(voices, plan.dev.labels).weights)
    heard = (weights >= min(_MIN_SHARE * weights.sum(), weights.max()))[owners]
    mix = Mix(start.weights[heard], start.bias).calibrated(voices[:, heard], plan.dev.labels)
    lean = best_lean(mix(voices[:, heard]), plan) if plan.tagging else 0
    return Mix(mix.weights, mix.bias + lean), owners[heard]


def _mix_from_gold(is_probed: np.ndarray, voices: dict[Member, np.ndarray], labels: np.ndarray, plan: Plan) -> Mix:
    """Where calibration on dev starts. Gold labels can judge only the voices that have not learnt them."""
    trained = int(np.sum(~is_probed))
    weights, bias = np.full(len(is_probed), 1 / max(1, trained + bool(voices))), np.zeros(len(plan.classes))
    if voices:
        even = Mix(np.full(is_probed.sum(), 1 / is_probed.sum()), bias)
        # A class's only example, once left out, looks like anything but its class.
        fair = np.bincount(labels)[labels] > 1
        fitted = even.calibrated(np.hstack(list(voices.values()))[fair], labels[fair].tolist())
        fitted = fitted if fitted.weights.sum() > _MIN_SHARE else even
        weights[is_probed], bias = fitted.weights, fitted.bias
        if plan.dev:
            weights[~is_probed] = 0
    return Mix(weights, bias)
