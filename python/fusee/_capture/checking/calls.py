"""The sequence of calls on which a compiled model is compared with eager."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fusee._capture.checking import values
from fusee._capture.driver.capture import Sample
from fusee._capture.frontends.example import Example, NumberArgument
from fusee._capture.frontends.subject import Subject
from fusee._capture.shapes.layout import CPU
from fusee._core import Size

Leaves = list[Any]  # Tensors on the host, and numbers.


@dataclass
class Call:
    leaves: Leaves
    when: str  # How a message says which call it is. Empty for the example itself.
    is_derived: bool = True

    def arguments(self, example: Example, on_host: bool = False) -> Leaves:
        """Copies, with the example's layouts, classes and attributes, on its devices."""
        copies = []
        for at, leaf in enumerate(self.leaves):
            if isinstance(leaf, torch.Tensor):
                device = CPU if on_host else example.devices[at]
                leaf = values.laid_out(leaf, example.layouts[at], device)
                kind = type(example.leaves[at])
                is_labelled = issubclass(kind, torch.Tensor) and kind is not torch.Tensor
                leaf = leaf.as_subclass(kind) if is_labelled else leaf
                vars(leaf).update(getattr(example.leaves[at], "__dict__", {}))
            copies.append(leaf)
        return copies


# One call of the sequence. If eager fails on the first way to make it, the next is tried.
Ways = Iterator[Call]


class Calls:
    """The example, other elements, other sizes for each variant, and the example's sizes again."""

    def __init__(
        self,
        subject: Subject,
        given: Sequence[Any],
        samples: Sequence[Sample] = (),
        has_state: bool = False,
        takes_as_given: bool = False,
    ) -> None:
        self._subject, self._samples, self._has_state = subject, samples, has_state
        self._generator = torch.Generator().manual_seed(0)
        self._given = [
            x.value if isinstance(x, NumberArgument) else x if _is_number(x) else values.on_host(x)
            for x in given
        ]
        self._takes_as_given = takes_as_given
        self._base: Leaves = []

    def first(self) -> Ways:
        """Only the types and sizes of an example need be right, so its elements may be useless."""

        def is_usable(x: Any) -> bool:
            is_garbage = isinstance(x, torch.Tensor) and values.looks_uninitialised(x)
            return x is not None and (self._takes_as_given or not is_garbage)

        usable = list(map(is_usable, self._given))
        self._base = self._tamed(lambda at: not usable[at], integer=1)
        yield Call(self._base, "" if all(usable) else "on made-up elements", not all(usable))
        if self._takes_as_given and all(usable):
            return
        for integer in (1, 0):
            self._base = self._tamed(lambda _: True, integer)
            yield Call(self._base, "on made-up elements")

    def later(self) -> list[Ways]:
        plan = self._subject.plan
        elsewhere = [x for x in self._samples if list(x.symbols) != plan.symbols or x.narrow]
        calls = [self._other_elements(is_bold=False), *map(self._other_sizes, elsewhere)]
        if self._has_state or not elsewhere:
            calls.append(self._other_elements(is_bold=True))
        if any(type(each) is float for each in self._given):
            calls.append(self._other_floats())
        return calls

    def _tamed(self, is_replaced: Callable[[int], bool], integer: int) -> Leaves:
        layouts = self._subject.example.layouts
        return [
            values.tame(layouts[at].dtype, layouts[at].shape, self._generator, integer)
            if is_replaced(at) and not _is_number(leaf)
            else leaf
            for at, leaf in enumerate(self._given)
        ]

    def _varied(self, leaves: Leaves, is_bold: bool) -> Leaves:
        return _on_tensors(lambda x: values.varied(x, self._generator, is_bold), leaves)

    def _other_elements(self, is_bold: bool) -> Ways:
        leaves = self._varied(self._base, is_bold)
        if all(new is old for new, old in zip(leaves, self._base, strict=True)):
            leaves = _on_tensors(lambda x: values.with_last_flipped(values.scaled(x)), leaves)
        yield Call(leaves, "on other elements")
        yield Call(_on_tensors(values.scaled, self._base), "on other elements")

    def _other_sizes(self, sample: Sample) -> Ways:
        plan, example = self._subject.plan, self._subject.example
        shapes, leaves = plan.shapes_at(sample.symbols), list(self._base)
        for at, leaf in enumerate(leaves):
            if at in plan.numbers:
                leaves[at] = type(leaf)(Size.parse(plan.numbers[at]).evaluate(sample.symbols))
            elif isinstance(leaf, torch.Tensor) and leaf.numel():
                leaves[at] = values.resized(leaf, shapes[at])
            elif isinstance(leaf, torch.Tensor):
                leaves[at] = values.tame(leaf.dtype, shapes[at], self._generator, 1)
        for at in sample.narrow:
            leaves[at] = leaves[at].int()
        changed = [
            f"{label} {_described(new)}"
            for label, new, old in zip(example.labels, leaves, self._base, strict=True)
            if _described(new) != _described(old)
        ]
        when = f"with {', '.join(changed[:3])}"
        yield Call(self._varied(leaves, is_bold=True), when)
        yield Call(leaves, when)
        yield Call(
            _on_tensors(lambda x: values.tame(x.dtype, x.shape, self._generator, 0), leaves), when
        )

    def _other_floats(self) -> Ways:
        yield Call([x * 0.75 if type(x) is float else x for x in self._base], "with other floats")


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, (int, float))


def _on_tensors(function: Callable[[torch.Tensor], torch.Tensor], leaves: Leaves) -> Leaves:
    return [leaf if _is_number(leaf) else function(leaf) for leaf in leaves]


def _described(leaf: Any) -> str:
    if _is_number(leaf):
        return f"= {leaf}"
    return f"of {'int32 and ' * (leaf.dtype == torch.int32)}shape {tuple(leaf.shape)}"
