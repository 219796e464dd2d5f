"""Wraps a model's own `forward` as the methods `encode` and `step`, and captures those."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers import PreTrainedModel
from transformers.cache_utils import (
    Cache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
)
from transformers.modeling_outputs import BaseModelOutput

from fusee import _core
from fusee import _torch_private as private
from fusee._capture.driver.build import Snapshots
from fusee._compilation import Compilation
from fusee._options import Options

# The example's sizes. None is 1 and all differ, so that capture takes no two for the same.
_BATCH, _COUNT, _WINDOW, _CAPACITY, _SOURCE = 2, 3, 5, 11, 7


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Writes keys and values into their slots, and shows attention the first `window` of them.

    A sliding layer keeps every position too, and leaves its window to the mask.
    """

    def __init__(self, keys: Tensor, values: Tensor, slots: Tensor, past: Any, window: Any) -> None:
        super().__init__()
        self._keys, self._values, self._slots = keys, values, slots
        self._length, self._window = past, window
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self._length = self._length + keys.shape[2]
        self.keys = self._keys.index_copy_(2, self._slots, keys).narrow(2, 0, self._window)
        self.values = self._values.index_copy_(2, self._slots, values).narrow(2, 0, self._window)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length

    def get_mask_sizes(self, *_: Any) -> tuple[Any, int]:
        return self._window, 0


def _filled(keys: Tensor, values: Tensor) -> Any:
    layer = DynamicLayer()
    layer.keys, layer.values, layer.is_initialized = keys, values, True
    layer.get_seq_length = lambda: keys.shape[2]
    return layer


