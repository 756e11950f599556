"""From paragraphs to sentences, by sentencex."""

from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sentencex

# sentencex reads a paragraph again for each Chinese stop. Where that may cost this many bytes, it is shown a window.
_COSTLY_BYTES = 10**8
_WINDOW_CHARS = 4000


def split_sentences(paragraphs: pa.Array, language: str) -> tuple[pa.Array, np.ndarray]:
    """The sentences of normalised paragraphs, and the position of each one's paragraph."""
    sizes = pc.binary_length(paragraphs).to_numpy()
    costly = sizes * sizes > _COSTLY_BYTES
    beyond_ascii = sizes[costly] - pc.utf8_length(paragraphs.filter(costly)).to_numpy()
    costly[costly] = sizes[costly] * beyond_ascii > _COSTLY_BYTES
    # One flat list, because a list per paragraph keeps the garbage collector busy.
    found: list[str] = []
    ends = [0]
    for paragraph, is_costly in zip(paragraphs.to_pylist(), costly.tolist(), strict=True):
        found += _segment_in_windows(language, paragraph) if is_costly else sentencex.segment(language, paragraph)
        ends.append(len(found))
    positions = np.repeat(np.arange(len(paragraphs)), np.diff(ends))
    return pc.ascii_trim(pa.array(found, pa.large_string()), " "), positions


def _segment_in_windows(language: str, paragraph: str) -> list[str]:
    cuts = [0]
    start = 0
    while start < len(paragraph):
        window = paragraph[start : start + _WINDOW_CHARS]
        # The window may end inside its last sentence, so the next one starts with that.
        whole = sentencex.segment(language, window)[:-1]
        cuts += [start + end for end in accumulate(map(len, whole))]
        start = cuts[-1] if whole else start + _WINDOW_CHARS // 2
    return [paragraph[begin:end] for begin, end in pairwise([*cuts, len(paragraph)])]
