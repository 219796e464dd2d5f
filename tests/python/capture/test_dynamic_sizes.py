import cProfile
import math
import pstats

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_same_call, captured, compiled_and_checked, line_of
from torch import nn, randn
from torch.export import Dim

import fusee

FUNCTIONS = {
    "branch_on_one": lambda x: x * 2 if x.shape[0] > 1 else x - 1,
    "branch_on_parity": lambda x: x * 2 if x.shape[1] % 2 else x - 1,
    "two_branches": lambda x: (x * 2 if x.shape[0] == 1 else x) + (1 if x.shape[1] > 5 else 2),
    "builtin_min": lambda x: x[:, : min(x.shape[1], 3)],
    "len": lambda x: x.view(len(x), -1, 1) * len(x),
    "squeeze": lambda x: x.squeeze(),
    "squeeze_one_axis": lambda x: x.squeeze(0).softmax(0),
    "slices": lambda x: (x[:, :3], x[:, -2:], x[1:], x[:, 1:-1], x[:, ::2], x[-1]),
    "broadcast_slices": lambda x: x[:1] * x[:, -1:] + x,
    "single_slices_past_the_end": lambda x: (x[:, 2:3], x[-2:-1]),
    "transposed_reshape": lambda x: x.t().reshape(-1) + x.t().contiguous().flatten(),
    "float_of_sizes": lambda x: x * x.shape[1] ** -0.5 + x.shape[0] / x.shape[1],
    "tensor_of_sizes": lambda x: torch.tensor([x.shape[0], 2 * x.shape[1]]),
    "factories": lambda x: torch.arange(x.shape[1]) + x.new_ones(x.shape[0], 1),
    "concatenation": lambda x: torch.cat([x, x[:, :1]], dim=1).mean(0),
    "evenly_spaced": lambda x: x * torch.linspace(-1, 2, x.shape[1]),
    "padding": lambda x: F.pad(x, (1, -x.shape[1] % 4, 2, -1)),
    "inferred_size": lambda x: F.pad(x, (0, 1)).repeat(1, 6).view(-1, 3, x.shape[1] + 1),
    "product": lambda x: x @ x.t(),
    "scaled_size": lambda x: F.interpolate(x[None], scale_factor=1.5),
}
SHAPES = [(1, 4), (1, 1), (2, 1), (2, 4), (3, 7), (1, 9), (6, 6)]


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_batch_of_one_generalises(function):
    compiled_and_checked(function, *((randn(shape),) for shape in SHAPES), dynamic=True)


def test_a_larger_example_serves_sizes_of_one():
    for name in ("branch_on_one", "squeeze"):
        calls = ((randn(shape),) for shape in reversed(SHAPES))
        compiled_and_checked(FUNCTIONS[name], *calls, dynamic=True)


def test_an_empty_example_generalises_and_an_empty_batch_is_served():
    layer = nn.Linear(4, 3).eval()
    compiled_and_checked(layer, (randn(0, 4),), (randn(5, 4),), dynamic=True)
    compiled_and_checked(layer, (randn(1, 4),), (randn(0, 4),), dynamic=True)


def test_a_branch_on_emptiness_is_guarded():
    model = fusee.compile(lambda x: x.sum() if len(x) else x.sum() - 1, (randn(2),), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(0))


def test_sizes_that_are_equal_by_chance_are_not_tied():
    calls = (randn(3, 3), randn(3, 3)), (randn(2, 4), randn(4, 5))
    compiled_and_checked(lambda a, b: a @ b, *calls, dynamic=True)


def test_either_of_two_ones_may_broadcast():
    calls = [(randn(a, 4), randn(b, 4)) for a, b in [(1, 1), (3, 3), (5, 1), (1, 5)]]
    model = compiled_and_checked(lambda a, b: a + b, *calls, dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(2, 4), randn(3, 4))


