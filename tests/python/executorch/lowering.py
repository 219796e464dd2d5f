"""Takes a model through ExecuTorch's real exporter and runtime."""

import torch
from agreement import assert_agrees
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils import _pytree as pytree

from fusee.executorch import FuseePartitioner


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Lowered:
    """`dynamic` has an entry for each argument. `older` decomposes first, as `to_edge` does."""

    def __init__(self, model, *args, partitioner=None, dynamic=None, older=False, config=None):
        self.eager = (model if isinstance(model, torch.nn.Module) else Function(model)).eval()
        self.partitioner = partitioner or FuseePartitioner()
        if dynamic and isinstance(self.eager, Function):
            dynamic = (dynamic,)
        program = torch.export.export(self.eager, args, dynamic_shapes=dynamic)
        if older:
            edge = to_edge(program, compile_config=config).to_backend(self.partitioner)
        else:
            edge = to_edge_transform_and_lower(
                program, partitioner=[self.partitioner], compile_config=config
            )
        self.program = edge.to_executorch()
        self.plan = self.program.executorch_program.execution_plan[0]
        self.method = load(self.program.buffer)

    @property
    def delegates(self):
        return [delegate.id for delegate in self.plan.delegates]

    @property
    def kernels(self):
        """The operators that ExecuTorch runs itself."""
        return {operator.name for operator in self.plan.operators}

    def assert_one_delegate(self):
        assert (self.delegates, self.kernels) == (["FuseeBackend"], set())

    def assert_agrees_on(self, *args):
        actual = self.method.execute(args)
        with torch.no_grad():
            assert_agrees(list(actual), pytree.tree_leaves(self.eager(*args)))


def load(buffer, name="forward"):
    return Runtime.get().load_program(buffer).load_method(name)
