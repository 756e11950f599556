import re
import textwrap
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank.bank import splitting
from sentbank.bank.cleaning import clean_sentences, normalise
from sentbank.bank.keys import SLOTS, sentence_keys, slot_bounds, unique_keys
from sentbank.bank.settings import IngestSettings
from sentbank.bank.tally import Tally

PROSE = [
    "The ferry left the harbour long before Mr. Okafor had found his ticket, and nobody thought to wait for him.",
    "He walked along the northern shore towards Port Ellen, where a fisherman was said to take passengers for a fee.",
    "It rained all the way there.",
]
ODD_TEXT = st.text("aB1.,<  \t\n\r\x00\x1c\x85\xa0\xad\u200b\u2028\u3000e\u0301\u212b好。", max_size=30)


def strings(values):
    return pa.array(values, pa.large_string())


def clean(*documents, tally=None, **options):
    found, _ = clean_sentences(strings(documents), IngestSettings(**options), Tally() if tally is None else tally)
    return found.to_pylist()


@pytest.mark.parametrize("width", [36, 50, 72, 80, 100])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_wrapped_prose_is_not_cut_at_line_ends(width, ending):
    wrapped = textwrap.fill(" ".join(PROSE), width)
    assert clean(f"A short heading\n\n{wrapped}\n".replace("\n", ending)) == ["A short heading", *PROSE]


@pytest.mark.parametrize(
    "lines",
    [
        ["FERRY COMPANY RAISES ITS FARES AGAIN", " ".join(PROSE[:2]).replace(". He", ", so he")],
        ["how long is the ferry to the island", "when does the last bus leave town", "what to pack for a wet week"],
        ["Things to bring along with you:", "- a warm coat for the crossing", "- some bread and cheese."],
    ],
)
def test_other_line_breaks_end_a_sentence(lines):
    assert clean("\n".join(lines)) == lines


def test_break_tags_end_paragraphs():
    assert clean("No stop at the end<br /><br />of this paragraph") == ["No stop at the end", "of this paragraph"]


def test_other_scripts_are_split():
    assert clean("今天天气很好。我们去公园散步吧！", "यह पहला वाक्य है। यह दूसरा है।") == [
        "今天天气很好。",
        "我们去公园散步吧！",
        "यह पहला वाक्य है।",
        "यह दूसरा है।",
    ]
    sentence = "渡轮在他找到船票之前很久就离开了港口，所以他只好沿着北岸一直走到下一个小镇去找渔民帮忙。"
    assert clean(f"{sentence[:24]}\n{sentence[24:]}") == [sentence]


def test_a_huge_chinese_paragraph_is_split_in_windows(monkeypatch):
    expected = [f"渡轮在第{number}天离开了港口。" for number in range(3000)]
    expected[7] = "好" * 9000 + "。"
    segment, sizes = splitting.sentencex.segment, []

    def watched(language, text):
        sizes.append(text.count("。"))
        return segment(language, text)

    monkeypatch.setattr(splitting.sentencex, "segment", watched)
    documents = strings([PROSE[0], "".join(expected), PROSE[1]])
    found, owners = clean_sentences(documents, IngestSettings(max_chars=10_000), Tally())
    assert found.to_pylist() == [PROSE[0], *expected, PROSE[1]]
    assert owners.tolist() == [0, *[1] * 3000, 2]
    assert max(sizes) < 500


def test_a_pile_of_combining_marks_is_cut_short():
    assert clean("x" + "\u0301\u0323" * 500_000, lines=True) == ["x" + "\u0323" * 15 + "\u0301" * 15]


def test_each_filter_reports_what_it_dropped():
    junk = {
        "too short": "Hm.",
        "too long": "word " * 300 + "end",
        "few letters": "12.5 / 44.1 / 90 kg",
        "markup or code": "Some leftover </div> markup",
        "broken encoding": "It wasn\ufffdt decoded well",
        "only a link": "https://example.com/some/page",
    }
    tally = Tally()
    assert clean(*junk.values(), None, PROSE[2], tally=tally) == [PROSE[2]]
    assert {reason: dropped.rows for reason, dropped in tally.items()} == dict.fromkeys([*junk, "no text"], 1)
    assert all(text.startswith(tally[reason].examples[0]) for reason, text in junk.items())


def test_lines_are_kept_whatever_their_length():
    lines = ["a", "One. Two.", "x" * 5000, "42"]
    assert clean(*lines, " \t", lines=True) == lines


def test_the_language_filter():
    german, tally = "Die Fähre hatte den Hafen schon lange verlassen, als er ankam.", Tally()
    assert clean(german, PROSE[0], languages=("de",), tally=tally) == [german]
    assert tally["other language"].rows == 1


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(ODD_TEXT, max_size=4))
def test_the_fast_path_normalises_like_plain_python(values):
    plain = [unicodedata.normalize("NFC", re.sub("[\x00\xad\u200b]", "", value)) for value in values]
    assert normalise(strings(values)).to_pylist() == [" ".join(value.split()) for value in plain]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(ODD_TEXT | st.sampled_from([textwrap.fill(text, 60) for text in PROSE]), max_size=5))
def test_a_document_is_cleaned_alike_in_any_batch(documents):
    found, owners = clean_sentences(strings(documents), IngestSettings(min_bytes=1), Tally())
    alone = [(at, sentence) for at, document in enumerate(documents) for sentence in clean(document, min_bytes=1)]
    assert list(zip(owners.tolist(), found.to_pylist(), strict=True)) == alone


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("Hello, world!", "hello ,  WORLD !", True),
        ("Große Straße", "GROSSE\u00a0STRASSE", True),
        ("Cafe\u0301 open", "CAFÉ open", True),
        ("今天天气很好。", "今天 天气 很好 。", True),
        ("“Yes”, he said", "“ Yes ” , he said", True),
        ("He is not able.", "He is notable.", False),
        ("Он не мой.", "Он немой.", False),
        ("It costs 1.5", "It costs 15", False),
        ("Resume now", "Résumé now", False),
    ],
)
def test_keys_ignore_only_case_and_spacing(first, second, same):
    keys = sentence_keys(normalise(strings([first, second])))
    assert (keys[0] == keys[1]) == same


@pytest.mark.parametrize("shared_first_half", [False, True])
def test_unique_keys_agrees_with_numpy(shared_first_half):
    rng = np.random.default_rng(0)
    raw = rng.integers(0, 256, (300, 16), np.uint8)
    if shared_first_half:
        raw[1, :8] = raw[0, :8]
    keys = rng.choice(raw.view("S16").ravel(), 5000)
    for some in (keys, keys[:0]):
        expected = np.unique(some, return_index=True, return_inverse=True)
        assert [found.tolist() for found in unique_keys(some)] == [wanted.tolist() for wanted in expected]


def test_slots_follow_the_first_bits_of_a_key():
    raw = np.random.default_rng(0).integers(0, 256, (5000, 16), np.uint8)
    raw[:50, 1:] = 0
    keys = np.sort(raw.view("S16").ravel())
    slots = keys.view(">u2")[::8] >> 6
    assert np.diff(slot_bounds(keys)).tolist() == np.bincount(slots, minlength=SLOTS).tolist()
