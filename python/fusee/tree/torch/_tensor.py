"""The tree of torch tensors, and how a function or method of tensors becomes one of trees."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from fusee import _core
from fusee import _torch_private as private
from fusee._core import TreeStorage, as_tree, has_only, map_leaves, map_pointwise
from fusee.tree._functional import typetrans
from fusee.tree._general import BINARY, named
from fusee.tree._matching import STRICT
from fusee.tree._rehearsal import target_of
from fusee.tree._structure import risen
from fusee.tree._treelize import Function
from fusee.tree._value import TreeValue, entries_of, to_storage
from fusee.tree.common import Object, clsmeta, get_tree_proxy
from fusee.tree.common._arrays import (
    COMPARISONS,
    NESTED,
    WRITING,
    ArrayMethods,
    ArrayTree,
    augmented,
)
from fusee.tree.numpy import ndarray
from fusee.tree.torch import _reductions
from fusee.tree.torch._size import Size
from fusee.tree.torch._streams import map_on_streams, pool
from fusee.tree.torch._transfer import moved
from fusee.tree.torch._writes import rehearse

# Functions whose result for an element is the same bits wherever in a tensor the element lies.
# Others, such as `sigmoid` and `pow`, round the end of a tensor otherwise than its middle.
_EXACT = frozenset((
    "add", "sub", "mul", "div", "truediv", "neg", "abs", "sign", "floor", "ceil", "round", "trunc",
    "sqrt", "reciprocal", "square", "clamp", "clip", "relu", "isnan", "isinf", "isfinite", "and",
    "or", "xor", "invert", "logical_not", "logical_and", "logical_or", "clone", *COMPARISONS,
))  # fmt: skip
# As `Arithmetic` in src/python/trees/packed_calls.h numbers them.
_ARITHMETIC = {"add": 1, "sub": 2, "mul": 3, "div": 4, "truediv": 4}
_NUMBERS = frozenset((int, float, bool, type(None)))
_CASTS = {
    "float": torch.float32, "double": torch.float64, "half": torch.float16, "long": torch.int64,
    "bfloat16": torch.bfloat16, "int": torch.int32, "bool": torch.bool,
}  # fmt: skip
_CAST_METHODS = {dtype: name for name, dtype in _CASTS.items()}
# In-place methods whose tensor arguments must all broadcast to the tensor written to.
_BROADCASTING = frozenset((
    "add_", "sub_", "mul_", "div_", "pow_", "copy_", "lerp_", "addcmul_", "addcdiv_", "clamp_",
    "remainder_", "fmod_", "masked_fill_", "subtract_", "multiply_", "divide_", "true_divide_",
    "floor_divide_", "clip_", "clamp_min_", "clamp_max_", "bitwise_and_", "bitwise_or_",
    "bitwise_xor_", "logical_and_", "logical_or_", "logical_xor_",
))  # fmt: skip
_WRITING_ALIKE = _core.TreeRules(writes_first=True, broadcasts=True)
_SPLIT = private.functions.split


def _as_tensor(data: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(data, torch.Tensor) and not args and not kwargs:
        return data
    _core.refuse_array_subclass(data, "A leaf")
    return torch.as_tensor(data, *args, **kwargs)


def _typed(cls: type, node: TreeStorage) -> Any:
    return as_tree(cls if has_only(node, torch.Tensor) else Object, node)


def _check_out(out: Any, operands: tuple[Any, ...]) -> None:
    """Refuses an `out` that would get several leaves' results in one tensor."""
    for each in out if isinstance(out, (tuple, list)) else (out,):
        matched = map_leaves(None, lambda *_: None, (each, operands), None, WRITING)
        if matched is not None and not isinstance(each, TreeValue):
            raise TypeError("`out` is one tensor, and cannot take a whole tree.")


