"""Layouts of views, for dynamic sizes.

PyTorch's own rules either guard on every size that might be 1, or assume that none is. These
guard where the result's shape depends on it, as in `squeeze`, and nowhere else.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusee._capture.shape_rules import Arguments, Shape, broadcast_size, same
from fusee._capture.sizes import hint
from fusee._capture.traced import Layout, Size

_NO_END = 2**62


def _known(condition: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


def _is(size: Size, value: int) -> bool:
    return isinstance(size, int) and size == value


def _with_axes(x: Layout, axes: Sequence[int]) -> Layout:
    shape, strides = (tuple(sizes[axis] for axis in axes) for sizes in (x.shape, x.strides))
    return x._replace(shape=shape, strides=strides)


def _from_start(index: Size, size: Size) -> Size:
    """A position from data has no example, so no guard can tell its sign."""
    if hint(index) is None and not _known(index >= 0):
        return index + size * torch.sym_min(torch.sym_max(-index, 0), 1)
    return index + size if index < 0 else index


def _clamp_index(index: Size, size: Size) -> Size:
    if hint(index) is None:
        return torch.sym_min(torch.sym_max(_from_start(index, size), 0), size)
    if index < 0:
        return index + size if _known(index + size >= 0) else torch.sym_max(index + size, 0)
    if _known(index >= size) or _known(index >= _NO_END):
        return size
    # A symbolic bound is mostly a length cut from a table. A guard keeps the later sizes simple.
    if not isinstance(index, int):
        return index if index <= size else size
    return index if _known(index <= size) else torch.sym_min(index, size)


def _slice(x: Layout, arguments: Arguments) -> Layout:
    axis, start, end, step = (arguments[name] for name in ("dim", "start", "end", "step"))
    shape, strides = list(x.shape), list(x.strides)
    start, end = 0 if start is None else start, _NO_END if end is None else end
    # `x[2:3]` is there to be broadcast, which takes a plain 1, not `min(n, 3) - min(n, 2)`.
    is_single = isinstance(start, int) and isinstance(end, int)
    is_single = is_single and (end >= _NO_END if start == -1 else end == start + 1)
    if is_single and shape[axis] >= (-start if start < 0 else end):
        start = start + shape[axis] if start < 0 else start
        end = start + 1
    else:
        start, end = _clamp_index(start, shape[axis]), _clamp_index(end, shape[axis])
    length = end - start if _known(end >= start) else torch.sym_max(end - start, 0)
    offset = x.offset + start * strides[axis]
    shape[axis] = (length + step - 1) // step
    strides[axis] = strides[axis] * step
    return Layout(x.dtype, tuple(shape), tuple(strides), offset)


def _select(x: Layout, arguments: Arguments) -> Layout:
    axis, index = arguments["dim"] % len(x.shape), arguments["index"]
    index = _from_start(index, x.shape[axis])
    torch._check(index >= 0)
    torch._check(index < x.shape[axis])
    rest = _with_axes(x, [other for other in range(len(x.shape)) if other != axis])
    return rest._replace(offset=x.offset + index * x.strides[axis])


def _squeeze(x: Layout, arguments: Arguments) -> Layout:
    rank = len(x.shape)
    named = arguments.get("dim", list(range(rank)))
    axes = {axis % max(rank, 1) for axis in ([named] if isinstance(named, int) else named)}
    for size in (x.shape[axis] for axis in range(rank) if axis in axes):
        # The rank cannot follow the data, so a call at which such a size is 1 is refused.
        if hint(size) is None and not _known(size == 1):
            torch._check(size != 1)
    return _with_axes(x, [i for i in range(rank) if not (i in axes and x.shape[i] == 1)])


def _unsqueeze(x: Layout, arguments: Arguments) -> Layout:
    axis = arguments["dim"] % (len(x.shape) + 1)
    stride = x.shape[axis] * x.strides[axis] if axis < len(x.shape) else 1
    return x._replace(
        shape=(*x.shape[:axis], 1, *x.shape[axis:]),
        strides=(*x.strides[:axis], stride, *x.strides[axis:]),
    )


def _transpose(x: Layout, arguments: Arguments) -> Layout:
    axes, a, b = list(range(len(x.shape))), arguments["dim0"], arguments["dim1"]
    if axes:
        axes[a], axes[b] = axes[b], axes[a]
    return _with_axes(x, axes)


def _expand(x: Layout, arguments: Arguments) -> Layout:
    shape = list(arguments["size"] if "size" in arguments else arguments["other"].layout.shape)
    strides: list[Size] = [0] * len(shape)
    for axis in range(-len(x.shape), 0):
        size = x.shape[axis]
        if _is(shape[axis], -1):
            shape[axis] = size
        same(broadcast_size(size, shape[axis]), shape[axis])
        if _known(size == shape[axis]):
            strides[axis] = x.strides[axis]
    return x._replace(shape=tuple(shape), strides=tuple(strides))


def _cancelled(top: Sequence[Size], bottom: Sequence[Size]) -> tuple[Size, Size]:
    """The two products without the factors that they share.

    PyTorch multiplies sums out at once, and dividing what results takes it most of a second.
    """
    symbolic = [size for size in (*top, *bottom) if not isinstance(size, int)]
    if not symbolic:
        return math.prod(top), math.prod(bottom)
    import sympy

    def product(sizes: Sequence[Size]) -> Any:
        return sympy.Mul(*(size if isinstance(size, int) else size.node.expr for size in sizes))

    env = symbolic[0].node.shape_env
    a, b = (
        int(part) if part.is_Integer else env.create_symintnode(part, hint=None)
        for part in sympy.fraction(product(top) / product(bottom))
    )
    return a, b


def _resolved(sizes: Sequence[Size], source: Sequence[Size]) -> Shape:
    """The sizes with the one that is -1 worked out, so that they hold what `source` does."""
    # A run-time integer may be the -1, which takes a variant of its own.
    sizes = [-1 if hint(size) is not None and size == -1 else size for size in sizes]
    for size in sizes:
        torch._check(_is(size, -1) or size >= 0)
    given = [size for size in sizes if not _is(size, -1)]
    if len(given) == len(sizes):
        same(math.prod(sizes), math.prod(source))
        return tuple(sizes)
    for size in given:
        torch._check(size > 0)
    count, others = _cancelled(source, given)
    missing = count if _is(others, 1) else count // others
    same(missing * others, count)
    return tuple(missing if _is(size, -1) else size for size in sizes)


def _new_shape(x: Layout, arguments: Arguments) -> Shape:
    shape = x.shape or (1,)
    if "start_dim" in arguments:
        first, last = (arguments[name] % len(shape) for name in ("start_dim", "end_dim"))
        return (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    if "dim" in arguments:
        axis = arguments["dim"] % len(shape)
        return (*shape[:axis], *_resolved(arguments["sizes"], [shape[axis]]), *shape[axis + 1 :])
    if "other" in arguments:
        return _resolved(arguments["other"].layout.shape, shape)
    return _resolved(arguments["size" if "size" in arguments else "shape"], shape)


def _runs(x: Layout) -> list[tuple[Size, Size]]:
    """The length and stride of each group of axes that is provably walked as one, last first."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(reversed(x.shape), reversed(x.strides), strict=True):
        if _is(size, 1):
            continue
        if runs and _known(stride == runs[-1][0] * runs[-1][1]):
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        else:
            runs.append((size, stride))
    return runs or [(1, 1)]


