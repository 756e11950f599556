import pytest

from tests.isolation import can_isolate, run_module


@pytest.mark.skipif(not can_isolate(), reason="needs Linux's network and mount namespaces")
def test_three_nodes_with_only_s3_between_them(tiny_bert):
    run_module("tests.cluster.on_nodes", tiny_bert)
