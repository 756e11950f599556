"""What the encoders' tests share."""

import json

import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoModel, PreTrainedTokenizerFast, RobertaConfig

from sentbank.index.encoders.prepare import named_encoder
from tests import banks

ODD_TEXTS = ["", " ", "  two  spaces ", "Ünï-çödé ΟΔΟΣ 你好", "a [SEP] b[MASK]", "tab\tand\nline", "long " * 400]
TEXTS = banks.sentences(40, seed=1) + ODD_TEXTS


def reference(model, texts=TEXTS, **options):
    return SentenceTransformer(str(model), device="cpu").encode(texts, normalize_embeddings=True, **options)


def cosines(model, texts=TEXTS, **options):
    return (named_encoder(str(model)).encode(texts) * reference(model, texts, **options)).sum(axis=1)


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def byte_level_tokenizer(texts, *, add_prefix_space=False):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    specials, alphabet = ["<s>", "<pad>", "</s>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def tiny_roberta(folder):
    """Every weight is random, biases and norms too, so that leaving one out shows."""
    tokenizer = byte_level_tokenizer(TEXTS)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=64).save_pretrained(folder)
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    network = AutoModel.from_config(
        RobertaConfig(vocab_size=tokenizer.get_vocab_size(), max_position_embeddings=66, **size)
    )
    for weight in network.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    network.save_pretrained(folder)
    return str(folder)
