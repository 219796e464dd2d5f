"""The decorators of `treetensor.utils`, for code that defines its own classes of tree."""

from fusee.tree._decorators import (
    args_mapping,
    class_autoremove,
    current_names,
    doc_from,
    doc_from_base,
    inherit_names,
    module_autoremove,
    removed,
    replaceable_partial,
    tag_names,
)

__all__ = [
    "args_mapping", "class_autoremove", "current_names", "doc_from", "doc_from_base",
    "inherit_names", "module_autoremove", "removed", "replaceable_partial", "tag_names",
]  # fmt: skip
