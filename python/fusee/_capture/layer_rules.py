"""Result shapes of the less common layers, for dynamic sizes.

These serve the same end as `shape_rules`, and give a shape for each of an operator's results.
"""

from collections import Counter
from collections.abc import Callable
from math import prod
from typing import Any

import torch

from fusee._capture import shape_rules
from fusee._capture.shape_rules import Arguments, Shape, broadcast, per_axis, same, windows
from fusee._capture.traced import Size

Rule = Callable[[Arguments], list[Shape]]


def _shape(arguments: Arguments, name: str | None = None) -> Shape:
    """Of the argument with this name, or else of the first."""
    value = arguments[name] if name else next(iter(arguments.values()))
    return tuple(value.layout.shape)


def _transposed_convolution(arguments: Arguments) -> list[Shape]:
    x, weight = _shape(arguments), _shape(arguments, "weight")
    rank = len(weight) - 2
    same(x[-rank - 1], weight[0])
    names = ("stride", "padding", "dilation", "output_padding")
    sizes = [
        (size - 1) * stride - 2 * padding + dilation * (taps - 1) + extra + 1
        for size, taps, stride, padding, dilation, extra in zip(
            x[-rank:], weight[2:], *(per_axis(arguments[n], rank) for n in names), strict=True
        )
    ]
    return [(*x[: -rank - 1], weight[1] * arguments["groups"], *sizes)]


def _convolution(arguments: Arguments) -> list[Shape]:
    if arguments["transposed"]:
        return _transposed_convolution(arguments)
    return [shape_rules.convolution(arguments)]


def _twice(rule: shape_rules.Rule) -> Rule:
    return lambda arguments: [rule(arguments)] * 2


def _with_sizes(sizes: list[Size], x: Shape) -> list[Shape]:
    return [(*x[: -len(sizes)], *sizes)]


def _scaled(size: Size, factor: float) -> Size:
    return size * int(factor) if float(factor).is_integer() else torch.sym_int(size * factor)


def _resize(arguments: Arguments) -> list[Shape]:
    x = _shape(arguments)
    sizes = arguments["output_size"] or list(map(_scaled, x[2:], arguments["scale_factors"]))
    return _with_sizes(sizes, x)


def _grid_sample(arguments: Arguments) -> list[Shape]:
    x, grid = _shape(arguments), _shape(arguments, "grid")
    same(grid[-1], len(x) - 2)
    return [(same(x[0], grid[0]), x[1], *grid[1:-1])]


def _affine_grid(arguments: Arguments) -> list[Shape]:
    batch, _, *sizes = arguments["size"]
    for size, wanted in zip(_shape(arguments), (batch, len(sizes), len(sizes) + 1), strict=True):
        same(size, wanted)
    return [(batch, *sizes, len(sizes))]


def _patch_count(sizes: Any, arguments: Arguments) -> Size:
    names = ("kernel_size", "stride", "padding", "dilation")
    return prod(map(windows, sizes, *(per_axis(arguments[name], 2) for name in names)))


def _unfold(arguments: Arguments) -> list[Shape]:
    x, taps = _shape(arguments), prod(per_axis(arguments["kernel_size"], 2))
    return [(*x[:-3], x[-3] * taps, _patch_count(x[-2:], arguments))]


