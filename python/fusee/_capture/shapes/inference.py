"""Finds the layout of an operator's results, and whether they share its argument's memory.

Eager's kernel gives the answer at the example's sizes. How that varies with dynamic sizes comes
from the operator's lowering, so an operator of the table needs no rule here.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from fusee import _core
from fusee._capture.nested import leaves, map_leaves
from fusee._capture.refusals import DataDependenceError, UncapturableError
from fusee._capture.schemas import Arguments, schema_of
from fusee._capture.shapes import cases, numbers, views
from fusee._capture.shapes.kernels import Kernels
from fusee._capture.shapes.layout import Layout, Result, Returned, Value, key_of
from fusee._capture.shapes.lowering import Lowering, lower
from fusee._capture.shapes.numbers import SYMBOLIC, hint, is_known, sample
from fusee._capture.shapes.sizes import OtherSide, Sizes
from fusee._core import Size

_RESHAPES = ("reshape", "reshape_as", "view_as", "flatten")


class NotLoweredError(Exception):
    """The table does not take a call with these arguments. The message says why."""


def varying_numbers(arguments: Arguments) -> list[Any]:
    """The symbolic numbers among the arguments and their sizes, but for those that are constant."""
    flat = map_leaves(lambda x: x.layout if isinstance(x, Value) else x, list(arguments.values()))
    return [x for x in leaves(flat) if isinstance(x, SYMBOLIC) and x.node.constant is None]


class Inference:
    """Answers each distinct question once, so a model's repeated layers cost next to nothing."""

    def __init__(self, sizes: Sizes, kernels: Kernels) -> None:
        self._sizes, self._kernels = sizes, kernels
        self._answers: dict[Any, tuple[Returned, float]] = {}

    def infer(self, operator: Any, arguments: Arguments) -> Returned:
        key = (operator, key_of(list(arguments.values())))
        if key in self._answers:
            returned, work = self._answers[key]
            self._sizes.meter.add(steps=len(returned.items), work=work)
            return returned
        before, self._sizes.in_operator = self._sizes.in_operator, True
        try:
            returned, work = self._infer(operator, arguments)
        except _core.InputError as error:  # As where the example's sizes make a divisor zero.
            raise NotLoweredError("such sizes") from error
        finally:
            self._sizes.in_operator = before
        if not returned.reads_sizes:
            self._answers[key] = returned, work
        return returned

    def infer_unsupported(self, operator: Any, arguments: Arguments) -> Returned:
        """Only so that the run can go on, and find what else Fusee lacks."""
        self._fix(arguments)
        if returned := self._kernels.run(operator, arguments):
            return returned
        raise UncapturableError(f"nothing tells the sizes that {operator} gives")

    def forget(self) -> None:
        """Drops the answers, which may rest on what is no longer assumed."""
        self._answers.clear()

    def _infer(self, operator: Any, arguments: Arguments) -> tuple[Returned, float]:
        sizes, schema, varying = self._sizes, schema_of(operator), varying_numbers(arguments)
        has_example = None not in map(hint, varying)
        if varying:
            cases.decide(operator, arguments)
        count, version = max(schema.result_count, 1), sizes.version
        lowering, dimensions = lower(sizes, operator, arguments, count)
        self._charge(lowering, arguments, schema.returns_list)
        if lowering.refusal is None and not has_example and not schema.returns_list:
            # The samples of sizes from data should fit the operator before its kernel sees them.
            self._assume(lowering.conditions, dimensions)
        example = self._run_kernel(operator, arguments, has_example, lowering)
        if schema.returns_list and example:
            count = len(list(leaves(example.items)))
            if not has_example and lowering.refusal is None and len(lowering.results) != count:
                raise DataDependenceError.of_number()
            lowering, dimensions = lower(sizes, operator, arguments, count)
        if lowering.refusal is None:
            self._assume(lowering.conditions, dimensions)
            if (
                sizes.version != version
            ):  # What has just been assumed may well simplify the results.
                lowering, _ = lower(sizes, operator, arguments, count)
        if lowering.refusal is not None:
            raise NotLoweredError(lowering.refusal)
        reads_sizes = any(type(x) is tuple for result in lowering.results for x in result[1])
        if example and not varying and not reads_sizes:
            _require_agreement(lowering, example)
            return example, lowering.work
        items = _Results(sizes, operator, arguments, varying).items(lowering, example)
        return Returned(items, schema.returns_list or count > 1, reads_sizes), lowering.work

    def _charge(self, lowering: Lowering, arguments: Arguments, returns_list: bool) -> None:
        """Before the kernel runs, which at a probe's sizes might take all the memory."""
        known, steps = self._sizes.known, 1
        shapes = (shape for _, shape, _ in lowering.results if tuple not in map(type, shape))
        counts = [math.prod(map(known.sample, shape)) for shape in shapes]
        tensors = (x for x in leaves(list(arguments.values())) if isinstance(x, Value))
        given = [math.prod(map(sample, x.layout.shape)) for x in tensors if x.weight is None]
        if returns_list and isinstance(
            shape := getattr(arguments.get("self"), "layout", 0), Layout
        ):
            length = sample(shape.shape[arguments["dim"]]) if _has_axis(shape, arguments) else 1
            piece = sample(arguments.get("split_size", 1))
            is_even = isinstance(piece, int) and not {"chunks", "split_sizes"} & arguments.keys()
            steps = length // max(piece, 1) if is_even else 1
        self._sizes.meter.add(steps, lowering.work, max(given + counts, default=0))

    def _run_kernel(
        self, operator: Any, arguments: Arguments, has_example: bool, lowering: Lowering
    ) -> Returned | None:
        if self._sizes.is_probe and (recalled := self._recall(operator, arguments, lowering)):
            return recalled
        try:
            return self._kernels.run(operator, arguments)
        except Exception:
            if not has_example:
                return None
            # The model may catch the error, and then the trace is for sizes that fail likewise.
            failing = (x for x in lowering.conditions if self._sizes.hint(x) == 0)
            if (condition := next(failing, None)) is not None and not _is_list(operator):
                self._sizes.guard(condition)
            else:
                self._fix(arguments)
            raise

    def _recall(self, operator: Any, arguments: Arguments, lowering: Lowering) -> Returned | None:
        """Kernels would take most of a probe's time, and add little to what the example showed."""
        if len(lowering.results) != 1 or lowering.is_view or lowering.may_be_view:
            return None
        hints = [type(x) is Size and self._sizes.hint(x) for x in lowering.results[0][1]]
        is_plain = all(hints) and all(map(self._sizes.hint, lowering.conditions))
        return self._kernels.recall(operator, arguments, tuple(hints)) if is_plain else None

    def _fix(self, arguments: Arguments) -> None:
        for number in varying_numbers(arguments):
            if hint(number) is not None:
                numbers.fix(number)

    def _assume(self, conditions: Sequence[Size], dimensions: list[Size]) -> None:
        sizes = self._sizes
        for condition in conditions:
            condition = sizes.known.simplified(condition)
            if condition.constant == 0 or sizes.hint(condition) == 0:
                raise NotLoweredError("such sizes")
            options = condition.alternatives()
            if len(options) == 1:
                sizes.require(condition)
            elif all(each.equated() is not None for each in options):
                self._choose_broadcast(options, dimensions)
            elif sizes.hint(condition) is not None:
                sizes.note_implied(condition)

    def _choose_broadcast(self, options: list[Size], dimensions: list[Size]) -> None:
        """Of `a == b`, `a == 1` and `b == 1`, the example's. A size from data never stretches."""
        sizes = self._sizes
        ones = {sizes.known.simplified(each.equal(Size(1))) for each in dimensions}
        holding = [each for each in options if sizes.hint(each)]
        if not holding:
            possible = [each for each in options if sizes.hint(each) is None]
            sizes.require(min(possible, key=ones.__contains__))
        elif (chosen := min(holding, key=ones.__contains__)) in ones:
            sizes.guard(chosen)
        elif len(holding) > 1:
            sizes.guard(chosen, OtherSide.BROADCAST)
        else:
            sizes.require(chosen)


