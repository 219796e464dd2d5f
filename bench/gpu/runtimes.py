"""How each runtime is set up and called."""

import copy
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import nn

import fusee
from bench.gpu import device

Inputs = tuple[torch.Tensor, ...]

_MODELS = ("bert", "convnext", "llama", "mobilenet_v2", "resnet", "vit", "whisper")


@dataclass
class Caller:
    """One way to call a runtime."""

    call: Callable[..., torch.Tensor]
    # A peer's graph alone, with no copy of the inputs.
    replay: Callable[[], None] | None = None
    layout: str = ""


class Runtime(ABC):
    name: str
    settings: str

    @abstractmethod
    def __init__(self, module: nn.Module, example: Inputs) -> None:
        """Goes from the module to its first result, which may still be under way."""

    @abstractmethod
    def callers(self) -> list[Caller]:
        """Asked when nothing else uses the GPU. The fastest is raced."""


class Fusee(Runtime):
    name = "fusee"
    settings = "fixed sizes; each call returns a new tensor"

    def __init__(self, module: nn.Module, example: Inputs) -> None:
        self.model = fusee.compile(module, example, device=device.NAME)
        self.model(*example)

    def callers(self) -> list[Caller]:
        return [Caller(self.model)]


class Eager(Runtime):
    name = "eager"
    settings = "CUDA graph, no_grad, cudnn.benchmark, channels_last where that is faster"

    def __init__(self, module: nn.Module, example: Inputs) -> None:
        self.forms = {"": (module, example)}
        if _has_images(module):
            self.forms["channels_last"] = _channels_last(copy.deepcopy(module), example)
        with _masks_as_under_capture():
            for form, inputs in self.forms.values():
                form(*inputs)

    def callers(self) -> list[Caller]:
        with _masks_as_under_capture():
            return [_graphed(*form, layout) for layout, form in self.forms.items()]


class Inductor(Runtime):
    name = "torch.compile"
    settings = "freezing, fixed sizes, CUDA graph, no_grad, cudnn.benchmark, channels_last"

    def __init__(self, module: nn.Module, example: Inputs) -> None:
        # Dynamo reads `freezing` too, and does not see the options given to torch.compile.
        torch._inductor.config.freezing = True
        self.layout = "channels_last" if _has_images(module) else ""
        if self.layout:
            module, example = _channels_last(copy.deepcopy(module), example)
        self.model, self.example = torch.compile(module, dynamic=False), example
        self.model(*example)

    def callers(self) -> list[Caller]:
        torch._inductor.config.freezing = True  # Each thread may have its own settings.
        return [_graphed(self.model, self.example, self.layout)]


RUNTIMES: dict[str, type[Runtime]] = {each.name: each for each in (Fusee, Eager, Inductor)}


def import_compilers(runtimes: list[str]) -> None:
    """So that neither runtime's time to the first result holds them. A fork inherits them."""
    modules = [f"transformers.models.{name}.modeling_{name}" for name in _MODELS]
    modules += ["fusee._compilation", "torch._dynamo"]
    if Inductor.name in runtimes:
        modules += ["torch._inductor.compile_fx"]
    for module in modules:
        importlib.import_module(module)


def _has_images(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Conv2d) for layer in module.modules())


def _channels_last(module: Any, example: Inputs) -> tuple[nn.Module, Inputs]:
    layout = torch.channels_last
    return module.to(memory_format=layout), tuple(x.to(memory_format=layout) for x in example)


def _graphed(model: Callable[..., torch.Tensor], example: Inputs, layout: str) -> Caller:
    """The copy into the graph's inputs also changes their layout. The output is not copied."""
    slots = [x.clone() for x in example]
    replay, output = device.capture(lambda: model(*slots))
    copies = [slot.copy_ for slot in slots]

    def call(*inputs: torch.Tensor) -> torch.Tensor:
        for copy_in, x in zip(copies, inputs, strict=True):
            copy_in(x)
        replay()
        return output

    return Caller(call, replay, layout)


@contextmanager
def _masks_as_under_capture() -> Iterator[None]:
    """transformers reads a mask on the host, to drop one of all ones, unless a graph is being
    captured. The calls that warm up a capture have to take the same path, for the same kernels.
    """
    with mock.patch("transformers.utils.import_utils.is_cuda_stream_capturing") as is_capturing:
        is_capturing.return_value = True
        yield


def leave_out_absent_masks() -> None:
    """When traced or captured, some releases of transformers make a mask of all ones for a model
    that was given none. That would keep the peers from their fastest attention.
    """
    from transformers import masking_utils

    original = masking_utils._ignore_bidirectional_mask_sdpa

    def can_ignore(padding_mask: Any, kv_length: int, local_attention_size: Any = None) -> Any:
        if padding_mask is None and local_attention_size is None:
            return True
        return original(padding_mask, kv_length, local_attention_size)

    masking_utils._ignore_bidirectional_mask_sdpa = can_ignore
