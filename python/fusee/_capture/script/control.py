"""Decides how each of TorchScript's branches and loops is captured.

A condition that the example decides, being one on sizes or integer arguments, picks a branch under
a guard, and other variants take the other side. A condition on elements, and any loop whose length
varies, becomes a block of the program.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from fusee._capture.recorder import UncapturableError
from fusee._capture.script import numbers
from fusee._capture.script.graph import Block, Node
from fusee._capture.script.numbers import FUNCTIONS
from fusee._capture.script.run_time import RunTimeLoop, ScriptError, run_time_branch
from fusee._capture.script.surroundings import RepointedError, Surroundings
from fusee._capture.sizes import hint

if TYPE_CHECKING:
    from fusee._capture.script.interpreter import Interpreter, Variables

# A loop of fixed length is written out up to here, so that its rounds can be fused and folded.
_MOST_ROUNDS_WORTH_UNROLLING = 128
_MOST_ROUNDS = 100_000
# The first rounds may differ in kind from the rest, as when a state starts as None.
_MOST_PEELED = 2
_NO_COUNT = 2**63 - 1  # What a `while` has for its number of rounds.


def _raises(block: Block) -> bool:
    return any(node.kind == "prim::RaiseException" for node in block.nodes)


def _surroundings(script: "Interpreter", node: Node, variables: "Variables") -> Surroundings:
    names = [*node.inputs, *(name for block in node.blocks for name in block.free)]
    return Surroundings([variables[name] for name in names], script.sizes)


def _message(script: "Interpreter", run: Callable[[], Any], around: Surroundings) -> str:
    """What a block that raises would say. Running it leaves no trace."""
    with suppress(Exception), script.recorder.block(), script.sizes.env.suppress_guards():
        try:
            run()
        except ScriptError as error:
            return f"{script.sizes.line}: {error}"
        finally:
            around.restore()
    return script.sizes.current_line()


def branch(script: "Interpreter", node: Node, condition: Any, variables: "Variables") -> list[Any]:
    sides = [partial(script.run, block, [], variables) for block in node.blocks]
    if numbers.is_plain(condition):
        return sides[not condition]()
    if not numbers.is_decidable(condition):
        around = _surroundings(script, node, variables)
        return run_time_branch(script, condition, sides, around, first=int(_raises(node.blocks[1])))
    other = int(bool(hint(condition)))
    if script.is_further_flag(condition) and not any(map(_raises, node.blocks)):
        try:
            around = _surroundings(script, node, variables)
            return run_time_branch(script, condition, sides, around, first=0)
        except RepointedError:
            raise
        except Exception:
            script.locate(node)
    if not _raises(node.blocks[other]):
        return sides[not condition]()
    with script.sizes.required(
        _message(script, sides[other], _surroundings(script, node, variables))
    ):
        is_true = bool(condition)
    return sides[not is_true]()


def loop(script: "Interpreter", node: Node, args: list[Any], variables: "Variables") -> list[Any]:
    count, going, *carried = args
    count = None if numbers.is_plain(count) and count == _NO_COUNT else count
    body = partial(script.run, node.blocks[0], variables=variables)
    failures = 0
    for done in range(_MOST_ROUNDS):
        tests = [going] if count is None else [going, FUNCTIONS["lt"](done, count)]
        if any(numbers.is_plain(each) and not each for each in tests):
            return carried
        script.locate(node)
        is_decidable = all(map(numbers.is_decidable, tests))
        is_fixed = all(map(numbers.is_plain, tests))
        is_short = (
            is_fixed and hint(done if count is None else count) <= _MOST_ROUNDS_WORTH_UNROLLING
        )
        if not is_decidable or (not is_short and failures <= _MOST_PEELED):
            names = node.blocks[0].free
            around = Surroundings([*carried, *(variables[x] for x in names)], script.sizes)
            try:
                return RunTimeLoop(script, body, count, around).record(done, going, carried)
            except RepointedError:
                raise
            except Exception:
                if not is_decidable:
                    raise
                failures += 1
                script.locate(node)
        if not all(map(bool, tests)):
            return carried
        going, *carried = body([done, *carried])
    raise UncapturableError(f"its loop has not ended after {_MOST_ROUNDS} rounds")
