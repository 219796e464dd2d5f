"""What capture hands to the compiler, as plain data. src/aten/trace.h explains the fields."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch

from fusee import _core

NO_BOUND = 2**63 - 1


class Tagged(NamedTuple):
    """An argument that is no plain value or list: an "id", a "dtype", a "size" or a "condition"."""

    kind: str
    value: int | str


class Type(NamedTuple):
    dtype: str
    shape: list[str]


class Result(NamedTuple):
    id: int = -1
    type: Type | None = None
    aliases: bool = False


class Block(NamedTuple):
    parameters: list[Result]
    calls: list["Call"]
    outputs: list[Any]


class Call(NamedTuple):
    operator: str
    overload: str
    arguments: dict[str, Any]
    results: list[Result]
    module: str = ""
    source: str = ""
    blocks: tuple[Block, ...] = ()


class Symbol(NamedTuple):
    name: str
    least: int
    most: int = NO_BOUND
    scalar_input: int = -1


class Input(NamedTuple):
    id: int
    label: str
    type: Type
    is_number: bool


@dataclass
class Trace:
    symbols: list[Symbol] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    weights: list[tuple[int, str]] = field(default_factory=list)  # An id, and a weight's name.
    guards: list[tuple[str, str]] = field(default_factory=list)  # A condition, and its line.
    calls: list[Call] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


def every_call(calls: Iterable[Call]) -> Iterator[Call]:
    for call in calls:
        yield call
        for block in call.blocks:
            yield from every_call(block.calls)


@cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if not _core.has_dtype(name):
        raise _core.UnsupportedError(f"Fusee does not have the type {name}.")
    return name


def plain_argument(leaf: Any) -> Any:
    """An argument that is neither a tensor nor symbolic."""
    if isinstance(leaf, torch.dtype):
        return Tagged("dtype", dtype_name(leaf))
    if isinstance(leaf, (torch.device, torch.layout, torch.memory_format)):
        return str(leaf).removeprefix("torch.")
    return leaf
