"""The way in from PyTorch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fusee import _core
from fusee._options import Options
from fusee._progress import progress


def compile(
    module: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic: Any = False,
    device: Any = None,
    precision: str | None = None,
    tolerance: float | None = None,
    calibration: Iterable[Any] | None = None,
    outputs: str | int | Sequence[str | int] | None = None,
    threads: int | None = None,
    check: bool = True,
) -> _core.Model:
    """Compiles a model for inference, with a snapshot of its weights.

    Args:
        module: An `nn.Module` or a function, which may be scripted or traced; a
            `torch.export.ExportedProgram`; or the path of a TorchScript or .pt2 file.
        args: A tuple of example arguments. Only the types and sizes of tensors matter, unless
            a lower precision is measured on them. An `ExportedProgram` brings its own.
        kwargs: Example arguments by name, such as a tokenizer's output.
        dynamic: `False` for the example's sizes alone, `True` for every size that the model lets
            vary, or a `dynamic_shapes` value as `torch.export.export` takes it.
        device: `"cpu"`, `"cuda"`, `"cuda:1"`, or `"reference"` for the slow, plain kernels. By
            default, the GPU that the example or else the weights are on, if any. Such as
            `"cuda:sm_90"` compiles the kernels without a GPU, for a model that cannot be called.
        precision: `"exact"` (the default), the model's own types; `"int16"`; on a GPU `"tf32"`; for
            smaller weights `"bfloat16"`, `"float16"`, `"int8"` or `"int4"`; or `"auto"`, with a
            `tolerance`. Arguments and results keep their types. `explain()` shows the error.
        tolerance: The relative error that the results may have, such as `1e-3`. Each layer gets the
            fastest arithmetic that keeps them within it on the batches, or else on the example.
        calibration: Batches of typical arguments, on which a lower precision is measured. With
            `"int8"`, convolutions also get fixed scales from them. Each is a tensor, a tuple or
            list of arguments, or a mapping of them by name.
        outputs: The key or position of the one result to keep, or a list of them. The other
            results are never computed.
        threads: By default, the physical cores that the process may use.
        check: Whether to compare the compiled model with eager, on several calls.

    Returns:
        A model that is called as `module` is, with torch tensors or NumPy arrays. On a GPU, its
        results stay there unless all its tensor arguments came from the host.

    Raises:
        UnsupportedError: The model needs operators or features that Fusee lacks, or the compiled
            model would not give eager's results.
        InputError: The example, a batch or an option does not fit the model.
        Error: The model's own code fails on the example.
    """
    options = Options.of(dynamic, device, precision, calibration, outputs, threads, tolerance)
    if not isinstance(check, bool):
        raise _core.InputError(f"check must be True or False, not {check!r}.")
    with progress("Compiling"):
        from fusee._compilation import Compilation

        return Compilation(module, args, kwargs, options).model(check)
