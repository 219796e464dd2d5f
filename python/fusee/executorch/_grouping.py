"""Puts the nodes that Fusee takes into as few delegates as the other nodes allow."""

from collections.abc import Collection
from itertools import groupby

from torch.fx import GraphModule, Node

from fusee.executorch import _nodes
from fusee.executorch._guards import size_reader


def groups_of(module: GraphModule, supported: Collection[Node]) -> list[list[Node]]:
    """The nodes of each delegate, in the order in which the delegates run."""
    calls, taken = _nodes.calls(module), set(supported)
    reader = size_reader(module.graph)
    while True:
        stages = _stages(calls, taken, {})
        if reader:  # The sizes are checked before any delegate has changed a buffer.
            first = max((stages[x] for x in taken if _nodes.gives_tensors(x)), default=0)
            stages = _stages(calls, taken, {reader[0]: first})
        ordered = sorted((node for node in calls if node in taken), key=lambda x: -stages[x])
        groups = [list(group) for _, group in groupby(ordered, stages.__getitem__)]
        misfits = {node for group in groups for node in _misfits(group)}
        if not misfits:
            return groups
        taken -= misfits


def _stages(calls: list[Node], taken: set[Node], ends: dict[Node, int]) -> dict[Node, int]:
    """How often, at most, a node's result goes from ExecuTorch into a delegate on its way out.

    Delegated nodes of one stage cannot depend on each other through ExecuTorch. Counting from the
    end puts each as late as it can be, which keeps the arithmetic on a weight beside its use.
    `ends` has the stage of any node without users that is not to come last.
    """
    stages: dict[Node, int] = {}
    for node in reversed(calls):
        users = (user for user in node.users if user in stages)
        stages[node] = max(
            (stages[user] + (user in taken and node not in taken) for user in users),
            default=ends.get(node, 0),
        )
    for node in filter(_nodes.is_item, calls):
        stages[node] = stages.get(node.all_input_nodes[0], stages[node])
    return stages


def _misfits(group: list[Node]) -> list[Node]:
    """A delegate's results are tensors, and it has at least one. ExecuTorch computes the rest."""
    inside = set(group)
    results = [node for node in group if not inside.issuperset(node.users)]
    if not results:
        return group
    numbers = [node for node in results if not _nodes.gives_tensors(node)]
    # All of an operator's results stay together.
    sources = [node.all_input_nodes[0] for node in numbers if _nodes.is_item(node)]
    return numbers + [each for source in sources for each in (source, *source.users)]
