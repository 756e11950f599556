"""Results on stdout, for people or as JSON."""

import json
import re
import sys
from typing import Any

import pyarrow as pa

# Corpus text must not steer the terminal or break a row in two.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def print_result(result: Any, *, as_json: bool) -> None:
    if not isinstance(result, pa.Table):
        print(result.model_dump_json() if as_json else "\n".join(map(_cell, str(result).split("\n"))))
    elif as_json:
        print(json.dumps(result.to_pylist()))
    else:
        print("\t".join(result.column_names))
        for batch in result.to_batches(4096):
            rows = zip(*(map(_cell, column.to_pylist()) for column in batch.columns), strict=True)
            sys.stdout.writelines("\t".join(row) + "\n" for row in rows)


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else _CONTROL.sub(" ", str(value))
