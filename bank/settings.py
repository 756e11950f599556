"""What decides which sentences a source yields."""

from sentbank.bank.columns import Column
from sentbank.bank.store import Record


class IngestSettings(Record):
    text_column: str | None = None
    lines: bool = False
    languages: tuple[str, ...] = ()
    # In bytes, because a few Chinese characters say as much as a few English words.
    min_bytes: int = 10
    max_chars: int = 1000

    @property
    def columns(self) -> list[Column]:
        text_names = ("text", "sentence", "content", "raw_content", "body")
        return [
            Column("text", "--text-column", self.text_column, text_names, strings_only=True),
            Column("url", "", None, ("url", "metadata.url", "meta.url"), required=False, strings_only=True),
        ]

    def differences(self, earlier: "IngestSettings") -> str:
        """The settings that had another value earlier, in words. Naming the default column changes nothing."""
        now, then = ({**dict(each), "text_column": each.text_column or "text"} for each in (self, earlier))
        return ", ".join(
            f"{name} was {then[name]!r} and is now {now[name]!r}" for name in now if now[name] != then[name]
        )
