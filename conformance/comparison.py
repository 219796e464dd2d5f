"""What it takes for a result to count as eager's. Each check raises `AssertionError`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from conformance.database import tolerance

_DRAWS = 400
# Two samples of one distribution, of `_DRAWS` each, are further apart once in a million times.
_MOST_DISTANCE = 2.7 * (2 / _DRAWS) ** 0.5


def check_types(actual: Any, expected: Any) -> None:
    def described(leaf: Any) -> Any:
        return (leaf.dtype, leaf.shape, leaf.layout) if torch.is_tensor(leaf) else type(leaf)

    (ours, our_tree), (theirs, their_tree) = map(pytree.tree_flatten, (actual, expected))
    assert our_tree == their_tree, f"the structure is {our_tree}, not {their_tree}"
    for one, other in zip(map(described, ours), map(described, theirs), strict=True):
        assert one == other, f"a result is {one}, not {other}"


def _is_as_accurate(
    ours: torch.Tensor, theirs: torch.Tensor, exact: torch.Tensor, rtol: float, atol: float
) -> bool:
    """Whether each element that differs from eager's is at least as near to the exact result."""
    if exact.shape != ours.shape:
        return False
    ours, theirs = ours.to(exact.dtype), theirs.to(exact.dtype)
    near = ours.isclose(theirs, rtol, atol, equal_nan=True) | ours.isclose(exact, rtol, atol)
    return bool((near | ((ours - exact).abs() <= (theirs - exact).abs())).all())


def check_values(info: Any, actual: Any, expected: Any, in_float64: Callable[[], Any]) -> None:
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    for at, (ours, theirs) in enumerate(pairs):
        if not isinstance(theirs, torch.Tensor | float | complex):
            assert ours == theirs, f"result {at} is {ours}, not {theirs}"
            continue
        ours, theirs = torch.as_tensor(ours), torch.as_tensor(theirs)
        rtol, atol = tolerance(info, theirs.dtype)
        try:
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            exact = pytree.tree_leaves(in_float64()) if rtol else []
            if at >= len(exact) or not _is_as_accurate(ours, theirs, exact[at], rtol, atol):
                raise AssertionError(f"result {at}: {' '.join(str(error).split())}") from None


def _drawn(draw: Callable[[], Any], count: int) -> torch.Tensor:
    def some_elements() -> torch.Tensor:
        flat = [leaf.flatten()[:64] for leaf in pytree.tree_leaves(draw()) if torch.is_tensor(leaf)]
        return torch.cat(flat).real.double()

    return torch.cat([some_elements() for _ in range(count)]).nan_to_num().sort().values


def _lead(a: torch.Tensor, b: torch.Tensor) -> float:
    """The most by which one empirical distribution exceeds another, with room for rounding."""
    below = torch.searchsorted(b, a + 1e-4 * (1 + a.abs()), right=True)
    return float((torch.arange(1, len(a) + 1) - below).max()) / len(a) if len(a) else 0


def check_distribution(draw_actual: Callable[[], Any], draw_expected: Callable[[], Any]) -> None:
    """The Kolmogorov-Smirnov test on the pooled elements. A close match needs fewer draws."""
    for count, most in ((_DRAWS // 10, _MOST_DISTANCE / 2), (_DRAWS, _MOST_DISTANCE)):
        ours, theirs = _drawn(draw_actual, count), _drawn(draw_expected, count)
        distance = max(_lead(ours, theirs), _lead(theirs, ours))
        if distance <= most:
            return
    raise AssertionError(f"the distributions are {distance:.2f} apart")
