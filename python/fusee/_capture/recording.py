"""What one run of a model did: its ATen calls, and the tensors that they read and wrote."""

from dataclasses import dataclass, field
from typing import Any

import torch

from fusee._capture.inference import Arguments, invoke
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.sizes import SYMBOLIC, Sizes
from fusee._capture.traced import DataDependenceError, Value


def name_of(operator: Any) -> tuple[str, str]:
    """An operator's name and overload, as the lowering table knows them."""
    return operator._schema.name.removeprefix("aten::"), operator._schema.overload_name


@dataclass(eq=False, slots=True)
class Call:
    operator: Any
    # By the schema's names, with the defaults filled in and a `Value` for each tensor.
    arguments: Arguments
    results: list[Value]
    module: str
    line: str
    supported: bool = True

    def read(self) -> list[Value]:
        return [leaf for leaf in leaves(list(self.arguments.values())) if isinstance(leaf, Value)]

    def written(self) -> list[Value]:
        if not self.operator._schema.is_mutable:
            return []
        return [
            leaf
            for parameter in self.operator._schema.arguments
            if parameter.alias_info is not None and parameter.alias_info.is_write
            for leaf in leaves(self.arguments[parameter.name])
            if isinstance(leaf, Value)
        ]


@dataclass
class Recording:
    sizes: Sizes
    inputs: list[Value] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # Values and symbolic numbers.
    # Weights whose elements the model's Python code has looked at, each with the line that did.
    frozen: dict[Value, str] = field(default_factory=dict)

    def written(self) -> set[Value]:
        """The owners of all the memory that has been written."""
        return {value.root for call in self.calls for value in call.written()}

    def drop_dead_calls(self) -> None:
        """Keeps the calls that an output, a write that outlives the run, or an assertion needs."""
        needed = {output for output in self.outputs if isinstance(output, Value)}
        memory = {value.root for value in needed} | set(self.inputs)
        live = []
        for call in reversed(self.calls):
            writes = (x.root in memory or x.root.weight is not None for x in call.written())
            if not call.results or not needed.isdisjoint(call.results) or any(writes):
                live.append(call)
                needed.update(call.read())
                memory.update(value.root for value in call.read())
        self.calls = live[::-1]

    def depends_on_strides(self) -> bool:
        """Whether a write would show elsewhere, had some `reshape` given a view and not a copy."""
        last_read = {x.root: at for at, call in enumerate(self.calls) for x in call.read()}
        for value in (*self.inputs, *self.outputs):
            if isinstance(value, Value):
                last_read[value.root] = len(self.calls)
        twins: dict[Value, set[Value]] = {}
        for at, call in enumerate(self.calls):
            for written in call.written():
                others = twins.get(written.root, set()) - {written.root}
                if any(x.weight is not None or last_read.get(x, -1) > at for x in others):
                    return True
            for copy in call.results:
                if copy.sometimes_base is not None:
                    twins[copy] = twins.setdefault(copy.sometimes_base, {copy.sometimes_base})
                    twins[copy].add(copy)
        return False

    def evaluate(self, wanted: Value, line: str) -> torch.Tensor:
        """The elements of a value that is the same at every call, fixing any size that it uses."""
        written = self.written()
        needed, steps = {wanted}, []
        for call in reversed(self.calls):
            if not needed.isdisjoint(call.results):
                if torch.Tag.nondeterministic_seeded in call.operator.tags:
                    raise DataDependenceError("its Python code reads a random tensor's elements")
                steps.append(call)
                needed.update(call.read())
        if any(value.root in written or value in self.inputs for value in needed):
            raise DataDependenceError("its Python code reads elements that change between calls")

        known = {value: value.weight for value in needed if value.weight is not None}
        self.frozen.update(dict.fromkeys(known, line))

        def concrete(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return known[leaf]
            return self.sizes.fix(leaf) if isinstance(leaf, SYMBOLIC) else leaf

        for call in reversed(steps):
            given = {name: map_leaves(concrete, each) for name, each in call.arguments.items()}
            tensors = [x for x in leaves(invoke(call.operator, given)) if torch.is_tensor(x)]
            known.update(zip(call.results, tensors, strict=True))
        return known[wanted]
