"""Result shapes of common operators, for dynamic sizes.

PyTorch's own rules choose among algorithms and layouts as they go, and each choice costs time and
leaves a guard, such as `batch != 1`, that says nothing about the result. These rules state only
what the operator needs. The same call at the example's sizes supplies the type and the axis order,
and refuses what eager refuses.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusee._capture.nested import leaves
from fusee._capture.sizes import hint
from fusee._capture.traced import Size, Value

Shape = tuple[Size, ...]
Arguments = dict[str, Any]
Rule = Callable[[Arguments], Shape]


def _shape(value: Value) -> Shape:
    return value.layout.shape


def same(a: Size, b: Size) -> Size:
    torch._check(a == b)
    return a if isinstance(a, int) else b


def broadcast_size(a: Size, b: Size) -> Size:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, int) and one == 1:
            return other
    # These comparisons are guards, not checks: with other sizes the broadcast goes another way.
    if hint(a) == hint(b) and a == b:
        return a if isinstance(a, int) else b
    return b if hint(a) == 1 and a == 1 else a if b == 1 else same(a, b)


def broadcast(*shapes: Sequence[Size]) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            result[axis] = broadcast_size(result[axis], shape[axis])
    return tuple(result)


def _fits(shape: Shape, target: Shape) -> None:
    for size, wanted in zip(broadcast(shape, target), target, strict=True):
        same(size, wanted)


def _elementwise(arguments: Arguments) -> Shape:
    tensors = [leaf for leaf in leaves(list(arguments.values())) if isinstance(leaf, Value)]
    return broadcast(*map(_shape, tensors))


def _unchanged(arguments: Arguments) -> Shape:
    return _shape(next(iter(arguments.values())))


def _linear(arguments: Arguments) -> Shape:
    x, weight = _shape(arguments["input"]), _shape(arguments["weight"])
    same(x[-1], weight[-1])
    result = x[:-1] + weight[:-1]
    if arguments["bias"] is not None:
        _fits(_shape(arguments["bias"]), result)
    return result


def _matmul(arguments: Arguments) -> Shape:
    a, b = _shape(arguments["self"]), _shape(arguments["other"])
    same(a[-1], b[-2] if len(b) > 1 else b[0])
    return broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _attention(arguments: Arguments) -> Shape:
    query, key, value = (_shape(arguments[name]) for name in ("query", "key", "value"))
    same(query[-1], key[-1])
    same(key[-2], value[-2])
    if arguments["enable_gqa"]:
        torch._check(query[-3] % key[-3] == 0)
        torch._check(query[-3] % value[-3] == 0)
        batch = (*broadcast(query[:-3], key[:-3], value[:-3]), query[-3])
    else:
        batch = broadcast(query[:-2], key[:-2], value[:-2])
    if arguments["attn_mask"] is not None:
        _fits(_shape(arguments["attn_mask"]), (*batch, query[-2], key[-2]))
    return (*batch, query[-2], value[-1])


def per_axis(values: Any, rank: int) -> list[Size]:
    given = list(leaves(values))
    return given * rank if len(given) == 1 else given


def windows(size: Size, kernel: Size, stride: Size, padding: Size, dilation: Size) -> Size:
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    torch._check(room >= 0)
    return room // stride + 1


def convolution(arguments: Arguments) -> Shape:
    x, weight = _shape(arguments["input"]), _shape(arguments["weight"])
    rank = len(weight) - 2
    same(x[-rank - 1], weight[1] * arguments["groups"])
    if arguments["bias"] is not None:
        same(_shape(arguments["bias"])[0], weight[0])
    padding = arguments["padding"]
    if isinstance(padding, str) and padding == "same":
        return (*x[: -rank - 1], weight[0], *x[-rank:])
    steps = (arguments["stride"], 0 if isinstance(padding, str) else padding, arguments["dilation"])
    sizes = map(windows, x[-rank:], weight[2:], *(per_axis(step, rank) for step in steps))
    return (*x[: -rank - 1], weight[0], *sizes)


def pool(rank: int) -> Rule:
    def rule(arguments: Arguments) -> Shape:
        x, kernel = _shape(arguments["self"]), arguments["kernel_size"]
        steps = (kernel, arguments["stride"] or kernel, arguments["padding"])
        sizes = []
        for size, window, stride, padding, dilation in zip(
            x[-rank:],
            *(per_axis(step, rank) for step in (*steps, arguments.get("dilation", 1))),
            strict=True,
        ):
            overhang = stride - 1 if arguments["ceil_mode"] else 0
            count = windows(size + overhang, window, stride, padding, dilation)
            if arguments["ceil_mode"]:
                # No window starts beyond the input.
                count = torch.sym_min(count, (size + padding - 1) // stride + 1)
            sizes.append(count)
        return (*x[:-rank], *sizes)

    return rule


def adaptive_pool(rank: int) -> Rule:
    return lambda arguments: (
        *_shape(arguments["self"])[:-rank],
        *per_axis(arguments["output_size"], rank),
    )


def _channel_norm(arguments: Arguments) -> Shape:
    x = _shape(arguments["input"])
    for name in ("weight", "bias", "running_mean", "running_var"):
        if arguments.get(name) is not None:
            same(x[1], _shape(arguments[name])[0])
    torch._check(x[1] % arguments.get("num_groups", 1) == 0)
    return x


def trailing_norm(arguments: Arguments) -> Shape:
    x = _shape(arguments["input"])
    for size, wanted in zip(reversed(x), reversed(arguments["normalized_shape"]), strict=False):
        same(size, wanted)
    return x


def _embedding(arguments: Arguments) -> Shape:
    return _shape(arguments["indices"]) + _shape(arguments["weight"])[1:]


def _pad(arguments: Arguments) -> Shape:
    shape, amounts = list(_unchanged(arguments)), arguments["pad"]
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), start=1):
        shape[-back] = shape[-back] + before + after
        if not _is_amount(before) or not _is_amount(after):
            torch._check(shape[-back] >= 0)
    return tuple(shape)


def _is_amount(size: Size) -> bool:
    return isinstance(size, int) and size >= 0


_RULES: dict[str, Rule] = {
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("roll", "flip", "tril", "triu"), _unchanged),
    "linear": _linear,
    "matmul": _matmul,
    "scaled_dot_product_attention": _attention,
    "embedding": _embedding,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), convolution),
    **{f"{kind}_pool{rank}d": pool(rank) for kind in ("max", "avg") for rank in (1, 2, 3)},
    **{f"adaptive_avg_pool{rank}d": adaptive_pool(rank) for rank in (1, 2, 3)},
    **dict.fromkeys(("batch_norm", "group_norm", "instance_norm"), _channel_norm),
    **dict.fromkeys(("layer_norm", "rms_norm"), trailing_norm),
    **dict.fromkeys(("softmax", "_softmax", "log_softmax", "_log_softmax"), _unchanged),
    **dict.fromkeys(("zeros_like", "ones_like", "full_like", "empty_like"), _unchanged),
    **dict.fromkeys(("gelu", "relu6", "hardswish", "cumsum", "clone", "_to_copy"), _unchanged),
    **dict.fromkeys(("__and__", "__or__", "__xor__", "masked_fill"), _elementwise),
}


def find(operator: Any) -> Rule | None:
    """The rule for an operator that returns one new tensor."""
    schema = operator._schema
    if len(schema.returns) != 1 or schema.is_mutable or schema.returns[0].alias_info is not None:
        return None
    rule = _RULES.get(schema.name.removeprefix("aten::"))
    return rule or (_elementwise if torch.Tag.pointwise in operator.tags else None)
