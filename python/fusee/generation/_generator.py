"""The public face of generation. Only `compile` imports PyTorch."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import numpy as np

from fusee import _core
from fusee._calibration import each_of
from fusee._options import device_name, precision_name, thread_count, tolerance_value
from fusee._progress import progress
from fusee.generation._settings import as_json, config_of, settings_of, tokenizer_text


@dataclass(frozen=True)
class GeneratorOutput:
    """What `generate` gives with `return_dict_in_generate=True`."""

    sequences: Any
    logits: tuple[Any, ...] | None
    scores: tuple[Any, ...] | None

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, str):
            return vars(self)[key]
        # In the order of transformers' outputs, which leave out what is None.
        parts = (self.sequences, self.scores, self.logits)
        return tuple(part for part in parts if part is not None)[key]


class Generator:
    """A compiled language model. Any number of threads may generate at once."""

    def __init__(self, compiled: "_core.Generator") -> None:
        self._compiled = compiled

    @property
    def max_length(self) -> int:
        """The most tokens that a sequence may have, with its prompt."""
        return self._compiled.max_length

    @property
    def tokenizer_json(self) -> str | None:
        """The tokenizer that `compile` was given, for `tokenizers.Tokenizer.from_str`."""
        return self._compiled.tokenizer or None

    @property
    def takes_tokens(self) -> bool:
        """Whether the input is token ids, and not features such as Whisper's."""
        return self._compiled.takes_tokens

    def generate(
        self,
        /,
        inputs: Any = None,
        generation_config: Any = None,
        *,
        attention_mask: Any = None,
        streamer: Any = None,
        **settings: Any,
    ) -> Any:
        """Continues each sequence of a batch, as transformers' `generate` does.

        Args:
            inputs: Token ids of shape (batch, length), or Whisper's features. They may also be
                passed as `input_ids` or `input_features`.
            generation_config: A `GenerationConfig`, whose settings come before the model's own.
            attention_mask: 0 at padding and 1 elsewhere.
            streamer: Its `put` gets the prompt and then each new token, and its `end` is called.
            **settings: `max_new_tokens`, `do_sample` and the others of docs/generation.md.

        Returns:
            The sequences: a torch tensor if the input is one, and otherwise a NumPy array.

        Raises:
            UnsupportedError: An argument, or a setting of the model's, is not implemented.
            InputError: An argument does not fit, or a sequence would pass `max_length`.
        """
        if streamer is not None and not (hasattr(streamer, "put") and hasattr(streamer, "end")):
            raise _core.InputError("streamer must have the methods put and end.")
        try:
            name = "input_ids" if self.takes_tokens else "input_features"
            given = [each for each in (inputs, settings.pop(name, None)) if each is not None]
            if len(given) != 1:
                raise _core.InputError(f"generate takes {name} once, first or by name.")
            config = {} if generation_config is None else config_of(generation_config)
            result = self._compiled.generate(
                _array(given[0], name),
                _array(attention_mask, "attention_mask"),
                as_json(config),
                as_json(settings),
                None if streamer is None else streamer.put,
            )
        finally:
            # After an error too, or a thread that reads from the streamer would wait for ever.
            if streamer is not None:
                streamer.end()
        return GeneratorOutput(*result) if isinstance(result, tuple) else result

    def profile(self, inputs: Any) -> str:
        """A table of each step's time, GFLOP/s and GB/s for a token after this input."""
        return self._compiled.profile(_array(inputs, "inputs"))

    def explain(self) -> str:
        """The precision with its measured error, and each method's steps with their kernels."""
        return self._compiled.explain()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, for `fusee.generation.load`, `fusee generate` and C++."""
        self._compiled.save(path)


def compile(
    model: Any,
    max_length: int,
    *,
    tokenizer: Any = None,
    device: Any = None,
    precision: str | None = None,
    tolerance: float | None = None,
    calibration: Iterable[Any] | None = None,
    threads: int | None = None,
    check: bool = True,
) -> Generator:
    """Compiles a transformers model for generation, with a snapshot of its weights and settings.

    Args:
        model: A decoder-only or encoder-decoder model that has `generate`.
        max_length: The most tokens that a sequence may have, with its prompt. It costs nothing
            until they are asked for.
        tokenizer: One of transformers' or tokenizers', to be saved for `fusee generate`.
        device: `"cpu"` (the default) or `"reference"`, wherever the model is.
        precision: As for `fusee.compile`.
        tolerance: As for `fusee.compile`. It needs `calibration`.
        calibration: Typical prompts, each as `generate` takes it, to measure a lower precision on.
        threads: By default, the physical cores that the process may use.
        check: Whether to compare each compiled method with eager, as `fusee.compile` does.

    Raises:
        UnsupportedError: The model needs operators or a kind of cache that Fusee lacks.
        InputError: The model cannot generate, or an option does not fit.
    """
    options = _options(device, threads, precision, tolerance, calibration)
    if not isinstance(max_length, Integral) or not 2 <= int(max_length) <= 2**31:
        raise _core.InputError(f"max_length must be from 2 to 2**31, not {max_length!r}.")
    if find_spec("torch") is None or find_spec("transformers") is None:
        raise _core.Error("Compiling needs PyTorch: pip install 'fusee[torch]' transformers.")
    from fusee.generation._methods import Methods

    with progress("Compiling"):
        methods = Methods(model)
        settings = settings_of(methods.model, int(max_length), methods.pads_cache)
        texts = [("settings", json.dumps(settings))]
        if tokenizer is not None:
            texts.append(("tokenizer", tokenizer_text(tokenizer)))
        return Generator(
            _core.compile_generator(methods.capture(check, options[1]), texts, *options)
        )


def load(
    path: str | os.PathLike[str],
    *,
    device: Any = None,
    precision: str | None = None,
    tolerance: float | None = None,
    calibration: Iterable[Any] | None = None,
    threads: int | None = None,
) -> Generator:
    """Opens a file that `Generator.save` wrote, with no need of PyTorch.

    The options are those of `fusee.load`.

    Raises:
        FormatError: The file is bad, or holds a plain model.
        Error: The file cannot be read.
    """
    return Generator(
        _core.load_generator(path, *_options(device, threads, precision, tolerance, calibration))
    )


def _options(
    device: Any, threads: int | None, precision: Any, tolerance: Any, calibration: Any
) -> tuple[str, int, str, float | None, Iterator[Any] | None]:
    if str(device).startswith("cuda"):
        raise _core.UnsupportedError('A generator cannot run on a GPU yet. Use the device "cpu".')
    tolerance = tolerance_value(tolerance)
    precision = precision_name(precision, tolerance, calibration is not None)
    if tolerance is not None and calibration is None:
        raise _core.InputError("A tolerance needs typical prompts, so give them as calibration.")
    prompts = None if calibration is None else map(_prompt, each_of(calibration))
    return device_name(device, precision), thread_count(threads), precision, tolerance, prompts


def _prompt(value: Any) -> Any:
    if isinstance(value, Mapping):
        raise _core.InputError("A prompt is a mapping. Give its input_ids or input_features alone.")
    return _array(value, "A prompt")


def _array(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        raise _core.InputError(f"{name} is a mapping. Pass a tokenizer's output as **inputs.")
    if not isinstance(value, (list, tuple)):
        return value
    for row in value:
        _core.refuse_array_subclass(row, f"A row of {name}")
    try:
        return np.asarray(value)
    except ValueError:
        raise _core.InputError(f"The rows of {name} differ in length. Pad them.") from None
