"""A model's inputs and results as flat lists of named arrays, and which of them have rows."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from fusee import _core
from fusee._conversion import Array
from fusee._core import InputError, Model, UnsupportedError
from fusee.ray._arrays import array_of

Outputs = Iterable[str] | Mapping[str, str] | None

_SYMBOL = re.compile(r"\b[a-z_]+[0-9]+\b")


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: list[int | str]  # An expression if the size varies; "?" if variants differ on it.
    default: Any = None

    def __str__(self) -> str:
        return f"{self.name}, of shape ({', '.join(map(str, self.shape))}),"

    def first_symbols(self) -> set[str]:
        return {"?"} if self.shape[:1] == ["?"] else _symbols(self.shape[:1])

    def later_symbols(self) -> set[str]:
        return _symbols(self.shape[1:])

    def array(self, value: object, label: str) -> Array:
        """A new array, since the model may write to it and Ray's own are read-only."""
        array = array_of(value, self.dtype, label)
        if array.ndim != len(self.shape):
            raise InputError(
                f"{label} has shape {array.shape}, but the input {self} has rank {len(self.shape)}."
            )
        return array


@dataclass(frozen=True)
class Ports:
    inputs: list[Port]
    results: list[Port]

    @classmethod
    def of(cls, model: Model) -> Self:
        inputs, results, state = _core.ports(model)
        if state:
            raise UnsupportedError(
                f"The model has state ({', '.join(each['name'] for each in state)}), so on Ray "
                "a result would depend on what its worker happened to see before."
            )
        return cls([Port(**each) for each in inputs], [Port(**each) for each in results])

    def check_inputs(self, names: Iterable[object]) -> None:
        _check_known(names, self.inputs, "input")

    def chosen(self, outputs: Outputs) -> dict[str, int]:
        """The position of each chosen result, by the name that it is to have."""
        known = [port.name for port in self.results]
        if not isinstance(outputs, Mapping):
            outputs = {name: name for name in (known if outputs is None else names_in(outputs))}
        if not outputs:
            raise InputError("No result is chosen.")
        _check_known(outputs.values(), self.results, "result")
        return {name: known.index(result) for name, result in outputs.items()}


def names_in(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def why_not_rows(inputs: list[Port], results: list[Port]) -> str | None:
    """Why the first axes of these are not one batch. Actual sizes could agree by chance."""
    for port in (*inputs, *results):
        if not port.shape:
            return f"{port.name} is a single number, and has no rows."
    batch = {symbol for port in inputs for symbol in port.first_symbols()}
    fixed = {port.shape[0] for port in inputs if isinstance(port.shape[0], int)}
    if len(fixed) > 1:
        return f"The inputs' first axes have different sizes: {sorted(fixed)}."
    for port in results:
        symbols = port.first_symbols()
        if not (symbols <= batch if symbols else port.shape[0] in fixed):
            return f"The first axis of the result {port} is not the batch."
    for port in (*inputs, *results):
        if port.later_symbols() & batch:
            return f"{port} has the size of the batch on a later axis."
    return None


def _symbols(sizes: list[int | str]) -> set[str]:
    return {name for size in sizes if isinstance(size, str) for name in _SYMBOL.findall(size)}


def _check_known(names: Iterable[object], ports: list[Port], kind: str) -> None:
    known = [port.name for port in ports]
    for name in names:
        if name not in known:
            raise InputError(f"There is no {kind} {name!r:.100}. The model has {', '.join(known)}.")
