"""Decides which weights and mutable buffers move into the delegates."""

import warnings
from collections import Counter
from collections.abc import Collection

from executorch.exir.backend.utils import tag_constant_data
from torch.export import ExportedProgram
from torch.fx import Node

TAG = "delegation_tag"


class Weights:
    """Sees a program's methods one after another."""

    def __init__(self, shared_buffers: Collection[str]) -> None:
        self._shared = shared_buffers
        self._readers: Counter[str] = Counter()
        self._written: set[str] = set()

    def tag(self, method: ExportedProgram) -> None:
        tag_constant_data(method)
        buffers = method.graph_signature.inputs_to_buffers
        nodes = {node.name: node for node in method.graph.nodes}
        writes = method.graph_signature.buffers_to_mutate
        new_values = {buffer: nodes[name] for name, buffer in writes.items()}
        used = set()
        for node in method.graph.find_nodes(op="placeholder"):
            buffer = buffers.get(node.name)
            if buffer in self._shared or any(user.op == "output" for user in node.users):
                node.meta.pop(TAG, None)
            if buffer is None or buffer in self._shared:
                continue
            if node.users or buffer in new_values:
                used.add(buffer)
            if buffer not in new_values:
                continue
            if _can_be_state(node, new_values[buffer], new_values.values()):
                node.meta[TAG] = new_values[buffer].meta[TAG]
            else:
                # Or ExecuTorch would start it with whatever its memory holds.
                node.meta["et_init_buffer"] = True
        self._warn_of_copies(used, new_values)

    def _warn_of_copies(self, used: set[str], written: Collection[str]) -> None:
        self._readers.update(used)
        self._written.update(written)
        if copied := sorted(name for name in used & self._written if self._readers[name] > 1):
            warnings.warn(
                f"Each method has its own copy of the buffers {copied}. To share them, name them "
                "in FuseePartitioner(shared_buffers=...) and plan with share_mutable_buffers.",
                stacklevel=1,
            )


def _can_be_state(buffer: Node, new_value: Node, new_values: Collection[Node]) -> bool:
    """Whether one delegate alone sees a buffer, and has some other result to be called for."""
    tag, output = new_value.meta.get(TAG), buffer.graph.output_node()
    if tag is None or new_value.op == "placeholder" or not buffer.users:
        return False
    readers = [*buffer.users, *(user for user in new_value.users if user is not output)]
    (returned,) = output.args
    assert isinstance(returned, (tuple, list))
    if any(user.meta.get(TAG) != tag for user in readers) or returned.count(new_value) > 1:
        return False
    members = (node for node in buffer.graph.nodes if node.meta.get(TAG) == tag)
    results = (node for node in members if node.op == "call_function" and node not in new_values)
    return any(user.meta.get(TAG) != tag for node in results for user in node.users)
