"""What trees of tensors and trees of arrays are both built from."""

from fusee._core import TreeStorage
from fusee.tree._leaves import RawWrapper, raw, unraw
from fusee.tree.common._classes import BaseTreeStruct, Object, auto_tree, clsmeta
from fusee.tree.common._wrappers import get_tree_proxy, ireduce, module_func_loader, return_self

__all__ = [
    "BaseTreeStruct", "Object", "RawWrapper", "TreeStorage", "auto_tree", "clsmeta",
    "get_tree_proxy", "ireduce", "module_func_loader", "raw", "return_self", "unraw",
]  # fmt: skip
