"""What an operator's schema says, read once."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from fusee import _torch_private as private

Arguments = dict[str, Any]  # By the schema's names.
# The elements of their results are arbitrary. A compiled model has zeros there.
UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
}


@dataclass(frozen=True, eq=False)
class Schema:
    name: str  # As the lowering table knows it: "add", or "mylib::warp".
    overload: str = ""
    positional: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    defaults: tuple[Any, ...] = ()
    written: tuple[str, ...] = ()
    result_count: int = 1
    returns_list: bool = False


class Builtin:
    """What stands for the operator in a call that is Fusee's own, such as `control.if`."""

    tags = ()

    def __init__(self, name: str) -> None:
        self.schema = Schema(name)


@cache
def _read(operator: Any) -> Schema:
    own = private.schema(operator)
    parameters = own.arguments
    return Schema(
        own.name.removeprefix("aten::"),
        own.overload_name,
        tuple(each.name for each in parameters if not each.kwarg_only),
        tuple(each.name for each in parameters if each.kwarg_only),
        tuple(each.default_value for each in parameters),
        tuple(each.name for each in parameters if each.is_write),
        len(own.returns),
        any(each.type.kind() == "ListType" for each in own.returns),
    )


def schema_of(operator: Any) -> Schema:
    return operator.schema if isinstance(operator, Builtin) else _read(operator)


def bind(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """All the arguments of a call, with the defaults filled in."""
    schema = schema_of(operator)
    names = schema.positional + schema.keywords
    return dict(zip(names, (*args, *schema.defaults[len(args) :]), strict=True)) | kwargs


def invoke(operator: Any, arguments: Arguments) -> Any:
    schema = schema_of(operator)
    return operator(
        *map(arguments.__getitem__, schema.positional),
        **{name: arguments[name] for name in schema.keywords},
    )


def draws(operator: Any, arguments: Arguments) -> bool:
    """Whether a call draws random numbers. Attention and recurrent layers do only for dropout."""
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    switches = ("dropout_p", "dropout", "train", "training")
    return all(arguments.get(name) not in (0, False) for name in switches)
