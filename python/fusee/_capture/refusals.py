"""Why a model cannot be compiled: as data, and as the error that the user sees."""

from collections.abc import Iterable
from typing import NamedTuple

from fusee import _core

_CHOOSE_IN_THE_GRAPH = (
    "Use torch.cond or torch.where to choose, or torch._check to state what holds."
)


class UncapturableError(Exception):
    """The model does something that a list of calls cannot hold."""

    def __init__(self, cause: str, advice: str = "", line: str = "") -> None:
        super().__init__(cause)
        self.advice, self.line = advice, line


class DataDependenceError(UncapturableError):
    """The model's Python code asked for elements that are known only at run time."""

    @staticmethod
    def of_number() -> "DataDependenceError":
        cause = "its Python code depends on elements that change between calls"
        return DataDependenceError(cause, _CHOOSE_IN_THE_GRAPH)


class Refusal(NamedTuple):
    operator: str  # Such as "aten.add.Tensor". Empty if the cause is no operator.
    reason: str  # Empty if Fusee lacks the operator altogether.
    source: str = ""  # Such as "model.py:12".
    module: str = ""
    advice: str = ""

    @property
    def cause(self) -> str:
        """A sentence without its place."""
        if not self.operator:
            return f"Cannot capture the model: {self.reason}"
        return f"Fusee lacks {self._what}"

    @property
    def _what(self) -> str:
        return f"{self.operator}: {self.reason}" if self.reason else self.operator

    def __str__(self) -> str:
        if not self.operator:
            place = f" ({self.source})" if self.source else ""
            return f"{self.cause}{place}. {self.advice}".strip()
        module = f", in {self.module}" if self.module else ""
        return f"  {self._what} at {self.source or 'an unknown line'}{module}"


def unsupported(refusals: Iterable[Refusal]) -> _core.UnsupportedError:
    """An error that lists the refusals, and carries them for `refusals_in`."""
    distinct: dict[object, Refusal] = {}
    for each in refusals:  # Repeated layers run the same line.
        distinct.setdefault(each[:3], each)
    found = list(distinct.values())
    head = ["The model uses operators that Fusee lacks:"] if found[0].operator else []
    error = _core.UnsupportedError("\n".join([*head, *map(str, found)]))
    vars(error)["refusals"] = found
    return error


def refusals_in(error: BaseException) -> list[Refusal]:
    return list(vars(error).get("refusals", ()))


def failure(error: Exception, line: str, earlier: Iterable[Refusal]) -> _core.UnsupportedError:
    """For what the model raised on stand-ins. Only eager can tell whose fault that is."""
    found = unsupported([*earlier, Refusal("", summary(error), line)])
    vars(found)["may_be_the_models"] = True
    return found


def may_be_the_models(error: BaseException) -> bool:
    return "may_be_the_models" in vars(error)


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
