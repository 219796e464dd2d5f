"""What `fusee compile` compiles: a PyTorch file, or a Hugging Face name or folder."""

import inspect
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import fusee
from fusee import _core
from fusee._cli import inputs
from fusee._core import Error, InputError
from fusee._options import precision_name

_FILE_SUFFIXES = (".pt2", ".pt", ".pth", ".ts", ".fusee", ".onnx", ".xml", ".py")
_EXAMPLE_LENGTH = 16


def compile_source(
    source: str,
    words: Sequence[str],
    *,
    dynamic: bool,
    keep: Sequence[str],
    precision: str | None,
    tolerance: float | None,
    calibration: Sequence[Path],
) -> fusee.Model:
    path, precision = Path(source), precision_name(precision, tolerance, bool(calibration))
    if not path.exists() and (path.suffix in _FILE_SUFFIXES or source.startswith((".", "/"))):
        raise InputError(f"There is no file or folder {source}.")
    if find_spec("torch") is None:
        raise Error("Compiling needs PyTorch: pip install 'fusee[torch]'.")
    positional, named = inputs.parse(words)
    has_types = any(isinstance(x, inputs.Type) for x in (*positional, *named.values()))
    is_made_up = has_types or not (words or path.is_file())
    if tolerance is not None and not calibration and is_made_up:
        raise InputError("--tolerance needs typical inputs. Give them as files, or --calibration.")
    if missing := [each for each in calibration if not each.is_file()]:
        raise InputError(f"There is no file {missing[0]}.")
    args = tuple(_example(value, f"Input {at + 1}") for at, value in enumerate(positional))
    kwargs = {name: _example(value, name) for name, value in named.items()}
    module = _saved(path, bool(words) or dynamic) if path.is_file() else pretrained(source)
    if not path.is_file() and not words:
        kwargs, dynamic = _usual_example(module, source), True
    outputs = [int(key) if key.isdecimal() else key for key in keep] or None
    # The file is the same for every device, so one that was exported on a GPU needs no plug-in.
    options: dict[str, Any] = {"dynamic": dynamic, "device": "cpu", "outputs": outputs}
    if precision == "exact" or not (calibration or is_made_up):
        return fusee.compile(
            module, args, kwargs, precision=precision, tolerance=tolerance, **options
        )
    # Batches are read as `run` reads its inputs. Made-up elements are not measured on.
    exact = fusee.compile(module, args, kwargs, **options)
    batches = (_batch(_core.ports(exact)[0], each) for each in calibration)
    return _core.tuned_flat(exact, precision, tolerance, batches if calibration else None)


def _batch(ports: Sequence[inputs.Port], path: Path) -> tuple[Any, ...]:
    try:
        return inputs.for_model(ports, [str(path)], make_up=False)
    except InputError as error:
        raise InputError(f"In --calibration {path}: {error}") from None


def _saved(path: Path, has_sizes: bool) -> Any:
    import torch

    from fusee._capture.frontends.files import load_program

    program = load_program(path)
    if has_sizes and isinstance(program, torch.export.ExportedProgram):
        warnings.warn(
            f"{path} has its own example and sizes, so inputs and --dynamic are ignored. "
            "For other sizes, export it with dynamic_shapes.",
            stacklevel=1,
        )
    return program


def _example(value: inputs.Value, name: str) -> Any:
    import torch

    if isinstance(value, inputs.Type):
        return torch.from_numpy(value.sample()).to(getattr(torch, value.dtype))
    if not isinstance(value, np.ndarray):
        return value
    try:
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    except TypeError:
        raise InputError(f"{name} is {value.dtype.name}, which PyTorch does not have.") from None


def pretrained(source: str) -> Any:
    """The class that the checkpoint was saved from. None of the repository's own code runs."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        config.use_cache = False
        name = (config.architectures or ["AutoModel"])[0]
        kind = getattr(transformers, name, transformers.AutoModel)
        module, report = kind.from_pretrained(
            source,
            config=config,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except Exception as error:  # transformers, the hub and safetensors each have their own.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot open the Hugging Face model {source}: {reason}") from None
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{source} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return module.eval()


def _usual_example(module: Any, source: str) -> dict[str, Any]:
    import torch

    config = module.config
    if module.main_input_name == "input_ids":
        tokens = torch.ones(1, _EXAMPLE_LENGTH, dtype=torch.int64)
        example = {name: tokens.clone() for name in _text_inputs(module, source)}
        if config.is_encoder_decoder:
            example["decoder_input_ids"] = tokens[:, :4].clone()
        return example
    if module.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        sides = (side, side) if isinstance(side, int) else tuple(side)
        channels = getattr(config, "num_channels", 3)
        return {"pixel_values": torch.zeros(1, channels, *sides, dtype=module.dtype)}
    raise InputError(f"Give an example of {module.main_input_name}, as a file or a type.")


def _text_inputs(module: Any, source: str) -> list[str]:
    """What the model's tokenizer gives, so that its output can be passed as it is."""
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        names = tokenizer.model_input_names
    except Exception:  # There may be none, or none whose library is installed.
        names = ["input_ids", "attention_mask"]
    return [name for name in names if name in inspect.signature(module.forward).parameters]
