"""Writes docs/models.md."""

from importlib.metadata import version

from zoo.architectures import ARCHITECTURES
from zoo.judge import TOLERANCE, Outcome

Outcomes = dict[tuple[str, bool], Outcome]

MODES = {False: "static", True: "dynamic"}


def summary(outcomes: Outcomes) -> str:
    def count(dynamic: bool) -> str:
        verdicts = [it.verdict for (_, mode), it in outcomes.items() if mode == dynamic]
        return f"{verdicts.count('right')} of {len(verdicts)} {MODES[dynamic]}"

    return f"Right: {count(False)}, {count(True)}."


def _cell(outcome: Outcome) -> str:
    if outcome.verdict == "right":
        return f"{outcome.error:.0e}"
    return "refused, as by `torch.export`" if outcome.verdict == "beyond" else outcome.verdict


def page(outcomes: Outcomes) -> str:
    rows = (
        f"| {name} | `{it.model}` | {it.kind} | {_cell(outcomes[name, False])} "
        f"| {_cell(outcomes[name, True])} |\n"
        for name, it in ARCHITECTURES.items()
    )
    return f"""# Models

`make zoo` writes this page, here with torch {version("torch").partition("+")[0]} and \
transformers {version("transformers")}.
`make zoo ARGS="bert t5"` runs only those.

Each architecture is built small, with seeded random weights, and compiled as it is. The dynamic
model is compiled once and also called with other batch sizes, and with other lengths or image sizes
where the architecture takes them. A number is the largest difference from eager, as a share of the
tensor's largest element; the limit is {TOLERANCE:.0e}. Where Fusee refuses a model or a size,
the zoo asks `torch.export`, and fails if that takes it. A dynamic model counts as refused if any
of its calls is: the usual cause is code that turns a size into a plain number.

{summary(outcomes)}

| name | class | kind | static | dynamic |
| --- | --- | --- | --- | --- |
{"".join(rows)}"""
