"""Spreads the work on a tree's leaves over CUDA streams."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from fusee import _core

pool: list[Any] = []
_turns = itertools.count()


def stream(cnt: int | None) -> None:
    """Has functions and methods of trees take turns on `cnt` streams; with None, on the current."""
    if not torch.cuda.is_available():
        raise AssertionError("Streams need CUDA, which is not available.")
    pool[:] = [torch.cuda.Stream() for _ in range(cnt or 0)]


def stream_call(func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `func` on the next stream, and has the current one wait for it."""
    return map_on_streams(None, lambda: func(*args, **kwargs), (), None, _core.TreeRules())


def map_on_streams(cls: Any, func: Any, args: Any, kwargs: Any, rules: _core.TreeRules) -> Any:
    """As `map_leaves`. The leaves' work follows all earlier work, and precedes all later work."""
    if not pool:
        return _core.map_leaves(cls, func, args, kwargs, rules)

    def on_next_stream(*leaves: Any, **named: Any) -> Any:
        with torch.cuda.stream(pool[next(_turns) % len(pool)]):
            return _core.map_leaves(None, func, leaves, named, rules)

    current = torch.cuda.current_stream()
    for each in pool:
        each.wait_stream(current)
    try:
        return _core.map_leaves(cls, on_next_stream, args, kwargs, rules)
    finally:
        for each in pool:
            current.wait_stream(each)