def _pairs(tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def _tensors(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _cache_of(outputs: Any) -> Any:
    """It has more than one name among transformers' releases and models."""
    return next((value for value in outputs.values() if isinstance(value, Cache)), None)


class Methods(nn.Module):
    """A model as a generator calls it. docs/generation.md describes the methods."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model = private.uncompiled(model)
        if not isinstance(model, PreTrainedModel) or not model.can_generate():
            raise _core.InputError(
                f"A {type(model).__name__} cannot generate. Pass a transformers model with a "
                "language head, such as one from AutoModelForCausalLM."
            )
        _refuse_own_loop(model)
        if model.training:
            raise _core.InputError("The model is in training mode. Call .eval() before compiling.")
        self.training = False
        self.model = model
        self.parameter_names = set(inspect.signature(model.forward).parameters)
        self.has_encoder = model.config.is_encoder_decoder
        self.takes_tokens = model.main_input_name == "input_ids"
        # This is transformers' mark for code that works with its static cache, as it must here.
        self.pads_cache = bool(getattr(model, "_can_compile_fullgraph", False))

    def encode(self, inputs: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
        """Of the decoder, only cross-attention's keys and values are kept, and so computed."""
        outputs = self._first_call(inputs, *mask)
        cross = _tensors(_cache_of(outputs).cross_attention_cache)
        return (*cross, outputs.encoder_last_hidden_state, *mask)

    def step(
        self,
        tokens: Tensor,
        positions: Tensor,
        slots: Tensor,
        mask: Tensor,
        cache: list[Tensor],
        encoded: list[Tensor],
    ) -> Tensor:
        window = mask.shape[1]
        past = slots[0] if self.pads_cache else window - tokens.shape[1]
        layers = [_Layer(keys, values, slots, past, window) for keys, values in _pairs(cache)]
        for layer, slides in zip(layers, self.sliding, strict=True):
            layer.is_sliding = slides
        state = Cache(layers=layers)
        if self.has_encoder:
            cross = Cache(layers=[_filled(*pair) for pair in _pairs(encoded[: len(cache)])])
            state = EncoderDecoderCache(state, cross)
            states, *source_mask = encoded[len(cache) :]
            arguments = {
                "decoder_input_ids": tokens,
                "decoder_attention_mask": mask,
                "encoder_outputs": BaseModelOutput(last_hidden_state=states),
                "attention_mask": source_mask[0] if source_mask else None,
            }
        else:
            arguments = {"input_ids": tokens, "attention_mask": mask}
            if "position_ids" in self.parameter_names:
                arguments["position_ids"] = positions
        if "logits_to_keep" in self.parameter_names:
            arguments["logits_to_keep"] = 1
        arguments["cache" if "cache" in self.parameter_names else "past_key_values"] = state
        logits: Tensor = self.model(**arguments, use_cache=True, return_dict=True).logits
        return logits[:, -1].float()

    def capture(self, is_checked: bool, threads: int) -> list[tuple[str, _core.Lowered]]:
        inputs = self._example()
        cache, encoded = self._examine(inputs)
        batch, count, window, capacity = map(Dim, ("batch", "count", "window", "capacity"))
        source = Dim("source") if self.takes_tokens else None
        tokens = torch.zeros(_BATCH, _COUNT, dtype=torch.int64)
        mask = torch.ones(_BATCH, _WINDOW, dtype=torch.int64)
        example = (tokens, tokens.clone(), torch.arange(_COUNT), mask, cache, encoded)
        sizes = (
            *[{0: batch, 1: count}] * 2,
            {0: count},
            {0: batch, 1: window},
            [{0: batch, 2: capacity}] * len(cache),
            [{0: batch, 2 if each.dim() == 4 else 1: source} for each in encoded],
        )
        snapshots = Snapshots()

        def lowered(method: Any, example: tuple[Any, ...], sizes: Any) -> _core.Lowered:
            options = Options.of(sizes, "cpu", threads=threads or None)
            compilation = Compilation(method, example, {}, options, snapshots)
            if is_checked:
                compilation.checked()
            return compilation.program.lowered

        methods = [("step", lowered(self.step, example, sizes))]
        if self.has_encoder:
            shapes = [{0: batch, 1: source}] * len(inputs)
            methods.append(("encode", lowered(self.encode, inputs, shapes)))
        return methods

    def _example(self) -> tuple[Tensor, ...]:
        if self.takes_tokens:
            # The rows differ in their last token alone, for `_refuse_looking_ahead`.
            ids = torch.ones(_BATCH, _SOURCE, dtype=torch.int64)
            ids[-1, -1] = 0
            return ids, torch.ones_like(ids)
        config, encoder = self.model.config, self.model.get_encoder()
        frames = config.max_source_positions * encoder.conv1.stride[0] * encoder.conv2.stride[0]
        return (torch.zeros(_BATCH, config.num_mel_bins, frames, dtype=self.model.dtype),)

    def _first_call(self, inputs: Tensor, mask: Tensor | None = None) -> Any:
        arguments = {self.model.main_input_name: inputs, "attention_mask": mask}
        if self.has_encoder:
            arguments["decoder_input_ids"] = torch.zeros(inputs.shape[0], 1, dtype=torch.int64)
        return self.model(**arguments, use_cache=True, return_dict=True)

    def _examine(self, inputs: tuple[Tensor, ...]) -> tuple[list[Tensor], list[Tensor]]:
        """Examples of the cache and of what the encoder gives, from one eager call."""
        with torch.no_grad():
            outputs = self._first_call(*(each[:1] if self.has_encoder else each for each in inputs))
        cache, encoded = _cache_of(outputs), []
        if isinstance(cache, EncoderDecoderCache):
            encoded = [*_tensors(cache.cross_attention_cache)] if self.has_encoder else []
            cache = cache.self_attention_cache
        layers = getattr(cache, "layers", None) or [cache]
        for layer in layers:
            if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) or layer.keys is None:
                raise _core.UnsupportedError(
                    "Generation needs a cache of keys and values in every layer, but the model "
                    f"keeps a {type(layer).__name__}."
                )
        self.sliding = [layer.is_sliding for layer in layers]
        if self.has_encoder:
            encoded += [outputs.encoder_last_hidden_state, *inputs[1:]]
        elif len(layers) > 1:
            _refuse_looking_ahead(layers[1].values)
        return (
            [x.new_zeros(_BATCH, x.shape[1], _CAPACITY, x.shape[3]) for x in _tensors(cache)],
            [x.new_zeros(_BATCH, *x.shape[1:]) for x in encoded],
        )


def _refuse_looking_ahead(values: Tensor) -> None:
    """A prompt goes in pieces, which is right only if no token depends on a later one.

    `values` are the second layer's, the first that attention bears on, for the example's rows.
    """
    first, second = values[:, :, :-1].double()
    rounding = max(1e-4, 4 * torch.finfo(values.dtype).eps)
    if (first - second).norm() > rounding * first.norm():
        raise _core.UnsupportedError(
            "Generation needs causal attention, but the model's tokens attend to later ones."
        )


def _refuse_own_loop(model: Any) -> None:
    """What an overridden `generate` adds would be lost, and only Whisper's is known here."""
    from transformers import GenerationMixin

    if model.config.model_type == "whisper" and model.config.is_encoder_decoder:
        return
    name = type(model).__name__
    if type(model).generate is not GenerationMixin.generate:
        raise _core.UnsupportedError(f"{name} has a generate of its own, which Fusee lacks.")
    if model.main_input_name != "input_ids":
        raise _core.UnsupportedError(f"{name} takes {model.main_input_name}, not input_ids.")
