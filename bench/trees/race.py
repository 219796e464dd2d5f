"""Times one row in interleaved rounds, after checking each library's result."""

import random
import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import fusee
from bench.trees.libraries import COMMON_NAMES, FUSEE, PEERS, TREES_JOINED, Library, chain

LEAVES_IN_A_GROUP = 16


@dataclass(frozen=True)
class Result:
    row: str
    leaves: int
    elements: int
    seconds: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return min(self.seconds.keys() - {FUSEE.name}, key=self.seconds.__getitem__)

    @property
    def ratio(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds[FUSEE.name]


def nested(leaves: int, elements: int) -> dict[str, Any]:
    """Two levels, with at least two subtrees. Each leaf is a tensor of its own, of 8 rows."""
    width = min(LEAVES_IN_A_GROUP, leaves // 2)
    return {
        f"g{group}": {f"k{key}": torch.rand(8, elements // 8) for key in range(width)}
        for group in range(leaves // width)
    }


def _per_leaf(function: Any, *trees: Any) -> Any:
    if not isinstance(trees[0], dict):
        return function(*trees)
    return {key: _per_leaf(function, *(tree[key] for tree in trees)) for key in trees[0]}


class Contest:
    """The same tensors, in each library's trees."""

    def __init__(self, leaves: int, elements: int) -> None:
        self._size = (leaves, elements)
        self._random = random.Random(0)
        self._data = [nested(leaves, elements) for _ in range(TREES_JOINED)]
        self._names = {library.name: self._set_up(library) for library in (FUSEE, *PEERS)}

    def _set_up(self, library: Library) -> dict[str, Any]:
        names = COMMON_NAMES | library.names
        construct = library.statements["construct"][0]
        trees = [eval(construct, names | {"data": data}) for data in self._data]
        names |= {"data": self._data[0], "x": self._data[0]["g0"]["k1"], "leaves": library.leaves}
        return names | {"t": trees[0], "u": trees[1], "trees": trees}

    def _expected(self, row: str) -> Any:
        data = self._data
        first = data[0]
        leaves = [leaf for group in first.values() for leaf in group.values()]
        makers: dict[str, Callable[[], Any]] = {
            "construct": lambda: first,
            "get": lambda: first["g0"]["k1"],
            "set": lambda: first,
            "index": lambda: _per_leaf(lambda x: x[1], first),
            "add": lambda: _per_leaf(torch.add, *data[:2]),
            "stack": lambda: _per_leaf(lambda *xs: torch.stack(xs), *data),
            "cat": lambda: _per_leaf(lambda *xs: torch.cat(xs), *data),
            "split": lambda: [_per_leaf(lambda x: x[:4], first), _per_leaf(lambda x: x[4:], first)],
            "sum": lambda: torch.cat(leaves).double().sum().float(),
            "to": lambda: _per_leaf(torch.Tensor.double, first),
            "chain": lambda: _per_leaf(chain, first),
        }
        return makers[row]()

    def _check(self, library: Library, row: str, statement: str, expected: Any) -> None:
        names = self._names[library.name]
        if row == "set":
            names["t"]["g0"]["k1"] = torch.zeros_like(names["x"])
            exec(statement, names)
        found = names["t"] if row == "set" else eval(statement, names)
        if row == "split":
            found = [library.as_dict(piece) for piece in found]
        elif row not in ("get", "sum"):
            found = library.as_dict(found)
        tolerance = 1e-5 if row == "sum" else 0.0
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=0.0)

    def run(self, row: str, rounds: int, seconds: float, *, then_read: bool = False) -> Result:
        """With `then_read`, the time includes getting every leaf of the result."""
        if row == "chain":
            names = self._names[FUSEE.name]
            names["compiled"] = fusee.compile(chain, (names["t"],), threads=torch.get_num_threads())
        expected = self._expected(row)
        entrants = []
        for library in (FUSEE, *PEERS):
            for statement in library.statements.get(row, ()):
                self._check(library, row, statement, expected)
                timed = f"leaves({statement})" if then_read else statement
                timer = timeit.Timer(timed, globals=self._names[library.name])
                calls = 1
                while (taken := timer.timeit(calls)) < seconds / 8:
                    calls *= 4
                entrants.append((library.name, timer, max(1, round(calls * seconds / taken))))
        times: list[list[float]] = [[] for _ in entrants]
        for _ in range(rounds):
            for at in self._random.sample(range(len(entrants)), len(entrants)):
                _, timer, calls = entrants[at]
                # Three rounds settle a gap of a hundredfold.
                if len(times[at]) < 3 or min(times[at]) < 100 * min(map(min, times)):
                    times[at].append(timer.timeit(calls) / calls)
        best: dict[str, float] = {}
        for (name, _, _), each in zip(entrants, times, strict=True):
            best[name] = min(best.get(name, float("inf")), statistics.median(each))
        return Result(f"{row}, then read" if then_read else row, *self._size, best)
