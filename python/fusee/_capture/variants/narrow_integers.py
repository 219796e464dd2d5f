"""Lets a call pass int32 where the example had int64, and get what eager gives for int32.

Mostly such a tensor holds ids or a mask, whose width nothing shows, and is just widened. Otherwise
the model is captured for int32 too.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import torch

from fusee import _core
from fusee._capture import refusals
from fusee._capture.frontends.subject import Subject
from fusee._capture.nested import leaves
from fusee._capture.recording.calls import Call, every_call
from fusee._capture.recording.recording import Recording
from fusee._capture.shapes.layout import Value
from fusee._capture.variants.run import Runner, Variant

_MOST_INPUTS_MIXED = 2
# These hand on the elements of their first argument, and so its type, but compute nothing.
_MOVING = {
    *("clone", "contiguous", "reshape", "reshape_as", "flatten", "repeat", "tile", "flip", "roll"),
    *("index", "index_select", "gather", "cat", "stack", "pad", "constant_pad_nd", "tril", "triu"),
    *("masked_fill", "where", "clamp", "max", "min", "amax", "amin", "maximum", "minimum"),
    *("to", "_to_copy", "type_as", "zeros_like", "ones_like", "new_zeros", "new_ones"),
}
# These give int64 for either.
_WIDENING = {"sum", "cumsum", "argmax", "argmin", "argsort", "nonzero", "count_nonzero"}
_INDICES = ("indices", "index")


def _shows_width(call: Call) -> bool:
    """Whether a call that reads such a tensor might compute something else for int32."""
    given = list(leaves(list(call.arguments.values())))
    has_large_number = any(
        isinstance(x, torch.SymInt) or (type(x) is int and abs(x) >= 2**31) for x in given
    )
    is_view = all(each.base is not None for each in call.results) and not call.written()
    if is_view and call.results:
        return isinstance(call.arguments.get("dtype"), torch.dtype) and call.name == "view"
    is_pointwise = torch.Tag.pointwise in call.operator.tags or call.name in ("masked_fill", "pad")
    gives_integers = any(each.layout.dtype == torch.int64 for each in call.results)
    computes = gives_integers and call.name not in _MOVING | _WIDENING
    return computes or (has_large_number and is_pointwise)


def _sensitive(recording: Recording, inputs: Sequence[int]) -> set[int]:
    """Of the inputs at these positions, those for which int32 might change what a call does."""
    sources: dict[Value, set[int]] = {recording.inputs[at]: {at} for at in inputs}
    found: set[int] = set()

    def sources_of(items: object) -> set[int]:
        return set().union(*(sources.get(x, ()) for x in leaves(items) if type(x) is Value))

    live = set(every_call(recording.calls))
    for call in recording.all_calls:
        if call.blocks:
            found |= sources_of([call.arguments.get("initial"), *(x.outputs for x in call.blocks)])
            continue
        read = sources_of([x for name, x in call.arguments.items() if name not in _INDICES])
        if not read:
            continue
        if call in live:
            found |= read if _shows_width(call) else sources_of(call.written())
        # Elsewhere, as in `to(device)` and `new_zeros`, PyTorch spells out the type that it found.
        is_cast = call.operator is torch.ops.aten.to.dtype
        if call.name not in _WIDENING and not is_cast:
            sources |= {x: read for x in call.results if x.layout.dtype == torch.int64}
    return found | sources_of(recording.outputs) | sources_of(list(recording.dtype_reads))


def with_narrow_variants(
    runner: Runner, subject: Subject, variants: list[Variant]
) -> tuple[list[Variant], set[int]]:
    """Also gives the inputs for which int32 must not be widened."""
    first = variants[0].recording
    inputs = [
        at
        for at, value in enumerate(first.inputs)
        if value.layout.dtype == torch.int64 and value not in first.numbers
    ]
    if not inputs or subject.is_hosted:
        return variants, set()
    exact = set().union(*(_sensitive(each.recording, inputs) for each in variants))
    counts = range(1 if len(exact) <= _MOST_INPUTS_MIXED else len(exact), len(exact) + 1)
    choices = [frozenset(x) for count in counts for x in combinations(sorted(exact), count)]
    added, has_an_answer = [], False
    for setting in (replace(each.setting, narrow=x) for x in choices for each in variants):
        try:
            other = runner.record(subject, setting)
        except _core.Error as error:
            has_an_answer |= not refusals.may_be_the_models(error)
            continue
        has_an_answer = True
        if other.is_nested_as(variants[0]):
            added.append(other)
    # Where eager refuses int32, no result can differ from eager's.
    if not has_an_answer:
        return variants, set()
    others = [at for at in inputs if at not in exact]
    return variants + added, exact.union(*(_sensitive(x.recording, others) for x in added))