def check_writes(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raises what a call with `out=` or `inplace=True` would, before it writes to any leaf."""
    if (target := target_of("", kwargs)) is None:
        return
    if target == "out":
        _check_out(kwargs["out"], (*args, *kwargs.values()))
    written = kwargs["out"] if target == "out" else args[:1]
    several = written if isinstance(written, (tuple, list)) else (written,)
    if any(isinstance(each, TreeValue) for each in several):
        name = function if isinstance(function, str) else getattr(function, "__name__", "")
        rehearse(name, function, args, kwargs, target)


def leafwise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    """A tree of the results, or if each is a tuple, a tuple of trees."""
    if kwargs:
        check_writes(function, args, kwargs)
    node = (map_on_streams if pool else map_leaves)(None, function, args, kwargs, NESTED)
    if type(node) is not TreeStorage:
        return node
    if kwargs and isinstance(kwargs.get("out"), TreeValue):
        return kwargs["out"]
    cls = type(args[0]) if args and isinstance(args[0], Tensor) else Tensor
    if has_only(node, torch.Tensor):
        return as_tree(cls, node)
    if has_only(node, torch.Size):
        return as_tree(Size, node)
    outline, leaves = _core.take_apart(node)

    def make_tree(items: Sequence[Any]) -> Any:
        return _typed(cls, outline.build(None, items))

    return risen(leaves, make_tree)


def in_place(name: str, function: Any) -> Function:
    rules = _WRITING_ALIKE if name in _BROADCASTING else WRITING

    def write(input: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(input, torch.Tensor):
            if any(isinstance(value, TreeValue) for value in (*args, *kwargs.values())):
                raise TypeError(f"{name} cannot write a whole tree to one tensor.")
            return map_leaves(None, function, (input, *args), kwargs, STRICT)
        rehearse(name, function, (input, *args), kwargs, rules=rules)
        map_on_streams(None, function, (input, *args), kwargs, rules)
        return input

    return write


def _pointwise(name: str, function: Any) -> Function:
    arithmetic, takes_halves = _ARITHMETIC.get(name, 0), name == "clone"
    keywords = {"min", "max"} if name in ("clamp", "clip") else set()

    def call(*args: Any, **kwargs: Any) -> Any:
        fits = bool(args) and isinstance(args[0], Tensor) and not pool and kwargs.keys() <= keywords
        # Where a tree gives a bound, the sign of a zero may depend on its place.
        takes_trees = len(args) == 2 and not keywords
        for value in (*args[1:], *kwargs.values()):
            fits = fits and (type(value) in _NUMBERS or (takes_trees and isinstance(value, Tensor)))
        if not fits:
            return leafwise(function, args, kwargs)
        return map_pointwise(type(args[0]), function, args, kwargs, arithmetic, takes_halves, None)

    return call


def lift(name: str, function: Any) -> Function:
    """`function`, which is a callable or a method's name, for trees."""

    def each(*args: Any, **kwargs: Any) -> Any:
        return leafwise(function, args, kwargs)

    def cast(self: Any, **kwargs: Any) -> Any:
        if kwargs or not isinstance(self, Tensor):
            return each(self, **kwargs)
        return map_pointwise(type(self), function, (self,), None, 0, True, _CASTS[name])

    if name in _reductions.REDUCTIONS:
        return _reductions.reduction(name, each)
    if name == "masked_select":
        return _reductions.masked_select(each)
    if name == "numel":
        return lambda input: _reductions.numel(input)
    if name.endswith("_") and not name.endswith("__"):
        return in_place(name, function)
    if name in _EXACT:
        return _pointwise(name, function)
    return cast if name in _CASTS else each


_ClassProxy, _InstanceProxy = get_tree_proxy(
    torch.Tensor, lambda tree: _typed(Tensor, _core.storage_of(tree))
)


class _Meta(ArrayMethods, clsmeta(_as_tensor, allow_dict=True)):  # type: ignore[misc]
    def __call__(cls, data: Any, *args: Any, **kwargs: Any) -> Any:  # noqa: N805
        if cls is Tensor and type(data) is dict and not args and not kwargs:
            node = _core.storage_from_dict(data, entries_of)
            # A tree inside the dict is copied, as one whose leaves need converting would be.
            if _core.is_fresh_tree_of(node, torch.Tensor):
                return as_tree(cls, node)
            data = as_tree(TreeValue, node)
        elif (
            not isinstance(data, (TreeStorage, TreeValue))
            and (found := to_storage(data)) is not None
        ):
            data = as_tree(TreeValue, found)
        return super().__call__(data, *args, **kwargs)

    @property
    def torch(cls) -> Any:  # noqa: N805
        return _ClassProxy(cls)


class Tensor(ArrayTree, metaclass=_Meta):
    """A tree of tensors, which has the methods, attributes and operators of a tensor.

    `Tensor(data)` takes nested dicts of whatever `torch.as_tensor` does, and copies no tensor.
    """

    __slots__ = ()
    __array_ufunc__ = None  # NumPy's operators then leave a tree to ours.
    _leaf_type = torch.Tensor

    @staticmethod
    def _lift(name: str) -> Function:
        return lift(name, name)

    @staticmethod
    def _rehearse(name: str, function: Any, args: tuple[Any, ...], rules: _core.TreeRules) -> None:
        rehearse(name, function, args, {}, rules=rules)

    @classmethod
    def _class_for(cls, are_numpy: bool) -> type[TreeValue]:
        return ndarray if are_numpy else cls

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from fusee.tree.torch.funcs import overriding

        return overriding(func)(*args, **(kwargs or {}))

    clone = named("clone", "Tensor", lift("clone", "clone"))

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """Converts or moves each leaf, as `torch.Tensor.to` does."""
        if len(args) + len(kwargs) == 1 and isinstance(self, Tensor):
            dtype = args[0] if args else kwargs.get("dtype")
            if type(dtype) is torch.dtype:
                # A method such as `double` has no arguments to parse.
                method = _CAST_METHODS.get(dtype)
                given = (self,) if method else (self, dtype)
                return map_pointwise(type(self), method or "to", given, None, 0, True, dtype)
            device = args[0] if args else kwargs.get("device")
            if isinstance(device, (str, torch.device)) and torch.device(device).type != "cpu":
                return moved(self, torch.device(device))
        return leafwise("to", (self, *args), kwargs)

    def cuda(self, *args: Any, **kwargs: Any) -> Any:
        """Moves each leaf, as `torch.Tensor.cuda` does."""
        if args or kwargs:
            return leafwise("cuda", (self, *args), kwargs)
        return Tensor.to(self, "cuda")

    def split(self, split_size: Any, dim: int = 0) -> Any:
        """A tuple of trees, or a tree of tuples if the leaves give different numbers of pieces."""
        # `torch.Tensor.split` is a wrapper in Python, which would cost a tenth of each call.
        is_one_size = type(split_size) is int
        split = _SPLIT if is_one_size else "split"
        return leafwise(split, (self, split_size, dim), None)

    def numpy(self, *, force: bool = False) -> Any:
        return map_leaves(ndarray, "numpy", (self,), {"force": True} if force else None, STRICT)

    def tolist(self) -> Any:
        return map_leaves(Object, "tolist", (self,), None, STRICT)

    @property
    def shape(self) -> Any:
        return map_leaves(Size, getattr, (self, "shape"), None, STRICT)

    @property
    def grad(self) -> Any:
        return map_leaves(type(self), getattr, (self, "grad"), None, STRICT)

    @property
    def requires_grad(self) -> Any:
        return map_leaves(Object, getattr, (self, "requires_grad"), None, STRICT)

    @property
    def torch(self) -> Any:
        """The methods of a tensor, each leaf by leaf, whatever keys the tree has."""
        return _InstanceProxy(type(self).torch, self)

    def type(self, clazz: Any = None, *args: Any, **kwargs: Any) -> Any:
        """This tree as another class of tree; given anything else, `torch.Tensor.type`."""
        if isinstance(clazz, type) and issubclass(clazz, TreeValue):
            return typetrans(self, clazz)
        given = () if clazz is None else (clazz,)
        return leafwise("type", (self, *given, *args), kwargs)


def _binary(name: str, is_reflected: bool) -> Function:
    apply, arithmetic = getattr(operator, f"__{name}__"), _ARITHMETIC.get(name, 0)
    is_exact = name in _EXACT

    def method(self: Tensor, other: Any) -> Any:
        args = (other, self) if is_reflected else (self, other)
        if is_exact and (isinstance(other, Tensor) or type(other) in (int, float, bool)):
            return map_pointwise(type(self), apply, args, None, arithmetic, False, None)
        return map_leaves(type(self), apply, args, None, STRICT)

    return method


for _name in BINARY:
    setattr(Tensor, f"__{_name}__", _binary(_name, is_reflected=False))
    setattr(Tensor, f"__r{_name}__", _binary(_name, is_reflected=True))
    if _name != "matmul":
        setattr(Tensor, f"__i{_name}__", augmented(_name, _WRITING_ALIKE))
for _name in COMPARISONS:
    setattr(Tensor, f"__{_name}__", _binary(_name, is_reflected=False))
for _name in ("neg", "invert", "abs"):
    setattr(Tensor, f"__{_name}__", _pointwise(_name, getattr(operator, _name)))