def test_in_a_large_model_a_condition_may_serve_the_whole_batch():
    layers = nn.Sequential(*(nn.Tanh() for _ in range(120))).eval()
    calls = [(randn(a, 4), randn(b, 4)) for a, b in [(1, 1), (3, 3), (5, 1), (1, 5)]]
    compiled_and_checked(lambda x, style: layers(x) * style, *calls, dynamic=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.roll(2, 1).flip(0),
        lambda x: F.scaled_dot_product_attention(x, x, x),
    ],
)
def test_any_size_may_be_zero(function):
    shapes = [(1, 3, 4), (0, 3, 4), (2, 0, 4), (2, 5, 4)]
    compiled_and_checked(function, *((randn(shape),) for shape in shapes), dynamic=True)


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_a_pool_needs_one_variant_for_all_sizes(pool):
    def pooled(x):
        return pool(x, 3, stride=2, padding=1, ceil_mode=True)

    assert len(captured(pooled, randn(1, 2, 8, 8), dynamic=True).traces) == 1


def test_a_reshape_that_is_a_view_at_some_sizes_alone_is_written_through_at_those():
    def writing(x):
        base = x * 2
        base.t().reshape(-1).add_(1)
        return base

    compiled_and_checked(writing, *((randn(shape),) for shape in SHAPES), dynamic=True)


def test_a_fixed_size_is_checked_and_its_line_is_reported():
    def unrolled(x):
        rows = range(x.shape[0])
        return sum(x[row] for row in rows)

    model = compiled_and_checked(unrolled, (randn(3, 2),), (randn(3, 5),), dynamic=True)
    assert line_of(unrolled, 1) in model.explain()
    with pytest.raises(fusee.InputError, match=r"x has shape \(4, 2\)"):
        model(randn(4, 2))


def test_past_the_limit_on_variants_a_size_is_refused_and_never_wrong():
    def stepwise(x):
        steps = 0
        while steps < x.shape[0]:
            steps += 1
        return x * steps

    model = compiled_and_checked(stepwise, (randn(1),), (randn(2),), (randn(5),), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(50))


def test_a_branch_with_other_results_is_refused():
    model = fusee.compile(lambda x: x if x.shape[0] < 3 else (x, x), (randn(2),), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(3))


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention_serves_every_batch_and_length(need_weights):
    attend = nn.MultiheadAttention(8, 2, batch_first=True).eval()

    def attention(x, padding):
        return attend(x, x, x, key_padding_mask=padding, need_weights=need_weights)

    calls = [(randn(b, n, 8), torch.arange(n).expand(b, n) > 2) for b, n in SHAPES]
    compiled_and_checked(attention, *calls, dynamic=True)


def test_transformer_layers_serve_every_batch_and_length():
    layer = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True).eval()
    calls = [(randn(b, n, 8), randn(b, 10 - n, 8)) for b, n in SHAPES]
    compiled_and_checked(layer, *calls, dynamic=True)


def test_a_convolutional_network_serves_every_image_size():
    network = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, stride=2), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.MaxPool2d(2, padding=1, ceil_mode=True), nn.Conv2d(4, 4, 3, padding="same")),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    ).eval()
    shapes = [(1, 3, 16, 16), (3, 3, 3, 3), (2, 3, 11, 22)]
    model = compiled_and_checked(network, *((randn(shape),) for shape in shapes), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(1, 3, 2, 8))


def pair(x, extra):
    return x.sum(0) + extra["y"].sum(0)


BATCH = Dim("batch", max=8)


@pytest.mark.parametrize(
    "dynamic",
    [
        {"x": {0: BATCH}, "extra": {"y": {0: 2 * BATCH + 1}}},
        ((BATCH, None), {"y": [2 * BATCH + 1, Dim.STATIC]}),
    ],
)
def test_a_dynamic_shapes_value_sets_ranges_and_relations(dynamic):
    calls = [(randn(n, 4), {"y": randn(2 * n + 1, 4)}) for n in (1, 2, 8)]
    model = compiled_and_checked(pair, *calls, dynamic=dynamic)
    for x, y in [((9, 4), (19, 4)), ((2, 4), (4, 4)), ((2, 3), (5, 3))]:
        with pytest.raises(fusee.InputError):
            model(randn(x), {"y": randn(y)})


