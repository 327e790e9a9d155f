"""Finds the cycles in a graph of instructions or of computations."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from hlo.diagnostics import quoted
from hlo.ir import HloComputation, HloInstruction
from hlo.ir.ordering import post_order

Node = TypeVar("Node", bound=HloInstruction | HloComputation)


def cycles(nodes: Sequence[Node], needs: Callable[[Node], Iterable[Node]]) -> Iterator[list[Node]]:
    """Cycles that share no node. Each ends with the node that it begins with."""
    order = post_order(nodes, needs)
    place = {node: index for index, node in enumerate(order)}
    reported: set[Node] = set()
    for node in order:
        for needed in needs(node):
            # Only an edge that closes a cycle leads to what a post-order puts no earlier.
            if place[needed] >= place[node] and node not in reported:
                cycle = [node, *_route(needed, node, needs)]
                if reported.isdisjoint(cycle):
                    yield cycle
                reported.update(cycle)


def _route(start: Node, goal: Node, needs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The shortest path, found breadth first."""
    came_from, queue = {start: start}, [start]
    for node in queue:
        for needed in needs(node):
            if needed not in came_from:
                came_from[needed] = node
                queue.append(needed)
    path = [goal]
    while path[-1] is not start:
        path.append(came_from[path[-1]])
    return path[::-1]


def path_text(cycle: Sequence[Node]) -> str:
    names = [quoted(node.name) for node in cycle]
    return " -> ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