def _reshape(x: Layout, arguments: Arguments) -> Layout | Shape:
    shape, runs = _new_shape(x, arguments), _runs(x)
    strides: list[Size] = []
    filled: Size = 1
    for size in reversed(shape):
        strides.insert(0, filled * runs[0][1])
        filled = filled * size
        if len(runs) > 1 and _known(filled == runs[0][0]):
            runs, filled = runs[1:], 1
    return x._replace(shape=shape, strides=tuple(strides)) if len(runs) == 1 else shape


def _contiguous(x: Layout, _: Arguments) -> Layout | Shape:
    (_, stride), *more = _runs(x)
    return x if not more and _known(stride == 1) else x.shape


# A rule gives the view's layout, or only a shape if it is a view at some sizes and not at others.
Rule = Callable[[Layout, Arguments], Layout | Shape]

_ALWAYS_VIEWS: dict[str, Rule] = {
    "slice.Tensor": _slice,
    "select.int": _select,
    "unsqueeze.default": _unsqueeze,
    "transpose.int": _transpose,
    "permute.default": lambda x, arguments: _with_axes(x, arguments["dims"]),
    **dict.fromkeys(("squeeze.default", "squeeze.dim", "squeeze.dims"), _squeeze),
    **dict.fromkeys(("expand.default", "expand_as.default"), _expand),
    **dict.fromkeys(("view.default", "view_as.default", "unflatten.int"), _reshape),
    **dict.fromkeys(("alias.default", "detach.default"), lambda x, _: x),
}
_MAYBE_VIEWS: dict[str, Rule] = {
    **dict.fromkeys(("reshape.default", "reshape_as.default", "flatten.using_ints"), _reshape),
    "contiguous.default": _contiguous,
}


def find(operator: Any, arguments: Arguments) -> tuple[Rule | None, bool]:
    """The rule for an operator, and whether it returns a view whatever the strides."""
    if arguments.get("memory_format", torch.contiguous_format) != torch.contiguous_format:
        return None, False
    name = operator.__name__
    return _ALWAYS_VIEWS.get(name) or _MAYBE_VIEWS.get(name), name in _ALWAYS_VIEWS