def test_hints_and_collections_are_dynamic_shapes_values_too():
    x, y = randn(1, 4), randn(2, 4)
    collection = torch.export.ShapesCollection()
    collection[x] = {0: Dim.DYNAMIC}
    for dynamic in ({"x": (Dim.AUTO, Dim.AUTO), "extra": None}, collection):
        model = fusee.compile(pair, (x, {"y": y}), dynamic=dynamic)
        assert_same_call(model, pair, randn(5, 4), {"y": y})


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ({"z": {0: BATCH}}, "names 'z'"),
        ({"x": {2: BATCH}}, "x, which has 2 axes"),
        ({"x": {0: Dim("big", min=5)}}, "outside the range"),
        ({"x": {1: BATCH}}, f"axis 1 of x varies, but the model fixes it.*{line_of(pair, 1)}"),
        ({"x": {0: BATCH}, "extra": {"y": {0: BATCH}}}, "does not fit batch"),
    ],
)
def test_a_dynamic_shapes_value_that_does_not_fit_is_refused(dynamic, message):
    with pytest.raises(fusee.InputError, match=message):
        fusee.compile(pair, (randn(2, 4), {"y": randn(3, 4)}), dynamic=dynamic)


def test_composites_that_pytorch_defines_for_fixed_sizes():
    def function(x):
        order = x.argsort(1)
        taken = x.take_along_dim(order, 1), x.take_along_dim(order[:1], -1), x.take_along_dim(order)
        return taken, x.take_along_dim(order * 3 - 7, 1), torch.kron(x, x[0])

    compiled_and_checked(function, (torch.randn(4, 3),), (torch.randn(2, 5),), dynamic=True)


def test_an_operator_without_a_dynamic_form_fixes_its_own_sizes():
    calls = (torch.randn(4, 3),), (torch.randn(2, 3),)
    model = compiled_and_checked(lambda x: torch.vander(x.sum(0)), *calls, dynamic=True)
    with pytest.raises(fusee.InputError, match="Dimension 1 is fixed"):
        model(torch.randn(4, 5))


@pytest.mark.parametrize(
    "function",
    [
        torch.logaddexp,
        F.cosine_similarity,
        lambda a, b: a.expand(torch.broadcast_shapes(a.shape, b.shape)),
        lambda a, b: torch.distributions.Normal(a, b.exp(), validate_args=False).log_prob(a * b),
    ],
)
def test_pytorchs_own_python_broadcasts_a_size_of_one_and_fixes_no_other(function):
    calls = (randn(4, 1), randn(1, 3)), (randn(2, 1), randn(1, 5))
    compiled_and_checked(function, *calls, dynamic=True)


def test_padding_to_a_multiple_keeps_sizes_simple_however_often_it_is_done():
    def function(x):
        for _ in range(8):
            amount = max((math.ceil(x.shape[-1] / 2) - 1) * 2 + 3 - x.shape[-1], 0)
            x = F.avg_pool1d(F.pad(x, (amount // 2, amount - amount // 2)), 3, 2)
        return x

    compiled_and_checked(function, *((randn(1, 2, n),) for n in (512, 777, 3)), dynamic=True)


def test_a_probe_for_huge_sizes_gives_up():
    def function(x):
        if x.shape[0] > 1_000_000:
            return torch.cat([part.softmax(-1) for part in x.split(16)])
        return x.softmax(-1)

    model = compiled_and_checked(function, (randn(4, 8),), (randn(99, 3),), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(randn(1_000_001, 1))


def test_a_large_model_with_many_branches_gets_a_few_variants_for_the_roundest_sizes():
    def function(x):
        for step in range(5):
            x = F.pad(x, (0, 1)) if x.shape[-1] % 2 else x
            x = F.avg_pool1d(x, 2)
            for _ in range(25):
                x = x + step
        return x

    lengths = (128, 32 * 5, 16 * 7, 8 * 13)
    compiled_and_checked(function, *((randn(1, n),) for n in lengths), dynamic=True)
    assert len(captured(function, randn(1, 128), dynamic=True).traces) == 4


def test_a_loop_that_fills_a_tensor_is_captured_in_steps_of_equal_cost():
    def cost(length):
        def function(x):
            out = torch.zeros(x.shape)
            for at in range(1, length):
                out[:, at] = torch.tanh(out[:, at - 1] + x[:, at])
            return out

        profile = cProfile.Profile()
        profile.runcall(captured, function, randn(2, length, 4))
        return pstats.Stats(profile).total_calls

    cost(3)
    assert cost(200) < 11 * cost(20)
