"""Tells ExecuTorch which parts of a program go to Fusee."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.delegate import executorch_call_delegate
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from fusee import _core
from fusee import _torch_private as private
from fusee._capture import origin
from fusee.executorch import _nodes
from fusee.executorch._backend import FuseeBackend
from fusee.executorch._exclusions import Exclusions
from fusee.executorch._grouping import groups_of
from fusee.executorch._guards import note_conditions, size_reader, with_size_reader
from fusee.executorch._keeping import operators_to_keep
from fusee.executorch._report import LeftOperator, Report, rows_of
from fusee.executorch._specs import options_in
from fusee.executorch._support import Support
from fusee.executorch._weights import TAG, Weights

_MOST_ROWS = 20


class FuseePartitioner(Partitioner):  # type: ignore[misc]
    """Delegates all that Fusee supports. Afterwards `report` says what it did not, and why.

    Args:
        compile_specs: Any of `device`, `threads` and `precision`, with the values that
            `fusee.compile` takes, as text: `CompileSpec("threads", b"4")`.
        exclude_ops: Operators to leave to ExecuTorch, such as `torch.ops.aten.gelu` or its name.
        exclude_modules: Modules to leave to ExecuTorch, by path or by class.
        shared_buffers: The names of buffers that ExecuTorch is to hold, so that several methods
            can share them.

    Raises:
        fusee.Error: A compile spec, its value or an excluded operator is unknown.
    """

    def __init__(
        self,
        compile_specs: Iterable[CompileSpec] | None = None,
        *,
        exclude_ops: Iterable[Any] = (),
        exclude_modules: Iterable[str | type] = (),
        shared_buffers: Iterable[str] = (),
    ) -> None:
        super().__init__()
        specs = _listed("compile_specs", compile_specs or ())
        options_in(specs)
        self._delegation = DelegationSpec(FuseeBackend.__name__, specs)
        self._exclusions = Exclusions(
            _listed("exclude_ops", exclude_ops), _listed("exclude_modules", exclude_modules)
        )
        self._weights = Weights(_listed("shared_buffers", shared_buffers))
        self._support = Support()
        self.report = Report()

    def transform_for_pre_decomposition(self, exported_program: ExportedProgram) -> ExportedProgram:
        note_conditions(exported_program)
        return with_size_reader(exported_program)

    def ops_to_not_decompose(
        self, ep: ExportedProgram
    ) -> tuple[list[Any], Callable[[Node], bool] | None]:
        """Fusee fuses best what it sees whole, so every operator that it takes is kept."""
        return operators_to_keep(ep, lambda node: not self._reason_against(node, ep))

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        tags: dict[str, DelegationSpec] = {}
        left: dict[Node, str] = {}
        added = size_reader(exported_program.graph)
        for group in self._groups_in(exported_program.graph_module, exported_program, left):
            tag = f"fusee_{len(tags)}"
            tags[tag] = self._delegation
            fetches = [x for node in group for x in node.all_input_nodes if x.op == "get_attr"]
            for node in (*fetches, *group):
                node.meta[TAG] = tag
            self.report.delegated_operators += sum(
                _is_operator(x) and x not in added for x in group
            )
        self._weights.tag(exported_program)
        self.report.delegates += len(tags)
        self._tell({node: why for node, why in left.items() if node not in added}, exported_program)
        return PartitionResult(exported_program, tags)

    def _reason_against(self, node: Node, program: ExportedProgram) -> str:
        if _nodes.is_item(node):
            return self._reason_against(node.all_input_nodes[0], program)
        if node.target is executorch_call_delegate:
            return "another backend has it"
        for source in node.all_input_nodes:
            # Its kernel writes rows, though the tensor is declared to hold columns.
            is_nonzero = _nodes.aten_operator(source.target) is torch.ops.aten.nonzero.default
            if is_nonzero and self._reason_against(source, program):
                return "ExecuTorch's nonzero misstates the dim order of its result"
        return self._excluded(node) or self._support.reason_against(node, program.range_constraints)

    def _excluded(self, node: Node) -> str:
        inner = (each for body in _nodes.bodies(node) for each in _nodes.nested_calls(body))
        return next(filter(None, map(self._exclusions.reason_against, (node, *inner))), "")

    def _groups_in(
        self, module: GraphModule, program: ExportedProgram, left: dict[Node, str]
    ) -> Iterator[list[Node]]:
        """Also those within the branches and loops that stay. Notes in `left` what stays."""
        reasons = {node: self._reason_against(node, program) for node in _nodes.calls(module)}
        reasons.update(dict.fromkeys(size_reader(module.graph), ""))
        groups = groups_of(module, [node for node, reason in reasons.items() if not reason])
        yield from groups
        taken = {node for group in groups for node in group}
        for node in (each for each in reasons if each not in taken):
            if _is_operator(node):
                left[node] = reasons[node] or "no delegate could return its result"
            for body in _nodes.bodies(node):
                yield from self._groups_in(body, program, left)

    def _tell(self, left: dict[Node, str], program: ExportedProgram) -> None:
        entries = {node: _entry(node, reason) for node, reason in left.items()}
        self.report.left += entries.values()
        if rows := rows_of([entry for node, entry in entries.items() if not self._excluded(node)]):
            if len(rows) > _MOST_ROWS:
                rows[_MOST_ROWS:] = ["  and more, which the partitioner's report lists"]
            heading = "Fusee leaves these operators to ExecuTorch:"
            warnings.warn("\n".join([heading, *rows]), stacklevel=1)
        for path in self._exclusions.unmatched_paths(_nodes.nested_calls(program.graph_module)):
            warnings.warn(f"The excluded module {path!r} is not in this method.", stacklevel=1)


def _listed(name: str, items: Any) -> list[Any]:
    is_single = isinstance(items, (str, private.OpOverloadPacket))
    if is_single or not isinstance(items, Iterable):
        raise _core.InputError(f"{name} must be a list, not {items!r}.")
    return list(items)


def _is_operator(node: Node) -> bool:
    """Whether a node computes tensors, and is not there for sizes or for another backend."""
    is_plumbing = _nodes.is_item(node) or node.target is executorch_call_delegate
    return _nodes.gives_tensors(node) and not is_plumbing


def _entry(node: Node, reason: str) -> LeftOperator:
    stack = _nodes.module_stack(node)
    module = stack[-1][0] if stack else ""
    line = origin.line_of_stack_trace(node.meta.get("stack_trace") or "")
    return LeftOperator(_nodes.operator_name(node), module, line, reason)
