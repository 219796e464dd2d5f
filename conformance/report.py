"""Writes docs/operators.md."""

import re
from collections import Counter

import torch

from conformance.database import DTYPES
from conformance.judge import VERDICTS, Outcome

Outcomes = dict[tuple[str, str], Outcome]
NOT_RUN = "not run"

_METHOD = """\
## How it is measured

Each sample is compiled with its tensors as run-time inputs, and called. The results, and the inputs
after the call, must have eager's structure, shapes, dtypes and values. An operator has the worst
verdict of its samples; a sample that eager itself rejects is left out.

| verdict | meaning |
| --- | --- |
| right | as eager |
| refused | a `fusee.Error` that names the cause |
| wrong | a result that differs |
| crashed | any other exception, a signal or a hang |

- Integers and bools must be equal. Floats have the tolerance of `torch.testing.assert_close` (for
  float32, 1.3e-6 relative and 1e-5 absolute), or the wider one that PyTorch's forward tests of that
  operator have on the CPU.
- An element beyond that tolerance passes only if eager's float32 is the less accurate: it is within
  the tolerance of eager's float64 result, or at least as near to it as eager's float32 is.
- Random operators are compared by type and by a Kolmogorov-Smirnov test on the pooled elements of
  400 calls, or of 40 if those are within half the limit. `empty` and its like are compared by
  type alone.
- A result that is not unique is compared by what defines it: the indices of an unstable sort or a
  selection by the elements that they name, and a factorisation by its product and orthogonality.
- An operator counts as captured by `torch.export` if any of its first three samples is.

```sh
make conformance                                  # everything, and this page
make conformance ARGS="'linalg.*' sort --verbose"  # some operators, with the first failure of each
```
"""


def summary(outcomes: Outcomes) -> str:
    lines = [f"| dtype | {' | '.join(VERDICTS)} | samples |", "| --- |" + " ---: |" * 5]
    for dtype in dict.fromkeys((*DTYPES, *(dtype for _, dtype in outcomes))):
        some = [outcome for (_, each), outcome in outcomes.items() if each == dtype]
        counts = Counter(outcome.verdict for outcome in some)
        cells = [dtype, *(counts[each] for each in VERDICTS), sum(each.samples for each in some)]
        lines += [f"| {' | '.join(map(str, cells))} |"] if some else []
    return "\n".join(lines)


def _cell(outcome: Outcome | None) -> str:
    if outcome is None:
        return ""
    partly = outcome.right and outcome.verdict != "right"
    return outcome.verdict + (f" ({outcome.right} of {outcome.samples} right)" if partly else "")


def _cause(outcomes: list[Outcome | None]) -> str:
    reason = next((each.reason for each in outcomes if each and each.reason), "")
    reason = re.sub(r"^.*?operators( that Fusee lacks)?: | at \S+\.py:\d+", "", reason)
    reason = re.sub(r" \(\S+\.py:\d+[^)]*\)", "", reason).replace("|", "\\|")
    return reason if len(reason) <= 120 else reason[:117] + "..."


def page(outcomes: Outcomes, exportable: set[str]) -> str:
    right = {name for name in exportable if _cell(outcomes.get((name, "float32"))) == "right"}
    rows = []
    for name in sorted({name for name, _ in outcomes}):
        each = [outcomes.get((name, dtype)) for dtype in DTYPES]
        mark = " †" if each[0] and name not in exportable else ""
        rows.append(f"| `{name}`{mark} | {' | '.join(map(_cell, each))} | {_cause(each)} |\n")
    missing = sum(outcome.verdict == NOT_RUN for outcome in outcomes.values())
    gap = f" It leaves out {missing} pairs of an operator and a dtype that were not run."
    return (
        "# Operators\n\n"
        "`make conformance` generates this page from the OpInfo database of PyTorch "
        f"{torch.__version__.partition('+')[0]}.\n\n"
        f"Of the {len(exportable)} float32 operators that `torch.export` captures, Fusee is right "
        f"on every sample of **{len(right)} ({len(right) / len(exportable):.1%})**. "
        f"The table counts all operators, captured or not.{gap if missing else ''}\n\n"
        f"{summary(outcomes)}\n\n{_METHOD}\n## Each operator\n\n"
        "† marks one that `torch.export` does not capture. An empty cell is a dtype that PyTorch "
        "does not take, or has no sample for.\n\n"
        f"| operator | {' | '.join(DTYPES)} | first cause |\n|{' --- |' * 5}\n{''.join(rows)}"
    )
