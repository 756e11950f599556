"""report.html: one page with no script and no link to anything else."""

import math
from collections import Counter
from importlib.resources import files

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.train.findings import Findings

_SAMPLES_PER_CLASS = 3
_MAX_SOURCES = 8
_MAX_CLASSES_IN_MATRIX = 20


def render_report(findings: Findings) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda share: f"{100 * share:.1f}"
    environment.filters["count"] = lambda number: f"{number:,}"
    template = environment.from_string(files("sentbank.train").joinpath("report.html").read_text("utf-8"))
    result, kept = findings.result, findings.pseudo_labels
    return template.render(
        result=result,
        findings=findings,
        margin=lambda accuracy: 1.96 * math.sqrt(accuracy * (1 - accuracy) / result.counts.scored),
        confusion=findings.confusion.tolist() if len(result.classes) <= _MAX_CLASSES_IN_MATRIX else None,
        kept_counts=Counter(kept["label"].to_pylist()),
        sources=Counter(kept["source"].to_pylist()).most_common(_MAX_SOURCES),
        samples=[row for label in result.classes for row in _samples(kept, label)],
    )


def _samples(kept: pa.Table, label: str) -> list[dict[str, object]]:
    """From the surest to the least sure sentence of a class, evenly."""
    ranked = kept.filter(pc.field("label") == label).sort_by([("confidence", "descending")])
    rows = np.linspace(0, len(ranked) - 1, min(_SAMPLES_PER_CLASS, len(ranked))).astype(int)
    return ranked.take(rows).to_pylist()