def _is_list(operator: Any) -> bool:
    return schema_of(operator).returns_list


def _has_axis(layout: Layout, arguments: Arguments) -> bool:
    axis = arguments.get("dim")
    return isinstance(axis, int) and -len(layout.shape) <= axis < len(layout.shape)


def _require_agreement(lowering: Lowering, example: Returned) -> None:
    first = next(leaves(example.items), None)
    if isinstance(first, Result) and lowering.results:
        shape = tuple(each.constant for each in lowering.results[0][1])
        if shape != first.layout.shape:
            raise NotLoweredError(_disagreement(first.layout.shape, shape))


def _disagreement(eagers: Sequence[Any], ours: Sequence[Any]) -> str:
    return f"arguments for which PyTorch gives the shape {list(eagers)}, not {list(ours)}"


class _Results:
    """Joins what the kernel and the lowering say of one call."""

    def __init__(self, sizes: Sizes, operator: Any, given: Arguments, varying: list[Any]) -> None:
        self._sizes, self._schema, self._arguments = sizes, schema_of(operator), given
        self._symbols = set().union(*map(numbers.symbols_in, varying))
        self._has_example = None not in map(hint, varying)
        self._unknowns: dict[str, Any] = {}

    def items(self, lowering: Lowering, example: Returned | None) -> list[Any]:
        if example is None:
            count = len(lowering.results) if self._schema.returns_list else None
            known = self._results(lowering, [None] * (count or self._schema.result_count))
            return list(known) or [None]
        joined = self._results(lowering, list(leaves(example.items)))
        return map_leaves(lambda _: next(joined), example.items)  # type: ignore[no-any-return]

    def _results(self, lowering: Lowering, examples: list[Any]) -> Iterator[Any]:
        for at, example in enumerate(examples):
            if example is not None and not isinstance(example, Result):
                yield example
                continue
            if at >= len(lowering.results):
                yield self._unread(example)
                continue
            name, expressions, steps = lowering.results[at]
            shape = tuple(map(self._size, expressions))
            if example is not None and not self._fits(shape, example.layout.shape):
                if at > 0:
                    yield self._unread(example)
                    continue
                if self._has_example:
                    raise NotLoweredError(
                        _disagreement(example.layout.shape, list(map(hint, shape)))
                    )
                example = None
            yield self._result(lowering, getattr(torch, name), shape, steps, example)

    def _fits(self, shape: tuple[Any, ...], eagers: tuple[int, ...]) -> bool:
        pairs = zip(map(hint, shape), eagers, strict=False)
        return len(shape) == len(eagers) and all(x in (None, y) for x, y in pairs)

    def _size(self, expression: Any) -> Any:
        if not isinstance(expression, tuple):
            return numbers.symbolic(self._sizes, self._sizes.known.simplified(expression))
        key, least, most = expression
        if key not in self._unknowns:
            self._unknowns[key] = numbers.unknown_integer(self._sizes, max(least, 0), most)
        return self._unknowns[key]

    def _opaque(self, example: int) -> Any:
        backed = {each for each in self._symbols if each < len(self._sizes.examples)}
        return numbers.opaque_integer(self._sizes, example, backed)

    def _unread(self, example: Result | None) -> Result | None:
        """A result that only a backward pass would read. Lowering refuses any use of it."""
        return example and Result(example.layout.mapped(self._opaque), example.aliases)

    def _result(
        self,
        lowering: Lowering,
        dtype: torch.dtype,
        shape: tuple[Any, ...],
        steps: list[Any] | None,
        example: Result | None,
    ) -> Result:
        like = example.layout if example else None
        dense = Layout.dense(like.dtype if like else dtype, shape, like)
        if not (lowering.is_view or lowering.may_be_view):
            alias = example.aliases if example else None
            return Result(self._arguments[alias].layout if alias else dense, alias)
        name, source = next(iter(self._arguments.items()))
        steps = steps and [self._step(*each) for each in steps]
        if lowering.is_view:
            view = None if steps is None else views.follow(source.layout, steps, is_known)
            return Result(view._replace(shape=shape) if view else self._as(dense, like), name)
        is_exact = self._sizes.is_exact and self._has_example
        view, is_sure = self._view_or_copy(source.layout, steps, bool if is_exact else is_known)
        if is_exact and example and bool(view) != bool(example.aliases):
            self._sizes.fix_symbols(self._symbols)
            return example
        if view:
            return Result(view._replace(shape=shape), name)
        return Result(dense, None, None if is_sure or is_exact else name)

    def _step(self, name: str, shape: list[Any], details: Any) -> tuple[Any, ...]:
        if name == "slice":
            details = details[0], self._size(details[1]), details[2]
        return name, list(map(self._size, shape)), details

    def _as(self, dense: Layout, like: Layout | None) -> Layout:
        """A view that is no chain of simple ones."""
        if self._schema.name == "as_strided":
            offset = self._arguments["storage_offset"]
            offset = self._arguments["self"].layout.offset if offset is None else offset
            return dense._replace(strides=tuple(self._arguments["stride"]), offset=offset)
        if like is None or not self._has_example:
            return dense
        return like.mapped(self._opaque)._replace(shape=dense.shape)

    def _view_or_copy(
        self, source: Layout, steps: list[Any] | None, decide: views.Decide
    ) -> tuple[Layout | None, bool]:
        """The view if there is sure to be one, and whether a copy would be one at all sizes."""
        if steps is None or self._arguments.get("copy"):
            return None, True
        if self._schema.name in _RESHAPES:
            return views.follow(source, steps, decide), False
        memory_format = self._arguments.get("memory_format")
        if memory_format in (None, torch.preserve_format):
            return source, True
        return source if views.is_dense(source, memory_format, decide) else None, False
