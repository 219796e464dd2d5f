"""What a partitioner delegated, and what it left to ExecuTorch."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LeftOperator:
    """One call that stays with ExecuTorch."""

    operator: str
    module: str
    line: str
    reason: str

    def __str__(self) -> str:
        place = f" at {self.line}" if self.line else ""
        place += f", in {self.module}" if self.module else ""
        return f"{self.operator}{place}: {self.reason}"


@dataclass
class Report:
    """Covers every method that a partitioner has been given."""

    delegates: int = 0
    delegated_operators: int = 0
    left: list[LeftOperator] = field(default_factory=list)

    def __str__(self) -> str:
        heading = (
            f"delegates: {self.delegates}\n"
            f"operators in them: {self.delegated_operators}\n"
            f"operators left to ExecuTorch: {len(self.left)}"
        )
        return "\n".join([heading, *rows_of(self.left)])


def rows_of(operators: list[LeftOperator]) -> list[str]:
    counts = Counter(operators)
    return [f"  {each}" + (f" ({n} calls)" if n > 1 else "") for each, n in counts.items()]
