"""Seeded inputs. Each maker takes a batch size and a scale, from which its other sizes follow."""

from collections.abc import Callable

import torch

Inputs = dict[str, torch.Tensor]
Maker = Callable[[int, int], Inputs]

VOCABULARY = 99
SIDE = 32
MEL_BINS = 16
IMAGE_TOKEN = 3


def _tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(IMAGE_TOKEN + 1, VOCABULARY, (batch, length))


def _mask(batch: int, length: int) -> torch.Tensor:
    """Each row has two more positions of padding than the one before."""
    return (torch.arange(length) < length - 2 * torch.arange(batch)[:, None]).long()


def tokens(batch: int, scale: int) -> Inputs:
    return {"input_ids": _tokens(batch, 7 + 6 * scale)}


def text(batch: int, scale: int) -> Inputs:
    return {**tokens(batch, scale), "attention_mask": _mask(batch, 7 + 6 * scale)}


def target(batch: int, scale: int) -> Inputs:
    return {"decoder_input_ids": _tokens(batch, 4 + scale)}


def image(batch: int, scale: int, side: int = SIDE) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, side + scale * side // 2, side + scale * side)}


def large_image(batch: int, scale: int) -> Inputs:
    return image(batch, scale, 2 * SIDE)


def large_square(batch: int, scale: int) -> Inputs:
    return image(batch, 0, (2 + scale) * SIDE)


def fixed_image(batch: int, _: int) -> Inputs:
    return image(batch, 0)


def video(batch: int, _: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 4, 3, SIDE, SIDE)}


def waveform(batch: int, scale: int) -> Inputs:
    return {"input_values": torch.randn(batch, 400 + 170 * scale)}


def channels_of_sound(batch: int, scale: int) -> Inputs:
    return {"input_values": waveform(batch, scale)["input_values"][:, None]}


def spectrogram(name: str, shape: Callable[[int], tuple[int, int]]) -> Maker:
    return lambda batch, scale: {name: torch.randn(batch, *shape(scale))}


def text_around_image(batch: int, scale: int) -> Inputs:
    inputs = {**text(batch, scale + 1), **fixed_image(batch, scale)}
    inputs["input_ids"][:, 1:5] = IMAGE_TOKEN
    return inputs


def both(first: Maker, second: Maker) -> Maker:
    return lambda batch, scale: {**first(batch, scale), **second(batch, scale)}
