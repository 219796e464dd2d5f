"""Decides how each of TorchScript's branches and loops is captured.

A condition that the example decides, being one on sizes or integer arguments, picks a branch under
a guard, and other variants take the other side. A condition on elements, and any loop whose length
varies, becomes a block of the program.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from typing import Any

from fusee._capture.frontends.script import numbers
from fusee._capture.frontends.script.graph import Block, Node
from fusee._capture.frontends.script.interface import Script, Variables
from fusee._capture.frontends.script.numbers import FUNCTIONS
from fusee._capture.frontends.script.run_time import RunTimeLoop, ScriptError, run_time_branch
from fusee._capture.frontends.script.surroundings import RepointedError, Surroundings
from fusee._capture.refusals import UncapturableError
from fusee._capture.shapes.numbers import hint

# A loop of fixed length is written out up to here, so that its rounds can be fused and folded.
_MOST_ROUNDS_WORTH_UNROLLING = 128
_MOST_ROUNDS = 100_000
# The first rounds may differ in kind from the rest, as when a state starts as None.
_MOST_PEELED = 2
_NO_COUNT = 2**63 - 1  # What a `while` has for its number of rounds.


def _raises(block: Block) -> bool:
    return any(node.kind == "prim::RaiseException" for node in block.nodes)


def _surroundings(script: Script, node: Node, variables: Variables) -> Surroundings:
    names = [*node.inputs, *(name for block in node.blocks for name in block.free)]
    return Surroundings([variables[name] for name in names], script.sizes)


@contextmanager
def _attempt(script: Script, node: Node) -> Iterator[None]:
    """A block that fails has left nothing behind, so another way can be tried."""
    try:
        yield
    except RepointedError:
        raise
    except Exception:
        script.locate(node)


def _message(script: Script, run: Callable[[], Any], around: Surroundings) -> str:
    """What a block that raises would say. Running it leaves no trace."""
    with suppress(Exception), script.recorder.block(), script.sizes.suppressed():
        try:
            run()
        except ScriptError as error:
            return f"{script.sizes.line}: {error}"
        finally:
            around.restore()
    return script.sizes.current_line()


def branch(script: Script, node: Node, condition: Any, variables: Variables) -> list[Any]:
    sides = [partial(script.run, block, [], variables) for block in node.blocks]
    if numbers.is_plain(condition):
        return sides[not condition]()
    if not numbers.is_decidable(condition):
        around = _surroundings(script, node, variables)
        return run_time_branch(script, condition, sides, around, first=int(_raises(node.blocks[1])))
    other = int(bool(hint(condition)))
    if script.is_further_flag(condition) and not any(map(_raises, node.blocks)):
        with _attempt(script, node):
            around = _surroundings(script, node, variables)
            return run_time_branch(script, condition, sides, around, first=0)
    if not _raises(node.blocks[other]):
        return sides[not condition]()
    with script.sizes.required(
        _message(script, sides[other], _surroundings(script, node, variables))
    ):
        is_true = bool(condition)
    return sides[not is_true]()


class _Loop:
    def __init__(self, script: Script, node: Node, count: Any, variables: Variables) -> None:
        self._script, self._node, self._variables = script, node, variables
        self._count = None if numbers.is_plain(count) and count == _NO_COUNT else count
        self._failures = 0

    def run(self, start: int, going: Any, carried: list[Any]) -> list[Any]:
        """The values after the rounds from `start` on."""
        count = self._count
        for done in range(start, _MOST_ROUNDS):
            self._script.locate(self._node)
            tests = [going] if count is None else [going, FUNCTIONS["lt"](done, count)]
            if any(numbers.is_plain(each) and not each for each in tests):
                return carried
            if not all(map(numbers.is_decidable, tests)):
                return self._undecided(done, going, carried, tests)
            is_fixed = all(map(numbers.is_plain, tests))
            length = done if count is None else hint(count)
            is_short = is_fixed and length <= _MOST_ROUNDS_WORTH_UNROLLING
            if not is_short and self._failures <= _MOST_PEELED:
                with _attempt(self._script, self._node):
                    return self._record(done, going, carried)
            if not all(map(bool, tests)):
                return carried
            going, *carried = self._round([done, *carried])
        raise UncapturableError(f"its loop has not ended after {_MOST_ROUNDS} rounds")

    def _round(self, args: list[Any]) -> list[Any]:
        return self._script.run(self._node.blocks[0], args, self._variables)

    def _surroundings(self, carried: list[Any]) -> Surroundings:
        free = (self._variables[name] for name in self._node.blocks[0].free)
        return Surroundings([*carried, *free], self._script.sizes)

    def _record(self, done: int, going: Any, carried: list[Any]) -> list[Any]:
        may_peel = self._failures < _MOST_PEELED
        self._failures += 1
        recorded = RunTimeLoop(self._script, self._round, self._count, self._surroundings(carried))
        return recorded.record(done, going, carried, may_peel)

    def _undecided(self, done: int, going: Any, carried: list[Any], tests: list[Any]) -> list[Any]:
        """No guard can tell whether there is a next round, so peeling one takes a branch."""
        if self._failures >= _MOST_PEELED:
            return self._record(done, going, carried)
        with _attempt(self._script, self._node):
            return self._record(done, going, carried)

        def peeled() -> list[Any]:
            goes_on, *following = self._round([done, *carried])
            return self.run(done + 1, goes_on, following)

        condition = reduce(FUNCTIONS["__and__"], tests)
        sides = [peeled, lambda: carried]
        return run_time_branch(self._script, condition, sides, self._surroundings(carried), first=0)


def loop(script: Script, node: Node, args: list[Any], variables: Variables) -> list[Any]:
    count, going, *carried = args
    return _Loop(script, node, count, variables).run(0, going, carried)
