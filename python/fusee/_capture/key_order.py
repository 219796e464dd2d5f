"""Finds out whether a model goes through a dictionary in order, as in `cat(list(d.values()))`."""

from dataclasses import replace
from inspect import Parameter
from typing import Any

from fusee import _core
from fusee._capture.example import Example
from fusee._capture.inference import key_of
from fusee._capture.nested import leaves
from fusee._capture.recording import Call, name_of
from fusee._capture.run import Subject, record
from fusee._capture.size_plan import plan_sizes
from fusee._capture.traced import Value


def _rotated(value: Any) -> Any:
    """The value with each dictionary's entries in other places, or itself if it has no such."""
    tree, found = _core.Tree.of(value, "")
    rotated, by_label = tree.with_keys_rotated(), dict(zip(tree.labels(), found, strict=True))
    return value if rotated == tree else rotated.unflatten([*map(by_label.get, rotated.labels())])


def _effects(subject: Subject, args: Any, kwargs: Any, recipes: dict[Any, int]) -> object:
    """What a call returns and writes. Values that are computed alike get one of `recipes`."""
    example = Example(subject.function, args, kwargs)
    plan = plan_sizes(subject.function, example, False)
    try:
        variant = record(replace(subject, example=example, plan=plan, warnings=set()), {})
    except _core.Error:
        return object()
    recording = variant.recording
    known: dict[Value, Any] = {value: value.name for value in recording.inputs}

    def identity(leaf: Any) -> Any:
        return (
            ("value", known.get(leaf, leaf.weight_key)) if isinstance(leaf, Value) else key_of(leaf)
        )

    writes: dict[Any, list[int]] = {}

    def number_calls(calls: list[Call], depth: int) -> None:
        for call in calls:
            inner = []
            for block in call.blocks:
                known.update({x: ("parameter", depth, at) for at, x in enumerate(block.parameters)})
                number_calls(block.calls, depth + 1)
                inner.append(tuple(map(identity, leaves(block.outputs))))
            # A tensor's elements are also those that have been written to its memory so far.
            # The last write's recipe names the one before it.
            history = [tuple(writes.get(identity(x.root), ())[-1:]) for x in call.read()]
            given = tuple(map(identity, leaves(list(call.arguments.values()))))
            recipe = (name_of(call.operator), given, *history, *inner)
            number = recipes.setdefault(recipe, len(recipes))
            for value in call.written():
                writes.setdefault(identity(value.root), []).append(number)
            known.update({value: (number, at) for at, value in enumerate(call.results)})

    number_calls(recording.calls, 0)
    outputs = map(identity, recording.outputs)
    return dict(zip(variant.results.labels(), outputs, strict=True)), writes


def depends_on_key_order(subject: Subject) -> bool:
    """Whether the keys of dictionaries have to come in the example's order.

    A call's keywords cannot be held to one, so dependence on theirs only adds a warning.
    """
    example = subject.example
    args = tuple(map(_rotated, example.args))
    kwargs = {name: _rotated(value) for name, value in example.kwargs.items()}
    pairs = zip((*args, *kwargs.values()), (*example.args, *example.kwargs.values()), strict=True)
    has_dictionaries = any(new is not old for new, old in pairs)
    parameters = example.bound.signature.parameters.values()
    spread = [each.name for each in parameters if each.kind is Parameter.VAR_KEYWORD]
    named = example.bound.arguments.get(spread[0], {}) if spread else {}
    tensors = [name for name, value in named.items() if _core.Tree.of(value, name)[1]]
    if not has_dictionaries and len(tensors) < 2:
        return False

    recipes: dict[Any, int] = {}
    usual = _effects(subject, example.args, example.kwargs, recipes)
    if len(tensors) > 1:
        moved = dict(example.kwargs)
        moved[tensors[0]] = moved.pop(tensors[0])
        if _effects(subject, example.args, moved, recipes) != usual:
            subject.warnings.add(
                f"The model depends on the order of its **{spread[0]}. Whatever a call's order, "
                f"the compiled model takes them in the example's: {', '.join(named)}."
            )
    return has_dictionaries and _effects(subject, args, kwargs, recipes) != usual
