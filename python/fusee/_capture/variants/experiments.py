"""Runs a model again with something changed that a call is free to change, and compares.

Where the model then computes something else, every call is held to what the example had.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from inspect import Parameter
from typing import Any

import torch

from fusee import _core
from fusee._capture import refusals
from fusee._capture.frontends.subject import Subject
from fusee._capture.nested import outline
from fusee._capture.recording import strides
from fusee._capture.recording.fingerprints import Fingerprint
from fusee._capture.variants.run import Runner, Variant


def _effects(variant: Variant, recipes: dict[Any, int], ignored: Collection[str]) -> object:
    recording, fingerprint = variant.recording, Fingerprint(recipes, ignored)
    fingerprint.add(recording.inputs, recording.calls)
    outputs, writes = fingerprint.effects(recording.outputs)
    leaves = [torch.empty(0)] * len(variant.results.labels())
    # A dictionary among the results may have its keys in another order, and nothing else.
    parts = outline(variant.results.unflatten(leaves), "result").items()
    nesting = {label: part for label, part in parts if not torch.is_tensor(part)}
    return dict(zip(variant.labels(), outputs, strict=True)), writes, nesting


def _makes_a_difference(
    runner: Runner,
    subject: Subject,
    variant: Variant,
    ignored: Collection[str] = (),
    **changes: Any,
) -> bool:
    try:
        other = runner.record(subject, replace(variant.setting, is_experiment=True, **changes))
    except _core.Error:
        return True
    recipes: dict[Any, int] = {}
    return _effects(other, recipes, ignored) != _effects(variant, recipes, ignored)


def depends_on_key_order(runner: Runner, subject: Subject, variants: Sequence[Variant]) -> bool:
    """As in `cat(list(d.values()))`."""
    trees = subject.example.trees.values()
    return any(tree.with_keys_rotated() != tree for tree in trees) and any(
        _makes_a_difference(runner, subject, each, rotates_keys=True) for each in variants
    )


def ordered_keywords(runner: Runner, subject: Subject, variants: Sequence[Variant]) -> list[str]:
    """The keywords that go to `**kwargs`, if the model depends on their order."""
    bound = subject.example.bound
    spread = [
        x.name for x in bound.signature.parameters.values() if x.kind is Parameter.VAR_KEYWORD
    ]
    names = list(bound.arguments.get(spread[0], {})) if spread else []
    is_ordered = len(names) > 1 and any(
        _makes_a_difference(runner, subject, each, last_keyword=names[0]) for each in variants
    )
    return names if is_ordered else []


def fixed_layouts(
    runner: Runner, subject: Subject, variants: Sequence[Variant]
) -> dict[str, list[int]]:
    """By its label, the order in memory of the axes of each input whose strides matter."""
    example, layouts = subject.example, {}
    for variant in variants:
        recording = variant.recording
        found = strides.inputs_behind(
            recording, strides.values_whose_strides_matter(recording).items()
        )
        asked = strides.inputs_behind(recording, recording.stride_reads.items())
        if subject.scripts is not None and (asked := {x: asked[x] for x in asked.keys() - found}):
            strided = frozenset(map(recording.inputs.index, asked))
            if _makes_a_difference(runner, subject, variant, ["contiguous"], strided=strided):
                found |= asked
        for value, line in found.items():
            layout = example.layouts[recording.inputs.index(value)]
            if subject.is_hosted and not layout.is_contiguous():
                continue
            if layout.has_gaps():
                cause = f"it depends on the strides of {value.name}, which has gaps in the example"
                advice = "Give a contiguous example."
                raise refusals.unsupported([refusals.Refusal("", cause, line, advice=advice)])
            layouts[value.name] = layout.memory_order()
    return layouts
