import numpy as np
import pyarrow.parquet as pq

from sentbank import api
from sentbank.api.models import bank_for_training
from sentbank.bank.manifest import commit
from sentbank.bank.store import Store
from sentbank.train.pipeline import in_this_process, self_train
from sentbank.train.settings import TrainSettings
from tests import banks
from tests.service.support import local_server

FIRST = 2**32 - 300


def test_ids_on_both_sides_of_two_to_the_32_pass_through_every_stage(tmp_path, tiny_bert):
    import faiss

    bank, texts = tmp_path / "bank", banks.sentences(900, seed=0)
    ids = {text: FIRST + row for row, text in enumerate(texts)}
    commit(Store(bank), lambda empty: empty.model_copy(update={"next_id": FIRST}))
    banks.add(bank, tmp_path / "a.txt", texts[:600])
    banks.index(bank, encoder=f"static:{tiny_bert}", shards=2)
    assert banks.add(bank, tmp_path / "b.txt", texts[500:]).added == 300
    banks.index(bank)
    ids |= {text: FIRST + 700 + row for row, text in enumerate(texts[600:])}  # Copies use up ids too.

    def has_right_ids(table):
        return len(table) and table["id"].to_pylist() == [ids[text] for text in table["text"].to_pylist()]

    assert has_right_ids(api.export(bank))
    for options in ({}, {"exact": True}, {"languages": "en"}, {"max_chars": 60}, {"sources": "b.txt"}, {"k": 2000}):
        assert has_right_ids(api.search(bank, texts[::100], **options)), options
    with local_server(bank) as client:
        assert client.found(texts[-1], k=1)[0]["id"] == ids[texts[-1]]

    (tmp_path / "task.tsv").write_text(
        "text\tlabel\n" + "".join(f"{texts[row]}\t{row // 450}\n" for row in range(0, 900, 20))
    )
    assert has_right_ids(api.retrieve(bank, train=tmp_path / "task.tsv", k=50))
    for mode in ("per-sentence", "random"):
        models = {"student": tiny_bert, "teacher": "baseline", "quick_baseline": True, "epochs": 1}
        settings = TrainSettings(train=tmp_path / "task.tsv", candidates=50, mode=mode, **models)
        self_train(settings, tmp_path / "run", bank_for_training(bank), in_this_process)
        assert has_right_ids(pq.read_table(tmp_path / "run/pseudo_labels.parquet"))

    api.delete(bank, ids=[ids[texts[-1]]])
    assert texts[-1] not in api.search(bank, texts[-1])["text"].to_pylist()
    api.compact(bank)
    assert api.verify(bank).ok
    api.export_index(bank, out=tmp_path / "all.faiss")
    query = api.encode(tmp_path / "b.txt", bank=bank)[-2:-1]
    assert np.isin(ids[texts[-2]], faiss.read_index(str(tmp_path / "all.faiss")).search(query, 50)[1])
