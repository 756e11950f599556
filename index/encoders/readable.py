"""Refusing an encoder whose vocabulary does not cover the text: its vectors would all be much the same."""

from pathlib import Path

from sentbank.bank.errors import SentbankError
from sentbank.bank.streams import excerpt
from sentbank.index.encoders.inputs import Texts, shortened, text_array
from sentbank.index.encoders.spec import TOKENIZER_FILE
from sentbank.index.encoders.tokens import BatchTokenizer

SAMPLE = 500
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def require_readable(folder: Path, texts: Texts) -> None:
    """Refuse the folder's encoder if, in most of an even sample of `texts`, most letters fall in unknown tokens."""
    if not (folder / TOKENIZER_FILE).exists():
        return
    tokenize = BatchTokenizer(folder / TOKENIZER_FILE)
    unknown = tokenize.unknown_id
    sample = shortened(text_array(texts[:: -(-len(texts) // SAMPLE) or 1]), 1000).to_pylist()
    unreadable = []
    for text, tokens in zip(sample, tokenize.tokenizer.encode_batch(sample, add_special_tokens=False), strict=True):
        # Letters rather than tokens, because one unknown token can stand for a whole clause.
        lost = "".join(
            text[slice(*span)] for token, span in zip(tokens.ids, tokens.offsets, strict=True) if token == unknown
        )
        if 2 * _letters(lost) > _letters(text):
            unreadable.append(text)
    if 2 * len(unreadable) > len(sample):
        raise SentbankError(
            f"The encoder cannot read this text: {len(unreadable) / len(sample):.0%} of the sentences sampled are "
            f"mostly unknown tokens to it, such as {excerpt(unreadable[0][:60])!r}. Choose one that knows the "
            f"language, for example --encoder {MULTILINGUAL_MODEL}, or static:{MULTILINGUAL_MODEL} for speed."
        )


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))
