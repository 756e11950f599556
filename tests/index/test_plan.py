import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sentbank import api
from sentbank.bank.errors import SentbankError
from sentbank.bank.settings import IngestSettings
from sentbank.bank.survey import survey
from tests import banks


def test_a_plan_foresees_the_bank(indexed_bank, tiny_bert):
    plan = api.plan(indexed_bank.parent / "corpus.txt", lines=True, encoder=f"static:{tiny_bert}")
    built = api.info(indexed_bank)
    assert (plan.sentences, plan.factory) == (built.sentences, built.index.factory)
    assert plan.stored_bytes["index"] == pytest.approx(built.index.stored_bytes, rel=0.1)
    assert "distilling" in str(plan)


def test_described_hardware_divides_the_work(tmp_path, tiny_bert):
    (file := tmp_path / "a.txt").write_text("\n".join(banks.sentences(500, seed=0)))
    plan = api.plan(file, lines=True, encoder=tiny_bert, cpus=64, gpus=5, gpu_rate=10)
    assert plan.seconds["encoding"] == pytest.approx(500 / (5 * 10))
    assert not plan.rate_is_assumed
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "option", [{"cpus": 0}, {"gpus": -1}, {"gpu_rate": 0}, {"memory": "lots"}, {"factory": "Flat"}]
)
def test_a_bad_option_is_named(tmp_path, option):
    with pytest.raises(SentbankError, match=f"--{next(iter(option)).replace('_', '-')}"):
        api.plan(tmp_path, **option)


@pytest.mark.parametrize("ending", [".jsonl", ".jsonl.gz", ".csv", ".parquet"])
def test_a_large_file_is_judged_from_its_start(tmp_path, ending):
    texts = [f"Sentence number {number} says {hash(number / 7) % 10**9} and no more." for number in range(400_000)]
    file = tmp_path / f"a{ending}"
    if ending == ".parquet":
        pq.write_table(pa.table({"text": texts}), file)
    elif ending == ".csv":
        file.write_text("\n".join(["text", *texts]))
    else:
        with pa.output_stream(file) as stream:
            stream.write("".join(f'{{"text": "{text}"}}\n' for text in texts).encode())
    assert survey([str(file)], IngestSettings(lines=True)).sentences == pytest.approx(400_000, rel=0.15)
