import pytest

from tests.isolation import can_isolate, run_module


@pytest.mark.skipif(not can_isolate(), reason="needs Linux's network and mount namespaces")
def test_three_nodes_with_only_s3_between_them(tiny_bert, monkeypatch, tmp_path):
    # As on the nodes. transformers writes this into a model that it saves, so other tests' copies will not do.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("SENTBANK_CACHE", str(tmp_path))
    run_module("tests.cluster.on_nodes", tiny_bert)
