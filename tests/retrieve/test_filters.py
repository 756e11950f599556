import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.index.restriction import names_source
from sentbank.retrieve.filters import Filter
from tests import banks

QUERIES = banks.sentences(12, seed=98)
SOURCES = ["films", "pets", "weather", "phones"]
GERMAN = [f"Der Hund läuft seit {number} Tagen über die Straße und findet nichts zu essen." for number in range(30)]


@given(st.sets(st.integers(0, 3)), st.integers(0, 70), st.integers(0, 40), st.sampled_from([1, 10, 200, 20_000]))
@settings(max_examples=15, derandomize=True, deadline=None)
def test_filters_apply_before_the_cut(large, large_sentences, large_vectors, sources, least, spread, k):
    where = Filter(sources=[f"{SOURCES[number]}.txt" for number in sources], min_chars=least, max_chars=least + spread)
    lengths = pc.utf8_length(large_sentences["text"]).to_numpy()
    allowed = (lengths >= least) & (lengths <= least + spread)
    allowed &= np.isin(np.arange(80_000) // 20_000, list(sources or range(4)))
    k, found = min(k, allowed.sum()), large.search(QUERIES, k, where=where)["id"].to_numpy()
    assert len(found) == len(QUERIES) * k
    assert allowed[found].all()
    if k >= 10:
        cosines = np.where(allowed, large.encoder.encode(QUERIES) @ large_vectors.T, -9)
        assert (np.take_along_axis(cosines, found.reshape(-1, k), 1) >= np.sort(cosines)[:, [-k]]).mean() >= 0.9


@pytest.mark.parametrize("exact", [False, True])
def test_a_least_score_keeps_what_reaches_it(searcher, exact):
    found = searcher.search(QUERIES, 50, exact=exact)
    least = float(np.median(found["score"]))
    kept = searcher.search(QUERIES, 50, exact=exact, where=Filter(min_score=least))
    assert pc.min(kept["score"]).as_py() >= least
    # Scores near a cut may be measured again, which can carry a few across it.
    assert len(kept) == pytest.approx(len(found) / 2, abs=0 if exact else 15)
    assert len(searcher.search(QUERIES, where=Filter(min_score=1))) == 0


def test_a_rare_language_is_found_wherever_it_ranks(bank, tmp_path):
    banks.add(bank, tmp_path / "de.txt", GERMAN)
    banks.index(bank)
    with api.open_bank(bank) as searcher:
        assert [name.rpartition("/")[2] for name in searcher.sources()].count("de.txt") == 1
        assert set(searcher.search(QUERIES, 100, where=Filter(languages=["de"]))["text"].to_pylist()) == set(GERMAN)
        assert len(searcher.search(QUERIES, 20, where=Filter(languages=["de"]))) == 240
        english = searcher.search(GERMAN[0], 40, where=Filter(languages=["en", "fr"]))["text"].to_pylist()
        assert len(set(english) - set(GERMAN)) == 40
        assert len(searcher.search(QUERIES, where=Filter(languages=["zh"]))) == 0
        api.delete(bank, sources=["de.txt"])
        assert len(searcher.sources()) == 1


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("/data/web/a[1].txt", True), ("a[1].txt", True), ("web/", True), ("*.txt", True), ("we", False), ("b*", False)],
)
def test_naming_sources(pattern, matches):
    assert names_source(pattern, "/data/web/a[1].txt") == matches


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sources": "news"}, "corpus.txt"),
        ({"languages": "english"}, "language code"),
        ({"min_chars": 9, "max_chars": 3}, "Swap"),
        ({"max_chars": -1}, "negative"),
        ({"min_score": 80}, "-1 to 1"),
        ({"min_score": float("nan")}, "-1 to 1"),
        ({"rerank_depth": 50}, "goes with --rerank"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_mistakes_are_refused(indexed_bank, options, words):
    with pytest.raises(SentbankError, match=words):
        api.search(indexed_bank, "the cat", **options)
