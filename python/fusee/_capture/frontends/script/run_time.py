"""Records TorchScript's branches and loops as blocks, whose course each call decides.

Lists, attributes and numbers cannot pass through a block. `merging` turns them into tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from fusee import _torch_private as private
from fusee._capture.frontends.script import merging, numbers
from fusee._capture.frontends.script.containers import (
    Pieces,
    Rows,
    mark_listed,
    refuse_write_if_listed,
)
from fusee._capture.frontends.script.interface import Script
from fusee._capture.frontends.script.merging import Holds, Merger, Slot
from fusee._capture.frontends.script.numbers import FUNCTIONS
from fusee._capture.frontends.script.surroundings import Contents, Surroundings
from fusee._capture.recording.calls import Block
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.schemas import Builtin
from fusee._capture.shapes.layout import Layout, Value
from fusee._capture.shapes.numbers import unknown_integer

# Each look at a loop's body finds more that changes, and a few find it all.
_MOST_LOOKS = 32


class ScriptError(Exception):
    """The script's own `raise` or `assert`."""

    def __init__(self, message: str, kind: str | None = None) -> None:
        super().__init__(f"{kind.rpartition('.')[2]}: {message}" if kind else message)


def _new_value(script: Script, dtype: torch.dtype, sizes: Any) -> Value:
    shape = tuple(unknown_integer(script.sizes, least=0) if x is None else x for x in sizes)
    return Value(Layout.dense(dtype, shape), from_block=True)


def _receiver(script: Script, values: list[Value]) -> Callable[[Slot], Any]:
    """Gives each slot a new value, and adds that to `values`."""

    def receive(slot: Slot) -> Any:
        values.append(_new_value(script, slot.dtype, slot.shape))
        return merging.unpack(slot, Traced(values[-1], script.recorder))

    return receive


def _packed(script: Script, pairs: Iterator[tuple[Slot, Any]]) -> list[Value]:
    return [script.recorder.value_of(merging.pack(slot, value)) for slot, value in pairs]


@contextmanager
def _block(script: Script, loops: bool = False) -> Iterator[Block]:
    script.forget_traced_sizes()
    with script.recorder.block(loops) as block:
        yield block
    script.forget_traced_sizes()


def run_time_branch(
    script: Script,
    condition: Any,
    sides: Sequence[Callable[[], list[Any]]],
    around: Surroundings,
    first: int,
) -> list[Any]:
    """`first` is the side to look at first, which saves time if it is one that raises."""
    truth = numbers.to_tensor(condition)
    blocks, results, changes = {}, {}, {}
    for side in (first, 1 - first):
        try:
            try:
                with _block(script) as blocks[side]:
                    results[side] = tuple(sides[side]())
            finally:
                changes[side] = around.restore()
        except ScriptError as error:
            private.assert_async(truth if side else ~truth, str(error))
            return sides[1 - side]()

    outer = set(around.containers)
    states = [(results[x], around.completed(changes[x], changes[1 - x])) for x in (0, 1)]
    merger = Merger(around.has_size, outer)
    template = merger.join(*states)
    script.entangle(merger.entangled)
    for side, state in enumerate(states):
        with _block(script) as ending:
            blocks[side].outputs = _packed(script, merging.pairs(template, state, outer))
        blocks[side].calls += ending.calls
    values: list[Value] = []
    merged, contents = merging.filled(template, _receiver(script, values), outer)
    if values or blocks[0].calls or blocks[1].calls:
        given = {"condition": script.recorder.value_of(truth)}
        script.recorder.add(Builtin("control.if"), given, values).blocks = [blocks[0], blocks[1]]
    around.put(contents)
    return list(merged)


class _ListIsRead(BaseException):
    """Ends a look at a loop's body. No handler of the errors in an inner block may take it."""


class _Unread(Rows):
    """What the earlier rounds have appended to a list, as long as nothing asks for it."""

    __slots__ = ()

    @property
    def tensor(self) -> torch.Tensor:
        raise _ListIsRead(self)


