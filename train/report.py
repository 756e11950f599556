"""report.html: one page with no script and no link to anything else."""

import math
from collections import Counter
from importlib.resources import files
from itertools import groupby
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa

from sentbank.train.findings import Findings
from sentbank.train.results import Checks
from sentbank.train.tags import OUTSIDE, entities

_SAMPLES_PER_CLASS = 3
_MAX_SOURCES = 8
_MAX_CLASSES_IN_MATRIX = 20


def render_report(findings: Findings) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["count"] = lambda number: f"{number:,}"
    template = environment.from_string(files("sentbank.train").joinpath("report.html").read_text("utf-8"))
    result, kept = findings.result, findings.pseudo_labels
    tagging = "tags" in kept.column_names
    # A tagger is described by kinds of entity, not by its two tags for each.
    kinds = [name[2:] or OUTSIDE for name in result.classes] if tagging else result.classes
    names = list(dict.fromkeys(kinds))
    merge = np.array([[kind == name for name in names] for kind in kinds], int)
    kept_rows = _rows_by_class(kept, tagging)
    gold = [tag[2:] for tag in findings.gold_labels if tag[0] == "B"] if tagging else findings.gold_labels
    return template.render(
        result=result,
        findings=findings,
        tagging=tagging,
        names=names,
        margin=lambda accuracy: 1.96 * math.sqrt(accuracy * (1 - accuracy) / result.counts.scored),
        confusion=(merge.T @ findings.confusion @ merge).tolist() if len(names) <= _MAX_CLASSES_IN_MATRIX else None,
        curves=_curves(findings.checks),
        counts=[(name, gold.count(name), len(kept_rows.get(name, ()))) for name in names if name in gold],
        sources=Counter(findings.candidates["source"].to_pylist()).most_common(_MAX_SOURCES),
        kept_sources=Counter(kept["source"].to_pylist()),
        samples=[_sample(kept, row, name) for name in names for row in _spread(kept_rows.get(name, []))],
    )


def _rows_by_class(kept: pa.Table, tagging: bool) -> dict[str, list[int]]:
    """The surest first. A tagged sentence is there once for each entity in it."""
    labels = kept["tags" if tagging else "label"].to_pylist()
    rows: dict[str, list[int]] = {}
    for row in np.argsort(-kept["confidence"].to_numpy(), kind="stable").tolist():
        for name in [entity.kind for entity in entities(labels[row])] if tagging else [labels[row]]:
            rows.setdefault(name, []).append(row)
    return rows


def _spread(rows: list[int]) -> list[int]:
    """From the first to the last, evenly."""
    places = np.linspace(0, len(rows) - 1, min(_SAMPLES_PER_CLASS, len(rows))).astype(int)
    return list(dict.fromkeys(rows[place] for place in places))


def _sample(kept: pa.Table, row: int, name: str) -> dict[str, Any]:
    """`pieces` are the sentence's parts, each with whether it is an entity of the class."""
    [sample] = kept.slice(row, 1).to_pylist()
    pieces = [(False, sample["text"])]
    if "tags" in sample:
        runs = groupby(zip(sample["text"].split(" "), sample["tags"], strict=True), lambda word: word[1][2:] == name)
        pieces = [(is_marked, " ".join(word for word, _ in words)) for is_marked, words in runs]
    return {"label": name, "confidence": sample["confidence"], "pieces": pieces}


def _curves(checks: dict[str, Checks]) -> dict[str, Any] | None:
    """A line for each model and learning rate. Points run from 0 to 1: across with training, up with the score."""
    scores = [check.score for each in checks.values() for check in each.tried]
    if not scores:
        return None
    low, high = math.floor(20 * min(scores) - 1e-9) / 20, math.ceil(20 * max(scores) + 1e-9) / 20
    low, high = max(0, low), min(1, high)
    lines = []
    for role, each in checks.items():
        for rate, tried in ((rate, list(same)) for rate, same in groupby(each.tried, lambda one: one.learning_rate)):
            points = [
                {"x": one.step / tried[-1].step, "y": (one.score - low) / (high - low), "check": one} for one in tried
            ]
            lines.append({"role": role, "rate": rate, "points": points, "chosen": each.chosen})
    return {"lines": lines, "ticks": [(share, low + share * (high - low)) for share in (0, 0.5, 1)]}
