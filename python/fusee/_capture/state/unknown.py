"""A value that stands for whatever some state may hold at any later call."""

import dis
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from fusee import _torch_private as private
from fusee._capture import origin
from fusee._capture.recording.messages import is_for_a_message, is_in_a_message

# A loop on an unknown condition has to end.
_MOST_EQUAL_ANSWERS = 64
# What a message shows for an unknown number. It is unlike what any first call has.
_SHOWN = 7919


class SteersError(Exception):
    """The model needs the value itself."""


class Experiment:
    """One run, in which the tests of unknown values at some places in the code come out true."""

    def __init__(self, true_at: frozenset[Any]) -> None:
        self.true_at = true_at
        self.tests: Counter[Any] = Counter()
        # The name of the state that was last tested or needed, and the line that did so.
        self.last_use: tuple[str, str] | None = None
        self.steers = False

    def test(self, name: str) -> bool:
        frame = origin.model_frame()
        place = frame and (frame.f_code, frame.f_lasti)
        self.tests[place] += 1
        if place in self.true_at or self.last_use is None:
            self.last_use = name, origin.current_line()
        return (place in self.true_at) != (self.tests[place] > _MOST_EQUAL_ANSWERS)

    def choose(self, place: Any) -> bool:
        """A choice that is tried both ways, as a test is."""
        self.tests[place] += 1
        return place in self.true_at

    def need(self, name: str) -> NoReturn:
        if not self.steers:
            self.steers, self.last_use = True, (name, origin.current_line())
        raise SteersError


class Unknown:
    """What is computed from it is unknown too. It may be counted on, stored, tested and shown."""

    __slots__ = ("_experiment", "_kind", "_name")
    _experiment: Experiment
    _kind: type
    _name: str

    def __init__(self, experiment: Experiment, name: str, kind: type = object) -> None:
        for slot, value in (("_experiment", experiment), ("_name", name), ("_kind", kind)):
            object.__setattr__(self, slot, value)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind if self._kind in (int, float, bool) else Unknown

    def _derived(self, *_: Any, **__: Any) -> "Unknown":
        return Unknown(self._experiment, self._name)

    def _needed(self, *_: Any, **__: Any) -> NoReturn:
        self._experiment.need(self._name)

    def _shown(self, value: Any) -> Any:
        """As in `print("%d calls" % count)`."""
        return value if is_in_a_message() else self._needed()

    def __index__(self) -> Any:
        return self._shown(_SHOWN)

    def __float__(self) -> Any:
        return self._shown(float(_SHOWN))

    def __array__(self, dtype: Any = None, **_: Any) -> Any:
        return self._shown(np.array(_SHOWN, dtype))

    def __iter__(self) -> Iterator["Unknown"]:
        """Its length is unknown, except to a statement such as `a, b = value`."""
        frame = sys._getframe(1)
        operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        if dis.opname[operation] != "UNPACK_SEQUENCE":
            self._needed()
        return iter([self._derived()] * count)

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("__"):
            raise AttributeError(name)
        # Such a method of a random generator changes its argument.
        return self._needed() if name == "shuffle" else self._derived()

    def __bool__(self) -> bool:
        return bool(self._experiment.test(self._name))

    def __format__(self, _: str = "") -> str:
        return "..." if is_for_a_message() else self._needed()

    __repr__ = __format__
    __array_ufunc__ = None

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = private.pytree.tree_leaves((args, kwargs))
        unknown = next(each for each in given if type(each) is cls)
        name = getattr(function, "__name__", "")
        is_write = name.endswith("_") and (
            not name.endswith("__") or name.startswith(("__i", "__set"))
        )
        return unknown._needed() if is_write or "out" in (kwargs or ()) else unknown._derived()


def _define(names: str, method: Any) -> None:
    for name in names.split():
        setattr(Unknown, f"__{name}__", method)


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_define(_ARITHMETIC, Unknown._derived)
_define("r" + _ARITHMETIC.replace(" ", " r"), Unknown._derived)
_define("eq ne lt le gt ge neg pos abs invert round floor ceil call next getitem", Unknown._derived)
_define("setattr setitem delitem", lambda *_: None)
_define("complex len contains hash", Unknown._needed)
