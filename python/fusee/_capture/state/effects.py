"""Finds what a model does for someone else to see, which a compiled model would not do.

A compiled model has its own copy of all that belongs to the model, so `self.last = x` loses
nothing. A hook that collects features, or a function that fills a global list, is there for its
effect.
"""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.recording.calls import Call
from fusee._capture.recording.recorder import Recorder
from fusee._capture.recording.stand_ins import Traced
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.layout import Value
from fusee._capture.shapes.numbers import SYMBOLIC, hint
from fusee._capture.state import holders
from fusee._capture.state.heap import Change, Heap, Holder
from fusee._capture.state.steering import Called
from fusee._torch_private import pytree


def hook_tables(heap: Heap) -> list[dict[int, Any]]:
    tables = [private.global_hooks, private.global_pre_hooks]
    for module in heap.modules:
        if "training" in vars(module):  # Or its constructor has not run.
            tables += private.hooks(module), private.pre_hooks(module)
    return [table for table in tables if any(map(_is_users, table.values()))]


def _is_users(hook: Any) -> bool:
    return not str(getattr(hook, "__module__", "")).startswith("fusee.")


def _line_of(hook: Any) -> str:
    return origin.line_of_definition(hook) or origin.current_line()


def _stand_ins(value: Any) -> list[Traced]:
    return [leaf for leaf in pytree.tree_leaves(value) if type(leaf) is Traced]


def _refuse(who: str, name: str, line: str) -> NoReturn:
    advice = "Return such values from the model instead."
    if who == "a hook":
        advice = "Remove the hook, or compile a function that returns what it collects."
    cause = f"{who} keeps something in {name}, and a compiled model runs no Python"
    raise UncapturableError(cause, advice, line)


def refuse_lost_effects(
    heap: Heap, recorder: Recorder, call: Callable[[], Called], moving: list[Change]
) -> None:
    """`call` has to give all the model's results. Every call makes the `moving` changes."""
    hooks = _Hooks(heap, recorder)
    called = call()
    used = _used_values(called)
    hooks.refuse_unused(used, heap.changes(since_start=True))
    growing = {change.holder for change in moving if change.is_growth}
    for change in called.changes:
        holder = change.holder
        if holder.place.is_inside or holder in hooks.holders or holder.kind is holders.MEMO:
            continue
        values = [each._fusee_value for each in _stand_ins(change.new)]
        varying = [each for each in values if recorder.recording.varies(each)]
        numbers = [x for x in pytree.tree_leaves(change.new) if isinstance(x, SYMBOLIC)]
        is_kept = holder in growing or used.isdisjoint(values)
        if (varying or None in map(hint, numbers)) and is_kept:
            lines = (x.line for x in called.calls if not set(varying).isdisjoint(x.results))
            _refuse("it", change.name, next(lines, ""))


def _used_values(called: Called) -> set[Value]:
    """Those that reach a result, and the owners of their memory."""
    used = {each for each in called.outputs if isinstance(each, Value)}
    memory = {each.root for each in used}
    for call in reversed(called.calls):
        writes = any(each.root in memory or each.root.is_input for each in call.written())
        if writes or not used.isdisjoint(call.results) or (call.gives_symbols and call.blocks):
            used.update(call.read())
            memory.update(each.root for each in call.read())
    return used | {each for each in memory if each.weight is not None}


class _Hooks:
    """Wraps every hook, and notes what each changes."""

    def __init__(self, heap: Heap, recorder: Recorder) -> None:
        self._heap, self._recorder = heap, recorder
        self._changes: list[tuple[Change, list[Value], str]] = []
        self._writes: list[tuple[Value, str]] = []
        for table in hook_tables(heap):
            table.update({key: self._wrapped(x) for key, x in table.items() if _is_users(x)})
        heap.advance(heap.changes())

    @property
    def holders(self) -> set[Holder]:
        return {change.holder for change, _, _ in self._changes}

    def refuse_unused(self, used: set[Value], lasting: list[Change]) -> None:
        for weight, line in self._writes:
            if weight not in used:
                assert weight.weight is not None
                _refuse("a hook", self._heap.name_of(weight.weight) or "a tensor", line)
        read = {change.holder for change, values, _ in self._changes if not used.isdisjoint(values)}
        remaining = {change.holder for change in lasting} - read
        for change, values, line in self._changes:
            if change.holder in remaining and self._is_an_effect(change, values):
                _refuse("a hook", change.name, line)

    def _is_an_effect(self, change: Change, values: list[Value]) -> bool:
        if any(map(self._recorder.recording.varies, values)) or isinstance(change.new, SYMBOLIC):
            return True
        is_count = type(change.new) in (int, float) and change.holder.kind is not holders.SEQUENCE
        is_counted_on = type(change.new) is int and type(change.old) is int
        return not (is_count or is_counted_on or change.holder.place.is_inside)

    def _wrapped(self, hook: Any) -> Any:
        def wrapper(*args: Any) -> Any:
            calls = self._recorder.recording.calls
            start, earlier = len(calls), {x[:2]: x.new for x in self._heap.changes()}
            result = hook(*args)
            self._writes += [(each, _line_of(hook)) for each in _written_weights(calls[start:])]
            for change in self._heap.changes():
                if change[:2] not in earlier or earlier[change[:2]] is not change.new:
                    self._changes.append((change, self._tagged(change), _line_of(hook)))
            return result

        return wrapper

    def _tagged(self, change: Change) -> list[Value]:
        """Swaps the stored tensors for views, whose use shows that the model reads them back."""
        if not _stand_ins(change.new):
            return []
        views = pytree.tree_map_only(Traced, lambda x: x[...], change.new)
        change.put(views)
        return [each._fusee_value for each in _stand_ins(views)]


def _written_weights(calls: list[Call]) -> Iterator[Value]:
    return (x.root for call in calls for x in call.written() if x.root.weight is not None)