class RunTimeLoop:
    """Looks at a loop's body until the template covers all that changes from round to round.

    A list that the body only appends to is not carried through the rounds, which would copy it in
    each. The program collects its new items.
    """

    def __init__(
        self, script: Script, body: Callable[..., Any], count: Any, around: Surroundings
    ) -> None:
        self._script, self._body, self._count, self._around = script, body, count, around
        self._outer = set(around.containers)
        self._variables: tuple[Any, ...] = ()  # The round's number, whether to go on, and the rest.
        self._contents: Contents = {}
        self._read_lists: set[int] = set()
        self._unread: dict[int, _Unread] = {}

    def record(self, done: int, going: Any, carried: list[Any], may_peel: bool) -> list[Any]:
        """With `may_peel`, a first round that had better be written out is an error."""
        start = (done, going, *carried)
        self._variables = (Slot(Holds.NUMBER, torch.int64, ()), *self._loosened(start[1:]))
        for _ in range(_MOST_LOOKS):
            self._unread = {key: _Unread(None) for key in self._contents if self._is_collected(key)}
            try:
                with _block(self._script, loops=True) as step:
                    test = self._look(step, may_peel)
            except _ListIsRead as signal:
                read = [key for key, rows in self._unread.items() if rows is signal.args[0]]
                if not read:
                    raise
                self._read_lists.update(read)
                continue
            finally:
                self._around.restore()
            if test is not None:
                return self._finish(start, test, step)
        raise UncapturableError("what its loop hands from round to round keeps changing in kind")

    def _loosened(self, values: tuple[Any, ...]) -> Iterator[Any]:
        """A number that is carried is there to change. Its first value would only add guards."""
        going, *rest = values
        yield going if numbers.is_plain(going) else Slot(Holds.NUMBER, torch.bool, ())
        for value in rest:
            is_loose = numbers.is_number(value) and numbers.kind_of(value) in (int, float)
            yield Slot(Holds.NUMBER, numbers.dtype_of(value), ()) if is_loose else value

    def _is_collected(self, key: int) -> bool:
        template, first = self._contents[key], self._around.completed({}, {key: None})[key]
        if key in self._read_lists or not isinstance(template, list) or not template:
            return False
        *kept, last = template
        is_appended = isinstance(last, Slot) and last.is_rows and len(kept) == len(first)
        return is_appended and not any(isinstance(each, Slot) for each in kept)

    def _carried(self) -> tuple[Any, ...]:
        contents = {key: x for key, x in self._contents.items() if key not in self._unread}
        return self._variables, contents

    def _look(self, step: Block, may_peel: bool) -> Block | None:
        """Records the body and gives the block of the loop's test, unless more now varies."""
        script, template = self._script, self._carried()
        given, contents = merging.filled(template, _receiver(script, step.parameters), self._outer)
        done, going, *carried = given
        with _block(script) as test:
            if self._count is not None:
                going = FUNCTIONS["__and__"](going, FUNCTIONS["lt"](done, self._count))
            test.parameters = step.parameters
            test.outputs = [script.recorder.value_of(numbers.to_tensor(going))]
        self._around.put(contents)
        self._around.put({key: [*self._contents[key][:-1], x] for key, x in self._unread.items()})
        line = script.sizes.line
        following = (FUNCTIONS["add"](done, 1), *self._body([done, *carried]))
        script.sizes.line = line
        left = self._around.completed(self._around.restore(), self._contents)

        for key, rows in self._unread.items():
            at = len(self._contents[key]) - 1
            if len(left[key]) <= at or left[key].pop(at) is not rows:
                raise _ListIsRead(rows)
        merger = Merger(self._around.has_size, self._outer)
        known = self._around.completed(self._contents, left)
        is_new = len(known) > len(self._contents)
        self._variables, self._contents = merger.join((self._variables, known), (following, left))
        script.entangle([each for each in merger.entangled if not any(each is x for x in carried)])
        if merger.starts_unlike and may_peel:
            raise UncapturableError("the first round of its loop is unlike the rest")
        if merger.has_widened or is_new:
            return None
        step.outputs = _packed(script, merging.pairs(template, (following, left), self._outer))
        for key in self._unread:
            new = self._collected(
                self._contents[key][-1], left[key][len(self._contents[key]) - 1 :]
            )
            step.outputs.append(script.recorder.value_of(new))
        return test

    @staticmethod
    def _collected(slot: Slot, items: list[Any]) -> torch.Tensor:
        varying = [axis for axis, size in enumerate(slot.shape[1:]) if size is None]
        if len(varying) != 1 or not items or not all(map(torch.is_tensor, items)):
            return merging.pack(slot, items)
        mark_listed(*items)
        return torch.cat([item.movedim(varying[0], 0) for item in items])

    def _finish(self, start: tuple[Any, ...], test: Block, step: Block) -> list[Any]:
        script, template = self._script, self._carried()
        first = (start, self._around.completed({}, self._contents))
        initial = _packed(script, merging.pairs(template, first, self._outer))
        values: list[Value] = []
        (_, _, *results), contents = merging.filled(
            template, _receiver(script, values), self._outer
        )
        for received, handed, result in zip(step.parameters, step.outputs, values, strict=False):
            result.is_listed = received.is_listed = received.is_listed or handed.root.is_listed
        own = {value for call in step.calls for value in call.results}
        for written in (value for call in step.calls for value in call.written()):
            if written.root not in own:
                refuse_write_if_listed(written)

        collected = []
        for handed in step.outputs[len(initial) :]:
            sizes = (None, *handed.layout.shape[1:])
            collected.append(_new_value(script, handed.layout.dtype, sizes))
            collected[-1].is_listed = True
        call = script.recorder.add(
            Builtin("control.while"), {"initial": initial}, values + collected
        )
        call.blocks = [test, step]
        for key, value, handed in zip(
            self._unread, collected, step.outputs[len(initial) :], strict=True
        ):
            *kept, slot = self._contents[key]
            contents[key] = [*kept, self._as_rows(slot, value, handed, start[0])]
        self._around.put(contents)
        return list(results)

    def _as_rows(self, slot: Slot, value: Value, handed: Value, done: int) -> Rows:
        rows: torch.Tensor = Traced(value, self._script.recorder)
        if rows.ndim < len(slot.shape):
            axis = [size is None for size in slot.shape[1:]].index(True)
            return Pieces(rows.movedim(0, axis), axis)
        # Where nothing breaks the loop, the list's length follows from the sizes of the arguments.
        each, is_unbroken = handed.layout.shape[0], self._variables[1] is True
        if is_unbroken and isinstance(each, int) and numbers.is_decidable(self._count):
            rows = rows.view(each * torch.sym_max(self._count - done, 0), *rows.shape[1:])
        return Rows(rows, slot.holds is Holds.NUMBERS)
