"""What stands in a loaded model for the Python classes and constants that a file only names."""

import ast
import re
from collections import namedtuple
from typing import Any

import numpy as np


class Record(dict[Any, Any]):
    """A result whose own class is not in the file. An entry is an item and an attribute."""

    __slots__ = ()

    # An entry comes before a method: the layers of a key-value cache have `keys` and `values`.
    def __getattribute__(self, name: str) -> Any:
        if name in self and not name.startswith("__"):
            return self[name]
        return super().__getattribute__(name)

    def __missing__(self, key: object) -> Any:
        """Takes a position too, as the output classes of transformers do."""
        all_named = all(isinstance(name, str) for name in self)
        if all_named and type(key) is int and -len(self) <= key < len(self):
            return list(dict.values(self))[key]
        raise KeyError(key)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Record, (list(dict.items(self)),)


class Name(str):
    """A constant that is no literal, such as `torch.float32`, as Python printed it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


class _Infinities(ast.NodeTransformer):
    """Python prints floats that it has no literal for."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


_NUMPY_NUMBER = re.compile(r"np\.(u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128))(\(.+\))")


def _literal(text: str) -> Any:
    return ast.literal_eval(_Infinities().visit(ast.parse(text, mode="eval")))


def value_of(text: str) -> Any:
    try:
        if text in ("np.True_", "np.False_"):
            return np.bool_(text == "np.True_")
        if match := _NUMPY_NUMBER.fullmatch(text):
            return np.dtype(match[1]).type(_literal(match[2]))
        return _literal(text)
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError, RecursionError):
        return Name(text)


def is_literal(text: str) -> bool:
    return not isinstance(value_of(text), Name)


def tuple_class(name: str, fields: list[str]) -> type:
    # `namedtuple` takes only identifiers, and with `rename` replaces any other field.
    made = namedtuple("Result", fields, rename=True)  # type: ignore[misc]
    made.__name__ = name.replace("\0", "")
    return made


def tree_class(name: str) -> type:
    """The class of a tree in a file. Any but the general ones follows the kind of its arrays."""
    from fusee import tree
    from fusee.tree import common, numpy

    general = {kind.__name__: kind for kind in (tree.TreeValue, tree.FastTreeValue, common.Object)}
    general["Size"] = common.Object  # A file has plain tuples for shapes.
    return general.get(name.rpartition(".")[2], numpy.ndarray)
