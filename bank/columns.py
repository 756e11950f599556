"""Finding the columns that a caller wants among those that a file has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sentbank.bank.errors import SentbankError


@dataclass(frozen=True)
class Column:
    """A wanted column: the one called `name`, or without that the first of `usual_names` that the file has.

    `option` is how the user names it. A column that is not `required` is null where the file lacks it. Numbers and
    booleans are read as their spelling, unless `strings_only`.
    """

    role: str
    option: str
    name: str | None
    usual_names: tuple[str, ...]
    required: bool = True
    strings_only: bool = False

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.usual_names if self.name is None else (self.name,)

    def find(self, header: Sequence[str]) -> str | None:
        """The header's spelling of this column. Case and surrounding spaces matter only between rivals."""
        for wanted in self.candidates:
            if wanted in header:
                return wanted
            for found in header:
                if found.strip().casefold() == wanted.strip().casefold():
                    return found
        return None


def find_columns(columns: Sequence[Column], header: Iterable[str], name: str) -> list[str | None]:
    """Each column's spelling in the header of the file called `name`."""
    header = list(header)
    found = [column.find(header) for column in columns]
    for column, spelling in zip(columns, found, strict=True):
        if spelling is None and column.required:
            wanted = " or ".join(map(repr, column.candidates))
            present = ", ".join(repr(cell[:40]) for cell in header[:20]) or "none"
            raise SentbankError(
                f"{name} has no column {wanted}. Its columns are: {present}. "
                f"Name the {column.role} column with {column.option}."
            )
        if spelling is not None and column.required and header.count(spelling) > 1:
            raise SentbankError(f"{name} has more than one column called {spelling!r}. Rename all but one.")
    return found
