import os
import shutil
import string
import tempfile

import pytest

# Set before anything starts Ray, so that its workers inherit them.
_cache = tempfile.TemporaryDirectory(prefix="sentbank-test-cache-")
os.environ.update(
    SENTBANK_CACHE=_cache.name,
    OMP_WAIT_POLICY="passive",  # Test files run side by side, so idle threads must not spin.
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
)
os.environ.pop("RAY_ADDRESS", None)

WORDS = """the a an and or but of to in on at for with is was are were it this that not very so too i we you they he she
movie film plot actor story scene music book phone battery screen food soup bread cat dog bird horse rain sun snow wind
city river road train market bank price game team goal good great fine lovely superb best bad awful poor dull worst
boring love hate like see make take find run play read write eat what who where when how why"""


@pytest.fixture(scope="session")
def ray_started():
    from sentbank.cluster import connect

    connect()


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a small, randomly initialised BERT."""
    import torch
    from transformers import BertConfig, BertForMaskedLM, BertTokenizer

    characters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    tokens += [f"##{character}" for character in characters] + WORDS.split()
    vocabulary = {token: position for position, token in enumerate(dict.fromkeys(tokens))}
    folder = tmp_path_factory.mktemp("tiny-bert")
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=128,
        max_position_embeddings=128,
    )
    BertForMaskedLM(config).save_pretrained(folder)
    BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def indexed_bank(tmp_path_factory, tiny_bert):
    """3,000 sentences in three shards. Tests that change a bank use `bank`."""
    from tests import banks

    folder = tmp_path_factory.mktemp("indexed")
    banks.add(folder / "bank", folder / "corpus.txt", banks.sentences(3000, seed=0))
    banks.index(folder / "bank", encoder=f"static:{tiny_bert}", shards=3)
    return folder / "bank"


@pytest.fixture
def bank(indexed_bank, tmp_path):
    return shutil.copytree(indexed_bank, tmp_path / "bank")
