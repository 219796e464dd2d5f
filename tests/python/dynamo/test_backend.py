import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, assert_same_call
from torch import nn


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="fusee", dynamic=dynamic, options=options)


def network():
    layers = nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout(), nn.Linear(8, 3)
    return nn.Sequential(*layers).eval()


def test_the_backend_is_found_with_no_import():
    code = """
import sys, torch
assert "fusee" not in sys.modules
assert torch.compile(lambda x: x * 2 + 1, backend="fusee")(torch.ones(2)).tolist() == [3, 3]
assert "fusee._core" in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error:Fusee leaves", "-c", code], check=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("options", [{}, {"freeze": True, "threads": 1}, {"device": "reference"}])
def test_a_network_is_one_model(models, mode, options):
    module = network()
    model = compiled(module, **options)
    with mode():
        for _ in range(2):
            assert_same_call(model, module, torch.randn(4, 6))
    assert len(models) == 1


def test_each_side_of_a_graph_break_is_compiled(models):
    def function(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y.exp()

    model = compiled(function)
    for sign in (1, -1, 1):
        assert_same_call(model, function, torch.rand(5) * sign)
    assert len(models) == 3


def test_new_sizes_compile_nothing(models):
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model = compiled(lambda x: module(x).flatten(1) / x.shape[1], dynamic=True)
    for batch, length in [(2, 5), (3, 9), (7, 2), (4, 4)]:
        x = torch.randn(batch, length, 8)
        assert_agrees(model(x), module(x).flatten(1) / length)
    assert len(models) == 1


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_attention_layers_are_compiled(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.1, activation, 0.01, True, norm_first).eval()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)

    def function(x, padding, future):
        return (
            layer(x, src_key_padding_mask=padding),
            layer(x, future),
            layer.self_attn(x, x, x, padding, attn_mask=future, average_attn_weights=norm_first),
        )

    padding = torch.arange(5) >= torch.tensor([[5], [2], [0]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)
    assert_same_call(compiled(function), function, torch.randn(3, 5, 8), padding, future)


def test_new_integers_compile_nothing(models):
    def function(x, count, shift):
        return x[:count] + shift, torch.arange(count) * shift, count * x.shape[0]

    model = compiled(function, dynamic=True)
    for length, count, shift in [(9, 3, 4), (12, 5, 70), (8, 7, 2**40), (9, 4, -50)]:
        assert_same_call(model, function, torch.arange(length), count, shift)
    assert len(models) == 1


def test_new_floats_compile_nothing(models):
    def function(x, scale):
        return x * scale + scale / 2, F.layer_norm(x.float(), (3,))

    model = compiled(function, dynamic=True)
    for scale in (0.5, -2.25, 1e-3):
        assert_same_call(model, function, torch.arange(6).view(2, 3), scale)
    assert len(models) == 1


def test_a_float_that_dynamo_fixes_is_followed():
    def function(x, slope, eps):
        return F.layer_norm(F.leaky_relu(x, slope), (3,), eps=eps)

    model = compiled(function, dynamic=True)
    for slope, eps in [(0.5, 0.1), (0.25, 0.1), (0.5, 2.5)]:
        assert_same_call(model, function, torch.randn(2, 3), slope, eps)


def test_sizes_and_branches_from_data_stay_in_one_model(models):
    def function(x):
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return chosen[x > 0] * 2, x.nonzero(), x.sum().item() + 1

    model = torch.compile(function, backend="fusee", fullgraph=True)
    for values in ([1.0, 0.0, 2.0], [-1.0, -2.0, 0.0]):
        assert_same_call(model, function, torch.tensor(values))
    assert len(models) == 1


def test_every_kind_of_change_to_a_weight_is_seen(models):
    module, x = network(), torch.randn(4, 6)
    model = compiled(module)
    assert_same_call(model, module, x)
    for change in (
        lambda: module[0].weight.data.mul_(-2),
        lambda: module.load_state_dict(network().state_dict()),
        lambda: setattr(module[4], "bias", nn.Parameter(torch.randn(3))),
        lambda: setattr(module[4].weight, "data", torch.randn(3, 8)),
    ):
        change()
        assert_same_call(model, module, x)
    assert len(models) == 1


def test_frozen_weights_are_constants_until_a_counted_write():
    module, x = network(), torch.randn(4, 6)
    model = compiled(module, freeze=True)
    first = model(x)
    module[0].weight.data.mul_(-2)
    assert torch.equal(model(x), first)
    for _ in range(2):
        module.load_state_dict(network().state_dict())
        assert_same_call(model, module, x)


def test_modules_that_share_a_graph_keep_their_own_frozen_weights(models):
    run, x = compiled(lambda module, x: module(x), freeze=True), torch.randn(4, 6)
    kept = [network(), network()]
    for module in kept * 2:
        assert_agrees(run(module, x), module(x))
    assert len(models) == 2
    for _ in range(3):  # A new weight may have the address of a dead one.
        module = network()
        assert_agrees(run(module, x), module(x))
        del module


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(3))
        self.register_buffer("total", torch.randn(3))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.total[1:] += x[1:]
        y = self.total * self.gain + self.calls
        torch._dynamo.graph_break()
        self.calls += 1
        return y


@pytest.mark.parametrize("freeze", [False, True])
def test_writes_reach_the_modules_buffers(freeze):
    module = Counting()
    eager, model = copy.deepcopy(module), compiled(module, freeze=freeze)
    for _ in range(3):
        assert_same_call(model, eager, torch.randn(3))
        assert_agrees(module.state_dict(), eager.state_dict())


def test_autocast_applies_around_and_inside_a_graph():
    module, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)

    def function(x):
        with torch.autocast("cpu", enabled=False):
            exact = module(x)
        return exact, module(x)

    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = compiled(function, freeze=True)(x), function(x)
    assert_agrees(actual[0], expected[0])
    torch.testing.assert_close(actual[1], expected[1])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"options": {"frieze": True}}, "no option 'frieze'. Its options are freeze"),
        ({"options": {"freeze": "no"}}, "freeze must be True or False"),
        ({"options": {"threads": 0}}, "threads must be"),
        ({"options": {"device": "abacus"}}, "abacus"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_a_bad_option_is_an_error(settings, words):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=words):
        torch.compile(lambda x: x + 1, backend="fusee", **settings)(torch.ones(2))
