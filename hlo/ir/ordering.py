"""Depth-first order without recursion, which a chain of a few thousand nodes would overflow."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def post_order(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All that the roots reach, each after what it needs. An edge that closes a cycle is skipped.

    If the roots are already in such an order, and complete, they come back unchanged.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                if needed := needs(node):
                    path.append(node)
                    pending.append(iter(needed))
                    break
                order.append(node)
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order
