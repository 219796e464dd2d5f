"""Records branches and loops whose course depends on data.

A block is a function that gives a flat list of tensors and numbers. It may read and write the
tensors around it. A size that differs between branches, or between rounds, becomes a symbol.
"""

from collections.abc import Callable, Sequence
from typing import Any

from fusee._capture.recording.calls import Block
from fusee._capture.recording.recorder import Recorder
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.schemas import Builtin
from fusee._capture.shapes.layout import Layout, Value, key_of
from fusee._capture.shapes.numbers import number_dtype, unknown_integer, unknowns_in

Items = Sequence[Any]


def conditional(
    recorder: Recorder, condition: Any, then: Callable[[], Items], otherwise: Callable[[], Items]
) -> list[Any]:
    """The items of `then` if a tensor of one element or a symbolic bool holds, else the other's."""
    argument = recorder.argument(condition)
    blocks = []
    for function in (then, otherwise):
        with recorder.block() as block:
            block.outputs = [recorder.argument(item) for item in function()]
        blocks.append(block)
    if len(blocks[0].outputs) != len(blocks[1].outputs):
        raise UncapturableError("its branches give different numbers of results")
    pairs = list(zip(blocks[0].outputs, blocks[1].outputs, strict=True))
    merged = [None if _is_same_constant(a, b) else _Slot(a, b, "branch") for a, b in pairs]
    for block in blocks:
        block.outputs = [x for x, slot in zip(block.outputs, merged, strict=True) if slot]
    slots = [slot for slot in merged if slot]
    results = iter(_add(recorder, "if", {"condition": argument}, blocks, slots))
    return [next(results) if slot else a for slot, (a, _) in zip(merged, pairs, strict=True)]


def loop(
    recorder: Recorder,
    initial: Items,
    condition: Callable[[Items], Any],
    body: Callable[[Items], Items],
) -> list[Any]:
    """Runs `body` on the items while `condition` holds of them, and gives the last ones.

    Tensors that the body gives beyond those are joined along their first axis, and follow in the
    result. Both functions are called again whenever a size turns out to change between rounds.
    """
    start = [recorder.argument(item) for item in initial]
    slots = [_Slot(item, item, "round") for item in start]
    older = recorder.sizes.symbol_count
    while True:
        with recorder.block(loops=True) as step:
            step.parameters = [slot.value(recorder) for slot in slots]
            with recorder.block() as test:
                test.parameters = step.parameters
                items = _items(recorder, slots, test.parameters)
                test.outputs = [recorder.argument(condition(items))]
            items = _items(recorder, slots, step.parameters)
            step.outputs = [recorder.argument(item) for item in body(items)]
        if len(step.outputs) < len(slots):
            raise UncapturableError("the body of its loop gives too few results")
        if not sum(slot.widen(item) for slot, item in zip(slots, step.outputs, strict=False)):
            break
    for item in step.outputs[len(slots) :]:
        slots.append(_Slot(item, item, "round"))
        for axis, size in enumerate(item.layout.shape):
            if axis == 0 or any(symbol >= older for symbol in unknowns_in(size)):
                slots[-1].varying.add(axis)
    return _add(recorder, "while", {"initial": start}, [test, step], slots)


class _Slot:
    """What is common to the tensors or numbers that a block may hand on in one place."""

    def __init__(self, first: Any, other: Any, where: str) -> None:
        self.is_number = not isinstance(first, Value)
        self.varying: set[int] = set()
        self._layout = _layout_of(first)
        self._where = where
        self.widen(other)

    def widen(self, item: Any) -> bool:
        """Makes the slot cover the item, and tells whether that changed it."""
        own, new = self._layout, _layout_of(item)
        is_alike = (own.dtype, len(own.shape)) == (new.dtype, len(new.shape))
        if not is_alike or self.is_number == isinstance(item, Value):
            raise UncapturableError(
                f"a result is {own.dtype} of shape {list(own.shape)} in one {self._where}, and "
                f"{new.dtype} of shape {list(new.shape)} in another"
            )
        sizes = enumerate(zip(own.shape, new.shape, strict=True))
        differing = {axis for axis, (a, b) in sizes if key_of(a) != key_of(b)} - self.varying
        self.varying |= differing
        return bool(differing)

    def value(self, recorder: Recorder) -> Value:
        shape = tuple(
            unknown_integer(recorder.sizes, least=0) if axis in self.varying else size
            for axis, size in enumerate(self._layout.shape)
        )
        return Value(Layout.dense(self._layout.dtype, shape), from_block=True)


def _layout_of(item: Any) -> Layout:
    if isinstance(item, Value):
        return item.layout
    if (dtype := number_dtype(item)) is None:
        raise UncapturableError(f"a {type(item).__name__} depends on a branch or a loop")
    return Layout(dtype, (), ())


def _is_same_constant(a: Any, b: Any) -> bool:
    return not isinstance(a, Value) and not isinstance(b, Value) and bool(key_of(a) == key_of(b))


def _items(recorder: Recorder, slots: list[_Slot], values: list[Value]) -> list[Any]:
    return [
        recorder.number_of(value) if slot.is_number else Traced(value, recorder)
        for slot, value in zip(slots, values, strict=True)
    ]


def _add(
    recorder: Recorder, name: str, given: dict[str, Any], blocks: list[Block], slots: list[_Slot]
) -> list[Any]:
    values = [slot.value(recorder) for slot in slots]
    recorder.add(Builtin(f"control.{name}"), given, values).blocks = blocks
    return _items(recorder, slots, values)
