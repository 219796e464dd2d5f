"""Nested dicts that act as one value. `fusee.tree.torch` and `.numpy` hold trees of arrays."""

import importlib
import sys
from typing import Any

from fusee._core import TreeStorage, deepest_tree
from fusee.tree._constraints import (
    Constraint,
    NodeConstraint,
    ValueConstraint,
    cleaf,
    ncheck,
    nval,
    to_constraint,
    vcheck,
    vval,
)
from fusee.tree._containers import (
    generic_flatten,
    generic_mapping,
    generic_unflatten,
    register_integrate_container,
)
from fusee.tree._files import dump, dumps, load, loads
from fusee.tree._functional import (
    clone,
    filter_,
    flatten,
    flatten_keys,
    flatten_values,
    jsonify,
    mapping,
    mask,
    reduce_,
    typetrans,
    unflatten,
    walk,
)
from fusee.tree._general import FastTreeValue, general_tree_value
from fusee.tree._leaves import delayed, raw
from fusee.tree._matching import MISSING_NOT_ALLOW
from fusee.tree._structure import rise, subside, union
from fusee.tree._treelize import (
    AUTO_DETECT_RETURN_TYPE,
    classmethod_treelize,
    func_treelize,
    method_treelize,
)
from fusee.tree._value import TreeValue, ValidationError, register_dict_type

MAX_DEPTH = deepest_tree

__all__ = [
    "AUTO_DETECT_RETURN_TYPE", "MAX_DEPTH", "MISSING_NOT_ALLOW", "Constraint", "FastTreeValue",
    "NodeConstraint", "TreeStorage", "TreeValue", "ValidationError", "ValueConstraint",
    "classmethod_treelize", "cleaf", "clone", "delayed", "dump", "dumps", "filter_", "flatten",
    "flatten_keys", "flatten_values", "func_treelize", "general_tree_value", "generic_flatten",
    "generic_mapping", "generic_unflatten", "jsonify", "load", "loads", "mapping", "mask",
    "method_treelize", "ncheck", "nval", "raw", "reduce_", "register_dict_type",
    "register_for_torch", "register_integrate_container", "register_treevalue_class", "rise",
    "subside", "to_constraint", "typetrans", "unflatten", "union", "vcheck", "vval", "walk",
]  # fmt: skip

_HOMES = {"Object": "common", "ndarray": "numpy", "Tensor": "torch"}


def register_for_torch(cls: type[TreeValue]) -> None:
    """Makes a class a PyTorch pytree. Importing `fusee.tree.torch` does so for every class."""
    if not (isinstance(cls, type) and issubclass(cls, TreeValue)):
        raise TypeError(f"{cls!r} is not a subclass of TreeValue.")
    importlib.import_module("fusee.tree._pytree")


def register_treevalue_class(
    cls: type[TreeValue], r_jax: bool = True, r_torch: bool = True
) -> None:
    """As `register_for_torch`. Nothing is registered with JAX."""
    if r_torch:
        register_for_torch(cls)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in (*_HOMES.values(), "utils"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if sys.modules.get("torch") is not None:
    register_for_torch(TreeValue)
