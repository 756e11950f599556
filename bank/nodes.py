"""What the connected Ray cluster has, what its autoscaler can add, and the metrics that it exports for sentbank."""

import os
from functools import cache
from typing import Annotated, Any

import ray
from pydantic import Field, TypeAdapter, ValidationError
from ray.util.metrics import Gauge

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Record
from sentbank.bank.usage import Step

# Ray does not tell a job how far its autoscaler may go.
GROUPS_VARIABLE = "SENTBANK_NODE_GROUPS"
_GAUGES = {
    "done": "How much a step has finished in this run, in its unit.",
    "throughput": "What a step has finished each second, in its unit.",
    "queue_depth": "Units of work that no worker has yet; in training, sentences.",
    "workers": "The most workers that a step has had.",
    "idle_seconds": "How long a step's workers had nothing to do, summed over them.",
    "gpu_idle_seconds": "How long a step held GPUs without work on them, summed over the GPUs.",
}


class NodeGroup(Record):
    """At most this many nodes, each with these resources."""

    nodes: Annotated[int, Field(ge=0, le=100_000)]
    cpus: Annotated[int, Field(ge=0)]
    gpus: Annotated[int, Field(ge=0)] = 0


def present_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def count_lost_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def node_groups() -> list[NodeGroup]:
    try:
        return TypeAdapter(list[NodeGroup]).validate_json(os.environ.get(GROUPS_VARIABLE) or "[]")
    except ValidationError:
        raise SentbankError(
            f'{GROUPS_VARIABLE} should list the autoscaler\'s groups, as in [{{"nodes": 8, "cpus": 16, "gpus": 1}}].'
        ) from None


def present(resource: str) -> list[int]:
    """How many "CPU" or "GPU" each node has."""
    return [int(node["Resources"].get(resource, 0)) for node in present_nodes()]


def possible(resource: str) -> list[int]:
    """Like `present`, once the autoscaler has added all that it may."""
    groups = node_groups()
    if resource == "CPU":  # Work for CPUs should not rent GPUs.
        groups = [group for group in groups if group.nodes and not group.gpus] or groups
    grown = [group.gpus if resource == "GPU" else group.cpus for group in groups for _ in range(group.nodes)]
    return max(present(resource), grown, key=sum)


def require_cpus() -> None:
    if not sum(possible("CPU")):
        raise SentbankError(
            "The Ray cluster has no CPU to give. Add a worker node, or if an autoscaler would, "
            f"describe its groups in {GROUPS_VARIABLE}. Finished work is kept."
        )


def publish(stage: str, step: Step, queue: int) -> None:
    if ray.is_initialized():
        values = (step.done, step.throughput, queue, step.workers, step.idle, step.gpu_idle)
        for gauge, value in zip(_gauges(), values, strict=True):
            gauge.set(value, {"stage": stage, "step": step.name, "unit": step.unit or "none"})


@cache
def _gauges() -> list[Gauge]:
    return [Gauge(f"sentbank_{name}", meaning, ("stage", "step", "unit")) for name, meaning in _GAUGES.items()]
