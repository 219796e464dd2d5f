"""What each runtime gives the race."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Trial:
    prefill_seconds: float  # Up to the first new token.
    decode_seconds: float  # For all the others.
    tokens: list[int]


# Generates this many tokens after a prompt, greedily and without stopping early.
Runner = Callable[[list[int], int], Trial]
