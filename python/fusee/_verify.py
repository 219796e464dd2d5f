"""Compares a compiled model with eager, and finds the operator at which they part."""

from collections.abc import Mapping
from typing import Any

from fusee import _core
from fusee._options import Options
from fusee._progress import progress
from fusee._verdict import Verdict


def verify(
    module: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    **options: Any,
) -> Verdict:
    """Compiles a model and compares it with eager, on the calls that `compile` makes.

    The results are compared, and so are writes to the arguments. If anything differs, every
    operator's result is compared too. The model and the example are left as they were.

    Args:
        module: What `compile` takes.
        args: Arguments by position. Here their elements matter.
        kwargs: Arguments by name.
        tolerance: The largest difference allowed in a float tensor, as a share of its largest
            finite element. By default it depends on the type. Other types must be equal.
            With `precision="auto"`, it is also `compile`'s tolerance.
        options: Further keywords of `compile`, such as `dynamic` and `device`.

    Returns:
        A verdict that is true if the two agree, or else names the first operator that departs.

    Raises:
        Error: As `compile` does. What the model raises in eager is passed on.
    """
    if tolerance is not None and not (isinstance(tolerance, (int, float)) and tolerance >= 0):
        raise _core.InputError(f"tolerance must be a number of at least 0, not {tolerance!r}.")
    options.pop("check", None)
    if options.get("precision") == "auto":
        options["tolerance"] = tolerance
    chosen = Options.of(**options)
    with progress("Verifying"):
        from fusee._compilation import Compilation

        return Compilation(module, args, kwargs, chosen).verdict(tolerance)
