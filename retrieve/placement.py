"""Deciding which actor holds which shards, and on which node."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

from sentbank.bank.errors import SentbankError


@dataclass(frozen=True)
class Node:
    id: str
    memory: int
    cpus: int


@dataclass(frozen=True)
class Holding:
    """Shards that are held together, by one actor on each of `nodes`."""

    shards: tuple[int, ...]
    memory: int
    nodes: tuple[Node, ...]


def place(sizes: Sequence[int], nodes: Sequence[Node], limit: int | None, replicas: int) -> list[Holding]:
    """A holding for each CPU, or more if only smaller ones fit the nodes' memory, but never more than `limit`."""
    most = min(len(sizes), limit or len(sizes))
    count = most if limit else min(most, max(1, sum(node.cpus for node in nodes)))
    while (holdings := _fit(_even_groups(sizes, count), sizes, nodes, replicas)) is None:
        if count == most:
            raise SentbankError(
                f"{replicas} replica(s) of the shards need {replicas * sum(sizes) / 1e9:,.2f} GB of memory, and cannot "
                f"be fitted into the {sum(node.memory for node in nodes) / 1e9:,.2f} GB of Ray's {len(nodes)} node(s). "
                "Add nodes, allow more workers or ask for fewer replicas."
            )
        count = min(most, 2 * count)
    return holdings


def _even_groups(sizes: Sequence[int], count: int) -> list[list[int]]:
    """The shards' numbers in groups of like size, largest first."""
    groups: list[tuple[int, list[int]]] = [(0, []) for _ in range(count)]
    for number in sorted(range(len(sizes)), key=lambda number: -sizes[number]):
        total, members = groups[0]
        heapq.heapreplace(groups, (total + sizes[number], [*members, number]))
    return [sorted(members) for _, members in sorted(groups, reverse=True)]


def _fit(groups: list[list[int]], sizes: Sequence[int], nodes: Sequence[Node], replicas: int) -> list[Holding] | None:
    free, actors, holdings = {node: node.memory for node in nodes}, dict.fromkeys(nodes, 0), []
    for group in groups:
        memory, chosen = sum(sizes[number] for number in group), list[Node]()
        for _ in range(replicas):
            if not (roomy := [node for node in nodes if free[node] >= memory]):
                return None
            # Replicas keep apart, so that losing a node loses no shard. After that, the CPUs are shared out evenly.
            node = min(roomy, key=lambda node: (chosen.count(node), (actors[node] + 1) / node.cpus, -free[node]))
            free[node] -= memory
            actors[node] += 1
            chosen.append(node)
        holdings.append(Holding(tuple(group), memory, tuple(chosen)))
    return holdings
