"""Results as CSV that a spreadsheet shows as text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

from sentbank.retrieve.service.messages import Neighbour

# Where commas mark decimals, spreadsheets split at semicolons and tabs whatever the quotes, so a cell may start there.
_FORMULA_START = re.compile(r"""^(?=[\t\r\n])|(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|")*[=+\-@＝＋－＠])""")


def as_csv(rows: Iterable[Mapping[str, object]]) -> bytes:
    """With a byte-order mark, without which Excel does not read UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns := list(Neighbour.model_fields))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    return _FORMULA_START.sub("'", value) if isinstance(value, str) else value
