import os
from collections.abc import Sequence
from typing import Any, final

class Error(Exception):
    """The base of every error of Fusee's."""

class UnsupportedError(Error):
    """The program needs operators or features that Fusee lacks."""

class InputError(Error):
    """The arguments do not fit the model."""

class FormatError(Error):
    """A file is malformed."""

@final
class Model:
    """A compiled model. Call it as you would the module that it was made from."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def explain(self) -> str:
        """The signature, the conditions on sizes, the steps with their kernels, and the memory."""
    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        """A table of each step's time, GFLOP/s and GB/s in a call with these arguments."""
    def seed(self, seed: int, /) -> None:
        """Makes the random numbers of later calls follow from this integer."""
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, the weights and the initial state to one file, for `fusee.load`."""
    def fork(self) -> Model:
        """A model with the same weights and the initial state."""
    def reset(self) -> None:
        """Puts the buffers that calls write back to their first values."""

# The rest is what capture hands over to the compiler, and is private.

class Tree:
    @staticmethod
    def of(value: object, label: str) -> tuple[Tree, list[Any]]: ...
    @staticmethod
    def constant(value: object, label: str) -> Tree: ...
    def with_keys_rotated(self) -> Tree: ...
    def labels(self) -> list[str]: ...
    def unflatten(self, leaves: Sequence[object], /) -> Any: ...
    def __eq__(self, other: object, /) -> bool: ...

class Formal:
    def fix_key_order(self) -> None: ...
    def fix_layout(self, label: str) -> None: ...
    def __init__(
        self,
        name: str,
        tree: Tree,
        by_position: bool,
        by_name: bool,
        in_example: bool,
        default: tuple[object, ...],
        /,
    ) -> None: ...

class Id:
    def __init__(self, number: int, /) -> None: ...

class Expression:
    def __init__(self, text: str, is_condition: bool, /) -> None: ...

class ElementType:
    def __init__(self, name: str, /) -> None: ...

class Type:
    def __init__(self, element: ElementType, shape: Sequence[str], /) -> None: ...

class Result:
    def __init__(self, number: int, type: Type | None, aliases: bool, /) -> None: ...

class Snapshot:
    def __init__(self, tensor: object, name: str, /) -> None: ...

class _Calls:
    def add_call(
        self,
        operator: str,
        overload: str,
        arguments: dict[str, Any],
        results: Sequence[Result],
        module: str,
        source: str,
        /,
    ) -> None: ...
    def attach_blocks(self, blocks: Sequence[Block], /) -> None: ...
    def add_output(self, value: object, /) -> None: ...

class Block(_Calls):
    def __init__(self, parameters: Sequence[Result], /) -> None: ...

class Trace(_Calls):
    def __init__(self) -> None: ...
    def add_symbol(self, name: str, least: int, scalar_input: int, /) -> None: ...
    def add_input(self, number: int, label: str, type: Type, is_number: bool, /) -> None: ...
    def add_weight(self, number: int, name: str, snapshot: Snapshot, /) -> None: ...
    def add_guard(self, condition: str, source: str, /) -> None: ...

def supports(operator: str, overload: str, /) -> bool: ...
def check_lowering(traces: Sequence[Trace], /) -> None: ...
def load(path: str | os.PathLike[str], device: str, threads: int, /) -> Model: ...
def ports(model: Model, /) -> tuple[list[dict[str, Any]], ...]: ...
def run_flat(model: Model, arrays: tuple[Any, ...], /) -> list[Any]: ...
def profile_flat(model: Model, arrays: tuple[Any, ...], /) -> tuple[str, dict[str, Any]]: ...
def threads_of(model: Model, /) -> int: ...
def check_device(name: str, /) -> None: ...
def compile(
    formals: Sequence[Formal],
    results: Tree,
    traces: Sequence[Trace],
    dynamic: bool,
    fixed_sizes: Sequence[tuple[int, int, str]],
    device: str,
    threads: int,
    /,
) -> Model: ...
