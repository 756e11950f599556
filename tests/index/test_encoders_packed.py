"""The GPU's code, run on the CPU. Only the two CUDA attention kernels and `device.Cuda` are left out."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sentbank.bank.errors import SentbankError
from sentbank.index.encoders import attention, checked
from sentbank.index.encoders.bert import Bert
from sentbank.index.encoders.checked import CheckedEncoder, gpu_steps
from sentbank.index.encoders.packed import PackedRunner
from sentbank.index.encoders.prepare import DEFAULT_MODEL, prepare_model
from tests.index.encoder_support import TEXTS, edit, reference, tiny_roberta


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return tiny_roberta(tmp_path_factory.mktemp("roberta"))


@pytest.fixture(scope="module")
def expected(roberta):
    return reference(roberta)


def strict(query, key, value, offsets, longest):
    """Holds the batch to what the CUDA kernels require, and leaves rubbish where they may."""
    assert offsets.dtype == torch.int32 and offsets[0] == 0 and offsets[-1] <= len(query)
    assert 0 <= offsets.diff().min() <= offsets.diff().max() <= longest
    assert query.stride(-1) == 1
    output = attention.by_length(query, key, value, offsets, longest)
    output[offsets[-1] :] = torch.nan
    return output


def encoder_with(model, *kernels, dtype=torch.float32, budget=256):
    def steps(loaded, spec):
        runner = partial(PackedRunner, Bert.of(loaded), spec, dtype, budget, graphs=True)
        return [{f"method {place}": partial(runner, kernel)} for place, kernel in enumerate(kernels)]

    return CheckedEncoder(prepare_model(str(model))[0], "cpu", steps)


@pytest.fixture(scope="module")
def packed(roberta):
    return encoder_with(roberta, strict)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, len(TEXTS) - 1), min_size=1, max_size=30), st.integers(1, 6))
def test_any_batch_matches_the_reference(packed, expected, rows, repeats):
    rows = rows * repeats
    np.testing.assert_allclose(packed.encode([TEXTS[row] for row in rows]), expected[rows], atol=1e-5)
    assert packed.method == "method 0"


def test_threads_may_share_an_encoder(packed, expected):
    orders = [np.random.default_rng(seed).permutation(len(TEXTS)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(packed.encode, ([TEXTS[row] for row in order] for order in orders)))
    np.testing.assert_allclose(results, expected[orders], atol=1e-5)


def test_the_default_model_keeps_its_cosine_in_half_precision():
    texts = ["It rained, so the match was put off.", "who wrote the iliad", ""]
    encoder = CheckedEncoder(prepare_model(DEFAULT_MODEL)[0], "cpu", lambda *_: [])
    runner = PackedRunner(Bert.of(encoder.model), encoder.spec, torch.float16, 256, strict)
    vectors = torch.nn.functional.normalize(runner(encoder.prepare(texts))).numpy()
    assert (vectors * encoder.encode(texts)).sum(axis=1).min() > 0.9999


@pytest.mark.parametrize("pooling", ["cls", "max"])
def test_pooling_matches_the_reference(packed, tmp_path, pooling):
    packed.model.save(str(tmp_path), create_model_card=False)
    edit(Path(tmp_path, "1_Pooling/config.json"), pooling_mode=pooling)
    encoder = encoder_with(tmp_path, strict)
    np.testing.assert_allclose(encoder.encode(TEXTS), reference(tmp_path), atol=1e-5)
    assert encoder.method == "method 0"


def test_without_cuda_kernels_the_gpus_steps_lead_to_one_that_works(roberta, expected, monkeypatch, capsys):
    monkeypatch.setattr(checked, "GPU_BUDGET", 256)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # benchmarks.gpu compiles; it takes long.
    encoder = CheckedEncoder(prepare_model(roberta)[0], "cpu", gpu_steps)
    assert (encoder.method, len(encoder.failures)) == ("packed, attention by length", 6)
    assert "runs as `packed, attention by length`" in capsys.readouterr().err
    assert (encoder.encode(TEXTS) * expected).sum(axis=1).min() > 0.999


def test_a_method_that_is_wrong_only_in_its_graphs_is_not_trusted(roberta, expected):
    def wrong_when_full(query, key, value, offsets, longest):
        return strict(query, key, value, offsets, longest) * (-1 if longest == 16 and len(query) == 1024 else 1)

    encoder = encoder_with(roberta, wrong_when_full, budget=1024)
    assert "cosine" in encoder.failures["method 0"]
    assert encoder.method == "sentence-transformers in float32"
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)


class Faulty:
    """Attention that passes the check, and goes wrong once `fault` is set."""

    fault = None

    def __call__(self, query, *rest):
        output = strict(query, *rest)
        return self.fault(output) if self.fault else output


def fits_in(tokens):
    def fault(output):
        if len(output) > tokens:
            raise torch.OutOfMemoryError
        return output

    return fault


def test_out_of_memory_halves_the_batch_until_no_sentence_fits(roberta, expected):
    encoder = encoder_with(roberta, kernel := Faulty())
    kernel.fault = fits_in(64)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert encoder.method == "method 0"
    kernel.fault = fits_in(10)
    with pytest.raises(SentbankError, match="too little free memory"):
        encoder.encode(TEXTS)


@pytest.mark.parametrize("fault, method", [(lambda output: output / 0, "method 0"), (torch.Tensor.item, "method 1")])
def test_a_later_overflow_or_error_loses_nothing(roberta, expected, fault, method):
    encoder = encoder_with(roberta, kernel := Faulty(), strict)
    kernel.fault = fault
    np.testing.assert_allclose(encoder.encode(TEXTS), expected, atol=1e-5)
    assert encoder.method == method


@pytest.mark.parametrize("kernel", [attention.flash, attention.efficient])
def test_the_cuda_kernels_accept_our_arguments(kernel):
    heads = torch.empty(100, 3, 12, 32, dtype=torch.float16, device="meta").unbind(1)
    assert kernel(*heads, torch.empty(9, dtype=torch.int32, device="meta"), 64).shape == (100, 12, 32)
