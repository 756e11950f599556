import sys

import pytest

from tests.isolation import can_isolate, run_module


@pytest.mark.skipif(sys.platform != "linux", reason="lists other processes' sockets")
def test_the_command_on_ray_serve(bank):
    run_module("tests.service.on_ray", bank, "0.0.0.0" if can_isolate() else "127.0.0.1", isolated=can_isolate())
