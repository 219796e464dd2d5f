"""What `verify` returns."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the compiled model agrees with eager."""

    agrees: bool
    # The largest difference in any result, as a share of that tensor's largest finite element.
    error: float
    # Which result differs, and how.
    difference: str = ""
    # The first operator that departs, such as "aten.softmax.int"; empty if none was found.
    operator: str = ""
    source: str = ""  # Its file and line.
    module: str = ""  # The path of the module that called it.
    # How that operator's result differs, or why no operator is named.
    detail: str = ""

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        if self.agrees:
            return f"Fusee agrees with eager. The largest error is {self.error:.1e}."
        rows = [f"Fusee departs from eager: {self.difference}."]
        if self.operator:
            module = f", in {self.module}" if self.module else ""
            rows.append(f"The first operator that departs is {self.operator}")
            rows.append(f"  at {self.source or 'an unknown line'}{module}")
        return "\n".join([*rows, f"  {self.detail}."])
