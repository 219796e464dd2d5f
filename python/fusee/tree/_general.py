"""Trees that pass operators, attributes, indices and calls on to their leaves."""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fusee import _core
from fusee.tree import _functional, _structure
from fusee.tree._matching import MISSING_NOT_ALLOW, STRICT
from fusee.tree._rehearsal import rehearsal
from fusee.tree._treelize import Function, func_treelize, method_treelize
from fusee.tree._value import TreeValue

BINARY = (
    "add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow",
    "and", "or", "xor", "lshift", "rshift",
)  # fmt: skip
UNARY = ("pos", "neg", "invert")


def _leaf_operators() -> Iterator[tuple[str, Function, bool]]:
    """Each special method, what it does to leaves, and whether its result replaces them."""
    for name in BINARY:
        apply = getattr(operator, f"__{name}__")
        yield f"__{name}__", apply, False
        yield f"__r{name}__", lambda a, b, apply=apply: apply(b, a), False
        yield f"__i{name}__", getattr(operator, f"__i{name}__"), True
    for name in UNARY:
        yield f"__{name}__", getattr(operator, name), False
    yield "__call__", operator.call, False


def named(name: str, owner: str, function: Function) -> Function:
    function.__name__, function.__qualname__ = name, f"{owner}.{name}".lstrip(".")
    return function


def _replacement(given: Any) -> Function:
    """A method that raises `given`, calls it with as many arguments as it takes, or returns it."""

    def method(*args: Any, **kwargs: Any) -> Any:
        if isinstance(given, BaseException) or (
            isinstance(given, type) and issubclass(given, BaseException)
        ):
            raise given
        if not callable(given):
            return given
        parameters = inspect.signature(given).parameters.values()
        if not any(each.kind is each.VAR_POSITIONAL for each in parameters):
            args = args[: sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)]
        return given(*args, **kwargs)

    return method


class _Forwarding(TreeValue):
    __slots__ = ()

    clone = _functional.clone
    filter = _functional.filter_
    mask = _functional.mask
    reduce = _functional.reduce_
    walk = _functional.walk
    json = _functional.jsonify
    rise = _structure.rise

    def map(self, mapper: Function, delayed: bool = False) -> Any:
        """The tree of `mapper()`, `mapper(leaf)` or `mapper(leaf, path)`."""
        return _functional.mapping(self, mapper, delayed)

    def _attr_extern(self, key: str) -> Any:
        # Libraries probe for special names, and a tree of answers would mislead them.
        if key.startswith("__") and key.endswith("__"):
            return super()._attr_extern(key)
        return _core.map_leaves(type(self), getattr, (self, key), None, STRICT)

    def _getitem_extern(self, key: Any) -> Any:
        return _core.map_leaves(type(self), operator.getitem, (self, key), None, STRICT)

    def _setitem_extern(self, key: Any, value: Any) -> None:
        for function in (rehearsal(operator.setitem), operator.setitem):
            _core.map_leaves(None, function, (self, key, value), None, STRICT)

    def _delitem_extern(self, key: Any) -> None:
        for function in (rehearsal(operator.delitem), operator.delitem):
            _core.map_leaves(None, function, (self, key), None, STRICT)

    @classmethod
    def func(
        cls,
        mode: str = "strict",
        inherit: bool = True,
        missing: Any = MISSING_NOT_ALLOW,
        delayed: bool = False,
        subside: Any = None,
        rise: Any = None,
    ) -> Callable[[Function], Function]:
        """`func_treelize` with results of this class."""
        return func_treelize(mode, cls, inherit, missing, delayed, subside, rise)

    @classmethod
    def union(cls, *trees: Any, return_type: Any = None, **options: Any) -> Any:
        return _structure.union(*trees, return_type=return_type or cls, **options)

    @classmethod
    def subside(cls, value: Any, *kinds: bool, return_type: Any = None, **options: Any) -> Any:
        options["return_type"] = return_type or cls
        return _structure.subside(value, *kinds, **options)  # type: ignore[arg-type]

    def type(self, clazz: Any) -> Any:
        """The same tree as an instance of another class."""
        return _functional.typetrans(self, clazz)


def _augmented(apply: Function, options: dict[str, Any]) -> Function:
    unchanging: dict[str, Any] = options | {"self_copy": False}
    rehearse = method_treelize(**unchanging)(rehearsal(apply))
    write = method_treelize(**options)(apply)

    def method(self: TreeValue, other: Any) -> Any:
        rehearse(self, other)
        return write(self, other)

    return method


def general_tree_value(
    base: Mapping[str, Any] | None = None, methods: Mapping[str, Any] | None = None
) -> Any:
    """A base class like `FastTreeValue`.

    Args:
        base: The options of `method_treelize` for all operators.
        methods: By a method's name, further options, a function to stand in for it, an exception
            for it to raise, or a value for it to return.
    """
    methods = methods or {}
    members: dict[str, Any] = {"__slots__": ()}
    for name, apply, replaces in _leaf_operators():
        own = methods.get(name)
        options = {**(base or {}), **(own if isinstance(own, dict) else {}), "self_copy": replaces}
        method = _augmented(apply, options) if replaces else method_treelize(**options)(apply)
        members[name] = named(name, "FastTreeValue", method)
    for name, given in methods.items():
        if not (name in members and (given is None or isinstance(given, dict))):
            method = _replacement(given)
            is_of_class = isinstance(vars(_Forwarding).get(name), classmethod)
            members[name] = classmethod(method) if is_of_class else method
    return type("GeneralTreeValue", (_Forwarding,), members)


class FastTreeValue(general_tree_value()):  # type: ignore[misc]
    """A tree that passes operators, attributes, indices and calls on to its leaves."""

    __slots__ = ()