def _fold(arguments: Arguments) -> list[Shape]:
    x, sizes = _shape(arguments), per_axis(arguments["output_size"], 2)
    same(x[-1], _patch_count(sizes, arguments))
    return [(*x[:-2], x[-2] // prod(per_axis(arguments["kernel_size"], 2)), *sizes)]


def _pixel_shuffle(arguments: Arguments) -> list[Shape]:
    (*batch, c, h, w), factor = _shape(arguments), arguments["upscale_factor"]
    return [(*batch, c // factor**2, h * factor, w * factor)]


def _pixel_unshuffle(arguments: Arguments) -> list[Shape]:
    (*batch, c, h, w), factor = _shape(arguments), arguments["downscale_factor"]
    return [(*batch, c * factor**2, h // factor, w // factor)]


def _unchanged(arguments: Arguments) -> list[Shape]:
    return [_shape(arguments)]


def _glu(arguments: Arguments) -> list[Shape]:
    x = list(_shape(arguments))
    x[arguments["dim"]] //= 2
    return [tuple(x)]


def _states(arguments: Arguments) -> list[Shape]:
    states = arguments["hx"]
    return [each.layout.shape for each in (states if isinstance(states, list) else [states])]


def _recurrent_layers(arguments: Arguments) -> list[Shape]:
    x, states = _shape(arguments), _states(arguments)
    same(x[2], arguments["params"][0].layout.shape[1])
    for state in states:
        same(state[1], x[0 if arguments["batch_first"] else 1])
    return [(*x[:2], states[0][2] * (2 if arguments["bidirectional"] else 1)), *states]


def _recurrent_cell(arguments: Arguments) -> list[Shape]:
    x, (_, features), (_, width) = (_shape(arguments, n) for n in ("input", "w_ih", "w_hh"))
    same(x[1], features)
    return [(same(state[0], x[0]), same(state[1], width)) for state in _states(arguments)]


def _einsum(arguments: Arguments) -> list[Shape]:
    terms, arrow, result = arguments["equation"].replace(" ", "").partition("->")
    sizes: dict[str, Size] = {}
    ellipsis: Shape = ()
    for term, tensor in zip(terms.split(","), arguments["tensors"], strict=True):
        (head, _, tail), shape = term.partition("..."), tensor.layout.shape
        end = len(shape) - len(tail)
        ellipsis = broadcast(ellipsis, shape[len(head) : end])
        for label, size in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            sizes[label] = shape_rules.broadcast_size(sizes.get(label, 1), size)
    if not arrow:
        once = (label for label, n in Counter(terms).items() if n == 1 and label.isalpha())
        result = "..." + "".join(sorted(once))
    head, dots, tail = result.partition("...")
    return [(*map(sizes.get, head), *(ellipsis if dots else ()), *map(sizes.get, tail))]


def _bilinear(arguments: Arguments) -> list[Shape]:
    a, b, weight = (_shape(arguments, name) for name in ("input1", "input2", "weight"))
    same(a[-1], weight[1])
    same(b[-1], weight[2])
    return [(*map(same, a[:-1], b[:-1]), weight[0])]


def _grouped_product(arguments: Arguments) -> list[Shape]:
    a, b = _shape(arguments), _shape(arguments, "mat2")
    same(a[-1], b[-2])
    batch = a[:1] if len(a) == len(b) == 3 else ()
    groups = arguments["offs"].layout.shape if len(a) == len(b) == 2 else batch
    return [(*groups, a[-2], b[-1])]


def _distances(arguments: Arguments) -> list[Shape]:
    a, b = _shape(arguments, "x1"), _shape(arguments, "x2")
    same(a[-1], b[-1])
    return [(*broadcast(a[:-2], b[:-2]), a[-2], b[-2])]


def _fourier(arguments: Arguments) -> list[Shape]:
    x = list(_shape(arguments))
    if arguments.get("onesided"):
        x[arguments["dim"][-1]] = x[arguments["dim"][-1]] // 2 + 1
    if "last_dim_size" in arguments:
        x[arguments["dim"][-1]] = arguments["last_dim_size"]
    return [tuple(x)]


def _hop(arguments: Arguments) -> Size:
    return arguments["hop_length"] or arguments["n_fft"] // 4


def _short_time(arguments: Arguments) -> list[Shape]:
    (*batch, length), points = _shape(arguments), arguments["n_fft"]
    given = (arguments["self"], arguments["window"])
    is_complex = any(each.layout.dtype.is_complex for each in given if each is not None)
    onesided = not is_complex if arguments["onesided"] is None else arguments["onesided"]
    as_complex = is_complex if arguments["return_complex"] is None else arguments["return_complex"]
    frames = windows(length, points, _hop(arguments), 0, 1)
    return [
        (*batch, points // 2 + 1 if onesided else points, frames, *(() if as_complex else (2,)))
    ]


def _inverse_short_time(arguments: Arguments) -> list[Shape]:
    (*batch, bins, frames), points = _shape(arguments), arguments["n_fft"]
    torch._check((bins == points) | (bins == points // 2 + 1))
    whole = (frames - 1) * _hop(arguments) + (points % 2 if arguments["center"] else points)
    return [(*batch, whole if arguments["length"] is None else arguments["length"])]


def _layer_norm(arguments: Arguments) -> list[Shape]:
    x, count = shape_rules.trailing_norm(arguments), len(arguments["normalized_shape"])
    return [x, *[x[:-count] + (1,) * count] * 2]


def _square(arguments: Arguments) -> Shape:
    *batch, rows, columns = _shape(arguments)
    return (*batch, *[same(rows, columns)] * 2)


_RESIZES = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_lanczos2d_aa
"""
_CELLS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_RANKS = (1, 2, 3)

# By the operator's name, with or without its overload.
_RULES: dict[str, Rule] = {
    "convolution": _convolution,
    "_convolution": _convolution,
    **{f"conv_transpose{rank}d": _transposed_convolution for rank in _RANKS},
    **{f"max_pool{rank}d_with_indices": _twice(shape_rules.pool(rank)) for rank in _RANKS},
    **{f"adaptive_max_pool{rank}d": _twice(shape_rules.adaptive_pool(rank)) for rank in _RANKS},
    **dict.fromkeys(
        ("max_unpool2d", "max_unpool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
        lambda arguments: _with_sizes(arguments["output_size"], _shape(arguments)),
    ),
    **dict.fromkeys(_RESIZES.split(), _resize),
    **dict.fromkeys(("grid_sampler", "grid_sampler_2d", "grid_sampler_3d"), _grid_sample),
    "affine_grid_generator": _affine_grid,
    "im2col": _unfold,
    "col2im": _fold,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    **dict.fromkeys(("channel_shuffle", "prelu", "_weight_norm"), _unchanged),
    "glu": _glu,
    "native_layer_norm": _layer_norm,
    **{f"{cell}.input": _recurrent_layers for cell in _CELLS},
    **{f"{cell}_cell": _recurrent_cell for cell in _CELLS},
    "einsum": _einsum,
    "_grouped_mm": _grouped_product,
    "bilinear": _bilinear,
    **dict.fromkeys(("cdist", "_cdist_forward"), _distances),
    **dict.fromkeys(("_fft_r2c", "_fft_c2r", "_fft_c2c"), _fourier),
    "stft.default": _short_time,
    "istft": _inverse_short_time,
    **dict.fromkeys(
        ("linalg_inv", "linalg_cholesky", "linalg_matrix_power", "linalg_matrix_exp"),
        lambda arguments: [_square(arguments)],
    ),
    "linalg_det": lambda arguments: [_square(arguments)[:-2]],
    "linalg_slogdet": _twice(lambda arguments: _square(arguments)[:-2]),
}


def find(operator: Any) -> Rule | None:
    if operator._schema.is_mutable:
        return None
    return _RULES.get(operator.__name__) or _RULES.get(operator.overloadpacket.__name__)
