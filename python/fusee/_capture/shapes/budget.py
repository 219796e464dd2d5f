"""Limits what a run at sizes of Fusee's own choosing may cost."""

import math
import operator
from typing import NamedTuple

from fusee._capture.refusals import UncapturableError


class OverBudgetError(UncapturableError):
    def __init__(self) -> None:
        super().__init__("it would take too long at these sizes")


class Cost(NamedTuple):
    """Counts, and no times, so that what is captured does not depend on the machine's load."""

    steps: float = 0  # Tensors and guards.
    work: float = 0  # About as much as so many multiply-adds.
    largest: float = 0  # The most elements that a tensor has.


NO_LIMIT = Cost(math.inf, math.inf, math.inf)


class Meter:
    def __init__(self, limit: Cost = NO_LIMIT) -> None:
        self.spent, self._limit = Cost(), limit

    def add(self, steps: float = 0, work: float = 0, elements: float = 0) -> None:
        spent = self.spent
        self.spent = Cost(spent.steps + steps, spent.work + work, max(spent.largest, elements))
        if any(map(operator.gt, self.spent, self._limit)):
            raise OverBudgetError
