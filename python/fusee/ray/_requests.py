"""Checks a service's requests, and joins those that can share a call. It needs no cluster."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NoReturn

import numpy as np

from fusee import _core
from fusee._conversion import Array
from fusee._core import Error, InputError, Model, UnsupportedError
from fusee.ray._ports import Outputs, Ports

Arguments = tuple[Array, ...]
Results = dict[str, Array]


def parse(body: bytes) -> Any:
    try:
        return json.loads(
            body, object_pairs_hook=_object, parse_float=_finite, parse_constant=_no_constant
        )
    except RecursionError:
        raise InputError("The body is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            raise InputError(f"The key {key!r:.100} is given twice.")
        made[key] = value
    return made


def _finite(text: str) -> float:
    if math.isinf(value := float(text)):
        raise InputError(f"The number {text:.100} is out of range.")
    return value


def _no_constant(text: str) -> NoReturn:
    raise ValueError(f'write {text} as the string "{text}"')


class Answerer:
    def __init__(self, model: Model, outputs: Outputs) -> None:
        self._model = model
        self._ports = Ports.of(model)
        self._chosen = self._ports.chosen(outputs)
        self._varying = [at for at, port in enumerate(self._ports.inputs) if port.first_symbols()]
        self._told: set[str] = set()

    def arguments(self, request: object) -> Arguments:
        if not isinstance(request, Mapping):
            names = ", ".join(port.name for port in self._ports.inputs)
            raise InputError(f"A request must be an object with the keys {names}.")
        self._ports.check_inputs(request)
        for port in self._ports.inputs:
            if port.name not in request and port.default is None:
                raise InputError(f"The input {port.name} is missing.")
        return tuple(
            port.array(request.get(port.name, port.default), port.name)
            for port in self._ports.inputs
        )

    def answer(self, requests: list[Arguments]) -> list[Results | Exception]:
        """What each request would get alone: its results or its error."""
        groups = defaultdict(list)
        for at, request in enumerate(requests):
            groups[self._kind(request) or at].append(at)
        answers: dict[int, Results | Exception] = {}
        for group in groups.values():
            answers.update(zip(group, self._answer([requests[at] for at in group]), strict=True))
        return [answers[at] for at in range(len(requests))]

    def _with_rows(self, request: Arguments) -> list[int]:
        """The inputs to join. It is a guess, and a wrong one fails the proof."""
        return [at for at in self._varying if len(request[at]) == self._rows(request) > 0]

    def _rows(self, request: Arguments) -> int:
        return len(request[self._varying[0]])

    def _kind(self, request: Arguments) -> Hashable:
        """Equal for requests that may be joined, and nothing for one that must run alone."""
        if not (with_rows := self._with_rows(request)):
            return None
        return tuple(
            array.shape[1:] if at in with_rows else (array.shape, array.tobytes())
            for at, array in enumerate(request)
        )

    def _answer(self, group: list[Arguments]) -> list[Results | Exception]:
        if len(group) == 1:
            try:
                results = _core.run_flat(self._model, group[0])
            except Exception as error:
                return [error]
            return [{name: results[at] for name, at in self._chosen.items()}]
        try:
            return [*self._run_joined(group)]
        except UnsupportedError as why:
            self._tell(str(why))
        except (Error, MemoryError):
            pass
        # Halving finds a bad request in a few calls, and a size that the model takes too.
        middle = len(group) // 2
        return self._answer(group[:middle]) + self._answer(group[middle:])

    def _run_joined(self, group: list[Arguments]) -> list[Results]:
        with_rows = self._with_rows(group[0])
        joined = tuple(
            np.concatenate(arrays) if at in with_rows else arrays[0].copy()
            for at, arrays in enumerate(zip(*group, strict=True))
        )
        counts = [self._rows(request) for request in group]
        total = sum(counts)
        # Each size of request needs its own proof. All give the same axes.
        for count, request in dict(zip(counts, group, strict=True)).items():
            axes = _core.result_row_axes(self._model, joined, total, request, count)
        results = _core.run_flat(self._model, joined)
        parts = (_split(results[at], axes[at], counts) for at in self._chosen.values())
        return [dict(zip(self._chosen, part, strict=True)) for part in zip(*parts, strict=True)]

    def _tell(self, why: str) -> None:
        if why not in self._told:
            self._told.add(why)
            logging.getLogger("ray.serve").warning("Fusee runs requests one at a time: %s", why)


def _split(result: Array, axis: int, counts: list[int]) -> list[Array]:
    if axis < 0:
        return [result] * len(counts)
    step = result.shape[axis] // sum(counts)
    return np.split(result, np.cumsum(counts[:-1]) * step, axis)
