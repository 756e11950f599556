"""From documents to paragraphs: a line break ends one, unless it only wraps a line of prose."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.strings import flags, from_bytes, matches, rows_with, string_bytes

_BREAK = r"\r\n?|\x{2028}|\x{2029}|\x{85}|\f"
_BREAK_TAG = r"(?i)<br ?/?>|</?p>"
_STYLE_TAG = r"(?i)</?(b|i|u|em|strong)>"
# The widths at which people and programs wrap, and how nearly a wrapped line fills its neighbours' width.
_NARROWEST, _WIDEST = 20, 132
_USUAL_WIDTHS = (55, 100)
_FULL = 0.7
# In wrapped text, at least this share of the lines plainly run on.
_WRAPPED_SHARE = 0.2
_STOP = r"[.!?…。！？।؟][\"'”’»」)\]_*]*$"
_UNSPACED_END = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}，、]$"
# Normalisation removes this control character, which joins lines in scripts that use no spaces.
_NOTHING = 0x01


def split_paragraphs(documents: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The paragraphs, some of them blank, and the position of each one's document."""
    documents = _plain_text(documents)
    data, offsets = string_bytes(documents)
    breaks = np.flatnonzero(data == ord("\n"))
    # Each line keeps its own line break, so the lines are the same bytes under other offsets.
    starts = np.sort(np.concatenate([offsets[:-1], breaks + 1]), kind="stable")
    owners = np.repeat(np.arange(len(documents)), np.diff(np.searchsorted(breaks, offsets)) + 1)
    ends = np.append(starts[1:], len(data))
    data = data.copy()
    data[breaks] = ord(" ")
    lines = pc.ascii_trim_whitespace(from_bytes(data, np.append(starts, len(data))))
    wrapped = _wrapped(lines, owners)
    data[ends[wrapped[matches(lines.take(wrapped), _UNSPACED_END)]] - 1] = _NOTHING
    first_lines = np.delete(np.arange(len(lines)), wrapped + 1)
    return from_bytes(data, np.append(starts[first_lines], len(data))), owners[first_lines]


def _plain_text(documents: pa.Array) -> pa.Array:
    data, offsets = string_bytes(documents)
    breaks = (data == ord("\r")) | (data == ord("\f"))
    # U+0085 is C2 85 in UTF-8, and U+2028 and U+2029 end in 80 A8 and 80 A9.
    breaks[1:] |= ((data[:-1] == 0xC2) & (data[1:] == 0x85)) | ((data[:-1] == 0x80) & (data[1:] | 1 == 0xA9))
    tagged = rows_with(data == ord("<"), offsets)
    for pattern, replacement, suspects in (
        (_BREAK, "\n", rows_with(breaks, offsets)),
        (_BREAK_TAG, "\n\n", tagged),
        (_STYLE_TAG, "", tagged),
    ):
        if suspects.any():
            mask = pa.array(suspects)
            replaced = pc.replace_substring_regex(documents.filter(mask), pattern, replacement)
            documents = pc.replace_with_mask(documents, mask, replaced)
    return documents


def _wrapped(lines: pa.Array, owners: np.ndarray) -> np.ndarray:
    """The positions of the lines whose sentence runs on into the next line."""
    widths = pc.utf8_length(lines).to_numpy()
    followed = np.zeros(len(lines), bool)
    followed[:-1] = (owners[:-1] == owners[1:]) & (widths[:-1] > 0) & (widths[1:] > 0)
    following_widths = np.roll(widths, -1)
    at = np.flatnonzero(followed & (widths >= _NARROWEST) & (widths <= _WIDEST) & (following_widths <= _WIDEST))
    if not len(at):
        return at
    line, following = lines.take(at), lines.take(at + 1)

    # A wrapped line has no room for the next word. Headings, lists and verse mostly have.
    next_word = pc.find_substring(following, " ").to_numpy()
    next_word = np.where(next_word < 0, widths[at + 1], next_word)
    margin = np.maximum(widths[at + 1], np.where(followed[at - 1], widths[at - 1], 0))
    full = widths[at] + 1 + next_word >= _FULL * np.minimum(margin, _WIDEST)

    tight = (widths[at] + 1 + next_word > margin) & (margin >= _USUAL_WIDTHS[0])

    # Between blank lines, prose comes to a stop or fills every line. Menus and lists of queries do neither.
    block_ends = np.flatnonzero(~followed)
    block = np.searchsorted(block_ends, at)
    stops = matches(line, _STOP)
    ends_in_stop = matches(lines.take(block_ends[block]), _STOP + "|:$")
    all_tight = np.bincount(block, tight)[block] == np.diff(block_ends, prepend=-1)[block] - 1
    prose = ends_in_stop | np.isin(block, block[stops]) | all_tight

    initials = pc.utf8_slice_codeunits(following, 0, 1)
    starts_small = flags(pc.utf8_is_alpha(initials)) & ~flags(pc.utf8_is_upper(initials))
    runs_on = full & prose & ~stops & (starts_small | matches(line, "[,，、]$"))
    # A capital may start a name or a new paragraph. The rest of the document tells, or else the shape of the block.
    owner, size = owners[at], owners[-1] + 1
    examples = np.bincount(owner[runs_on], minlength=size)[owner]
    their_width = np.bincount(owner[runs_on], widths[at][runs_on], size)[owner] / np.maximum(examples, 1)
    like_the_rest = (examples >= _WRAPPED_SHARE * np.bincount(owners[followed])[owner]) & (
        widths[at] + 1 + next_word >= _FULL * their_width
    )
    block_width = np.maximum.reduceat(widths, np.append(0, block_ends[:-1] + 1))[block]
    usual = tight & (block_width <= _USUAL_WIDTHS[1])
    in_wrapped_text = like_the_rest | matches(line, r"\s\p{Ll}+$", among=usual & ends_in_stop & ~stops & ~like_the_rest)
    starts_item = matches(following, r"^([-*•>|#]|\d+[.)]) ") & ~all_tight
    # After a stop, joining matters only for an abbreviation, which the sentence splitter knows better.
    joins = np.where(stops, like_the_rest & np.isin(block, block[runs_on]), in_wrapped_text)
    return at[runs_on | (full & prose & joins & ~starts_item)]
