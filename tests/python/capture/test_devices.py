"""Models on a GPU are captured as eager runs them there. The traces are run on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, captured
from pretend_gpu import on_gpu, pretending
from torch import nn

import fusee

GPU = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def _gpu():
    with pretending(), torch.no_grad():
        yield


def from_gpu(model, *args, **options):
    if isinstance(model, nn.Module):
        model = on_gpu(copy.deepcopy(model))
    return fusee.compile(model, tuple(map(on_gpu, args)), device="cpu", **options)


LAYERS = {
    "convolution": (lambda: nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.Dropout())),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    "lstm": lambda: nn.LSTM(8, 4, batch_first=True),
    "instance_norm": lambda: nn.InstanceNorm1d(5, affine=True),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_layers_are_captured_without_cudnns_operators(layer, dynamic):
    module, x = LAYERS[layer]().eval(), torch.randn(2, 5, 8)
    assert_agrees(from_gpu(module, x, dynamic=dynamic)(x), module(x))


class Flattening(nn.GRU):
    def forward(self, x):
        self.flatten_parameters()
        return super().forward(x)


def test_a_recurrent_layer_may_flatten_its_weights(monkeypatch):
    module, x = Flattening(8, 4).eval(), torch.randn(2, 5, 8)
    moved = on_gpu(copy.deepcopy(module))
    monkeypatch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: True)
    assert_agrees(fusee.compile(moved, (on_gpu(x),), device="cpu")(x), module(x))


def test_the_device_is_the_examples_or_else_the_weights():
    def device(model, *args):
        return captured(model, *args).device

    x, layer = torch.ones(2), nn.Linear(2, 2).eval()
    assert device(layer, x).type == "cpu"
    assert device(torch.neg, on_gpu(x)) == GPU
    assert device(on_gpu(layer), x.numpy()) == GPU
    assert device(lambda: torch.ones(2, device="cuda")) == GPU


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_models_code_sees_where_each_tensor_is(dynamic):
    def function(x):
        here = [x, x[0], x * torch.ones(()), x.new_zeros(2), torch.ones(2).to(x), x[x > 0]]
        here += [torch.arange(3, device=x.device), torch.ones(2).cuda(), torch.zeros_like(x)]
        here += [x.kron(x), F.one_hot(x.long().abs(), 9), torch.ones(2).type_as(x)]
        there = [x.cpu(), torch.ones(2), x.to("cpu").sin(), torch.zeros_like(x, device="cpu")]
        there += [torch.ones(x.shape).copy_(x), torch.ones(2, 2).kron(x.cpu())]
        assert [each.device for each in here] == [GPU] * len(here)
        assert [each.is_cpu for each in there] == [True] * len(there)
        return x + 1 if x.is_cuda else x - 1

    x = torch.randn(2, 3)
    assert_agrees(from_gpu(function, x, dynamic=dynamic)(x), x + 1)


def test_a_tensor_is_copied_only_when_it_changes_device():
    def function(x):
        y = x + 0
        y.cpu().add_(1)
        y.to(x.device).add_(10)
        y.cuda().add_(100)
        z = torch.zeros(2)
        z.type_as(x).add_(1000)
        return y + z.to("cuda")

    assert from_gpu(function, torch.ones(2))(torch.ones(2)).tolist() == [111, 111]


def test_a_result_that_eager_has_on_the_cpu_is_marked_to_stay_there(tmp_path):
    model = from_gpu(lambda x: (x.cpu(), x + 1), torch.ones(2))
    assert_agrees(model(torch.ones(2)), (torch.ones(2), torch.full((2,), 2.0)))
    model.save(tmp_path / "model.fusee")
    assert (tmp_path / "model.fusee").read_bytes().count(b"on_host") == 1


def test_buffers_steer_code_and_become_state():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("step", torch.tensor(3))
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total += x * self.step.item()
            return self.total.clone()

    model = from_gpu(Counter().eval(), torch.ones(2))
    assert [model(torch.ones(2))[0].item() for _ in range(2)] == [3, 6]


def test_cuda_autocast_casts_by_its_own_rules():
    layer, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    moved = on_gpu(copy.deepcopy(layer))

    def function(x):
        with torch.autocast("cuda"):
            y = moved(x)
            return y, y.softmax(-1)

    y = F.linear(x.half(), layer.weight.half(), layer.bias.half())
    assert_agrees(from_gpu(function, x)(x), (y, y.softmax(-1, torch.float32)))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_autocast_around_compile_keeps_no_stand_ins(device):
    layer, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    moved = (on_gpu(copy.deepcopy(layer)), on_gpu(x)) if device == "cuda" else (layer, x)
    with torch.autocast(device, torch.float16):
        models = [fusee.compile(*moved, device="cpu") for _ in range(2)]
    assert_agrees(models[1](x), F.linear(x.half(), layer.weight.half(), layer.bias.half()))


def test_a_literal_on_the_gpu_is_made_anew_at_each_call():
    literal = on_gpu(torch.tensor([1.0, 2.0]))

    def function(x):
        fresh = torch.ops.aten.lift_fresh.default(literal)  # As `torch.tensor` does.
        sizes = torch.tensor([x.shape[0], 0], device=x.device)
        assert (fresh.device, sizes.device) == (GPU, GPU)
        return fresh.add_(x) + sizes

    model = from_gpu(function, torch.ones(2), dynamic=True)
    assert [model(torch.ones(2)).tolist() for _ in range(2)] == [[4, 3], [4, 3]]


def test_torchscript_sees_the_gpu():
    def function(x):
        y = x + torch.ones(2, device=x.device)
        y.cpu().add_(10)
        return y.to(torch.float64) if x.is_cuda else y.double() * 0

    assert from_gpu(torch.jit.script(function), torch.ones(2))(torch.ones(2)).tolist() == [2, 2]


def test_a_branch_on_data_keeps_the_device():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        assert y.is_cuda
        return y

    x = torch.ones(2)
    assert_agrees(from_gpu(function, x)(x), x.sin())


def test_a_model_for_the_cpu_names_the_argument_that_is_on_a_gpu():
    model = fusee.compile(lambda a, b: a + b, (torch.ones(2), torch.ones(2)))
    with pytest.raises(fusee.InputError, match=r"b is on the device cuda:0, but .* runs on cpu"):
        model(torch.ones(2), on_gpu(torch.ones(2)))


def test_tf32_is_refused_off_a_gpu():
    with pytest.raises(fusee.UnsupportedError, match='"tf32" is for CUDA'):
        fusee.compile(torch.neg, (torch.ones(2),), precision="tf32")
