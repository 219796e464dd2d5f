"""Finds where a run depends on strides, which a trace knows nothing of."""

from collections.abc import Iterable
from typing import Any

from fusee._capture.recording.calls import every_call
from fusee._capture.recording.recording import Recording
from fusee._capture.shapes.layout import Value

_VIEWS_OR_COPIES = {"reshape", "reshape_as", "flatten", "ravel", "contiguous"}
# Whatever their arguments' strides, these give the same ones.
_LAY_OUT_ANEW = {"linear", "matmul", "mm", "bmm", "addmm", "embedding", "contiguous", "softmax"}


def has_doubtful_views(recording: Recording) -> bool:
    """Whether a write would show elsewhere, had some `reshape` given a view and not a copy."""
    calls = list(every_call(recording.calls))
    last_read = {x.root: at for at, call in enumerate(calls) for x in call.read()}
    for value in (*recording.inputs, *recording.outputs):
        if isinstance(value, Value):
            last_read[value.root] = len(calls)

    def end_of(value: Value) -> int:
        return len(calls) if value.weight is not None else last_read.get(value, -1)

    # Of the values that may be one memory, the two that are in use the longest.
    twins: dict[Value, list[Value]] = {}
    for at, call in enumerate(calls):
        for written in call.written():
            others = twins.get(written.root, ())
            if any(x is not written.root and end_of(x) > at for x in others):
                return True
        for copy in call.results:
            if copy.sometimes_base is not None:
                twins[copy] = twins.setdefault(copy.sometimes_base, [copy.sometimes_base])
                twins[copy][:] = sorted([*twins[copy], copy], key=end_of)[-2:]
    return False


def values_whose_strides_matter(recording: Recording) -> dict[Value, str]:
    """Each with the line of an `as_strided`, or of a `reshape` or the like before a write."""
    calls = recording.all_calls
    last_write = {x.root: at for at, call in enumerate(calls) for x in call.written()}
    last_read = {x: at for at, call in enumerate(calls) for x in call.read()}
    last_read |= {
        x: len(calls) for x in (*recording.inputs, *recording.outputs) if type(x) is Value
    }
    # For each memory, how long any of the views that there are of it so far stays in use.
    in_use = {value: last_read[value] for value in recording.inputs}
    found: dict[Value, str] = {}
    for at, call in enumerate(calls):
        source: Any = call.arguments.get("self")
        if call.name in _VIEWS_OR_COPIES:
            is_written = max(last_write.get(x.root, 0) for x in (source, call.results[0])) > at
            if is_written and in_use.get(source.root, 0) > at:
                found.setdefault(source, call.line)
        elif call.name == "as_strided":
            found.setdefault(source, call.line)
        for value in call.results:
            in_use[value.root] = max(in_use.get(value.root, 0), last_read.get(value, 0))
    return found


def inputs_behind(recording: Recording, values: Iterable[tuple[Value, str]]) -> dict[Value, str]:
    """The inputs whose strides bear on those of the values, each with such a value's line."""
    lines = dict(values)
    found = {value.root: line for value, line in lines.items() if value.root.is_input}
    for call in reversed(recording.all_calls):
        line = next((lines[value] for value in call.results if value in lines), None)
        if line is not None and call.name not in _LAY_OUT_ANEW:
            lines.update({value: line for value in call.read() if value not in lines})
    # A new tensor takes only the order of its axes from another.
    return {x: line for x, line in lines.items() if x.is_input and len(x.layout.shape) > 1} | found
