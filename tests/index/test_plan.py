import pytest

from sentbank import api
from sentbank.bank.errors import SentbankError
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
