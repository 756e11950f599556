import json
import shlex
from pathlib import Path

import jsonschema
import ray

from tests.deploy.support import load, parse_ray_start

CLUSTER = load("aws-cluster.yaml")
WORKER_TYPES = [kind for name, kind in CLUSTER["available_node_types"].items() if name != CLUSTER["head_node_type"]]


def started(commands):
    words = shlex.split(commands[-1])
    return parse_ray_start(words[words.index("start") + 1 :])


def test_the_file_fits_the_schema_of_ray():
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(CLUSTER, json.loads(schema.read_text()))


def test_the_head_needs_a_token_reports_nothing_and_keeps_its_dashboard_on_loopback():
    head = started(CLUSTER["head_start_ray_commands"])
    assert CLUSTER["auth_mode"] == "token"
    assert head["disable_usage_stats"]
    assert head["dashboard_host"] == "127.0.0.1"
    assert started(CLUSTER["worker_start_ray_commands"])["address"] == f"$RAY_HEAD_IP:{head['port']}"


def test_workers_start_from_zero_and_gpus_are_spot():
    assert CLUSTER["max_workers"] == sum(kind["max_workers"] for kind in WORKER_TYPES)
    for kind in WORKER_TYPES:
        assert kind["min_workers"] == 0
        assert ("InstanceMarketOptions" in kind["node_config"]) == ("GPU" in kind["resources"])


def test_the_driver_is_told_the_groups_that_the_autoscaler_has():
    [option] = shlex.split(" ".join(CLUSTER["docker"]["head_run_options"]))
    told = json.loads(option.removeprefix("--env=SENTBANK_NODE_GROUPS="))
    assert [(group["nodes"], group["cpus"], group.get("gpus", 0)) for group in told] == [
        (kind["max_workers"], kind["resources"]["CPU"], kind["resources"].get("GPU", 0)) for kind in WORKER_TYPES
    ]
