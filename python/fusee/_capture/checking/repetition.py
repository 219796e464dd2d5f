"""Finds a model whose Python code gives other numbers at each run, as from the clock.

Eager then differs from itself, which the comparison would take for a model that magnifies rounding.
"""

from collections.abc import Iterator
from itertools import zip_longest

from fusee._capture import refusals
from fusee._capture.driver.capture import Captured
from fusee._capture.recording.numpy_memory import bytes_of
from fusee._capture.trace import Tagged, every_call


def _steps(captured: Captured, other: Captured) -> Iterator[tuple[object, str]]:
    """Something for each call that is equal if the two captures agree on it, and its line."""
    own = {name: x for name, x in captured.weights.items() if x is not other.weights.get(name)}
    for trace in captured.traces:
        constants = {Tagged("id", at): own[name] for at, name in trace.weights if name in own}
        line = ""
        for call in every_call(trace.calls):
            given, line = list(call.arguments.values()), call.source or line
            read = (constants[x] for x in _tags(given) if x in constants)
            yield (call.operator, repr(given), [bytes_of(x.cpu()) for x in read]), line
        read = (constants[x] for x in _tags(trace.outputs) if x in constants)
        yield (repr(trace.outputs), [bytes_of(x.cpu()) for x in read]), line


def _tags(arguments: object) -> Iterator[Tagged]:
    if isinstance(arguments, Tagged):
        yield arguments
    elif isinstance(arguments, (list, tuple)):
        for each in arguments:
            yield from _tags(each)


def require_same_capture(first: Captured, second: Captured) -> None:
    pairs = zip_longest(_steps(first, second), _steps(second, first), fillvalue=(None, ""))
    line = next((a[1] or b[1] for a, b in pairs if a[0] != b[0]), None)
    if line is not None or first.results != second.results:
        cause = "its Python code gives other values at each run, as from a clock or a new generator"
        advice = "Pass them as arguments, or use PyTorch's random functions."
        raise refusals.unsupported([refusals.Refusal("", cause, line or "", advice=advice)])
