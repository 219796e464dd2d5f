import copy
import os
import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees
from torch import nn

import fusee
from fusee._cli import main

# The most that each may add to a product's result, as a share of its root mean square.
ERRORS = {"bfloat16": 4e-3, "float16": 5e-4, "int8": 0.025, "int4": 0.11}
BITS = {"bfloat16": 16, "float16": 16, "int8": 8, "int4": 4.5}


def error(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


def layers():
    return nn.Sequential(nn.Linear(256, 2048), nn.GELU(), nn.Linear(2048, 8)).eval()


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4096, 256)

    def forward(self, tokens):
        return F.linear(self.table(tokens), self.table.weight)


def rounds_to_bfloat16(model):
    return any(f"gemm bfloat16 {unit}" in model.explain() for unit in ("amx", "avx512-bf16"))


def size_of(model, path):
    model.save(path)
    return path.stat().st_size


@pytest.mark.parametrize("precision", ERRORS)
def test_weights_are_small_and_results_close(precision, tmp_path):
    module, x, path = layers(), torch.randn(3, 7, 256), tmp_path / "m.fusee"
    model = fusee.compile(module, (x,), dynamic=True, precision=precision)
    assert f"gemm {precision}" in model.explain()
    assert "reference" not in model.explain()
    # Rounding the activations too adds a second, independent error as large as the weights'.
    most = ERRORS[precision] * (2**0.5 if rounds_to_bfloat16(model) else 1)
    assert 0 < error(model(x), module(x)) < most
    assert size_of(model, path) < 2048 * (264 * BITS[precision] / 8 + 16)
    assert torch.equal(fusee.load(path)(x[:1, :1]), model(x[:1, :1]))


@pytest.mark.parametrize("precision", ERRORS)
def test_a_saved_model_can_be_made_smaller_once(precision, tmp_path):
    module, x, path = layers(), torch.randn(5, 256), tmp_path / "m.fusee"
    fusee.compile(module, (x,)).save(path)
    small = fusee.load(path, precision=precision)
    assert torch.equal(small(x), fusee.compile(module, (x,), precision=precision)(x))
    small.save(path)
    assert torch.equal(fusee.load(path, precision=precision)(x), small(x))


@pytest.mark.parametrize("precision", ERRORS)
def test_a_tied_table_is_stored_once(precision, tmp_path):
    module, tokens = Tied().eval(), torch.randint(4096, (2, 5))
    model = fusee.compile(module, (tokens,), precision=precision)
    assert error(model(tokens), module(tokens)) < min(ERRORS[precision], ERRORS["int8"])
    assert size_of(model, tmp_path / "m.fusee") < 4096 * (32 * max(BITS[precision], 8) + 8)


@pytest.mark.parametrize("precision", ERRORS)
def test_a_table_is_looked_up_in_its_small_form(precision, tmp_path):
    module, tokens = nn.Embedding(4096, 256, padding_idx=0).eval(), torch.tensor([[0, 4095, 7]])
    model = fusee.compile(module, (tokens,), precision=precision)
    assert error(model(tokens), module(tokens)) < ERRORS[precision]
    assert not model(tokens)[0, 0].any()
    assert size_of(model, tmp_path / "m.fusee") < 4096 * (32 * BITS[precision] + 8)
    with pytest.raises(fusee.InputError, match="4096 is out of range"):
        model(tokens + 1)


def test_int4_rounds_better_than_a_scale_from_the_largest_element():
    module, tokens = nn.Embedding(4096, 256).eval(), torch.arange(4096)
    groups = module.weight.detach().reshape(-1, 32)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    plain = (groups / scales).round().clamp(-8, 7) * scales
    ours = fusee.compile(module, (tokens,), precision="int4")(tokens).reshape(-1, 32)
    assert error(ours, groups) < 0.98 * error(plain, groups)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_model_keeps_its_weights_small(dtype):
    module, x = layers().to(dtype), torch.randn(5, 256, dtype=dtype)
    name = str(dtype).removeprefix("torch.")
    model = fusee.compile(module, (x,))
    assert model.explain().count(f"gemm {name}") == 2
    wide = copy.deepcopy(module).float()(x.float())
    assert error(model(x), wide) < 2 * ERRORS[name]
    small = fusee.compile(module, (x,), precision="int8")
    assert small(x).dtype == dtype
    assert error(small(x), wide) < ERRORS["int8"]


def test_a_file_keeps_the_choice_of_arithmetic(tmp_path, monkeypatch):
    module, x, path = nn.Linear(256, 64).eval(), torch.randn(40, 256), tmp_path / "m.fusee"
    model = fusee.compile(module, (x,), precision="bfloat16")
    seen = x.bfloat16().float() if rounds_to_bfloat16(model) else x
    weight = module.weight.bfloat16().float()
    assert_agrees(model(x), F.linear(seen, weight, module.bias))
    model.save(path)
    assert torch.equal(fusee.load(path)(x), model(x))
    monkeypatch.setenv("FUSEE_BF16", "0")
    assert_agrees(fusee.load(path)(x), F.linear(x, weight, module.bias))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_matrix_units_survive_pytorchs_use_signals_and_a_fork(precision):
    x = torch.randn(70, 256)
    model = fusee.compile(layers(), (x,), precision=precision, threads=2)
    expected = model(x).numpy()

    def repeats():
        return all(np.array_equal(model(x.numpy()), expected) for _ in range(20))

    x[:19].bfloat16() @ x.bfloat16().T  # On AMX, this leaves the tiles in other shapes.
    handler = signal.signal(signal.SIGVTALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1e-4, 1e-4)
    try:
        assert repeats()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if repeats() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_float32_product_with_widened_weights_keeps_its_activations():
    weight, x = torch.randn(256, 64).bfloat16(), torch.randn(40, 256)
    model = fusee.compile(lambda x: x @ weight.view(torch.bfloat16).float(), (x,))
    assert_agrees(model(x), x @ weight.float())


def test_a_tied_table_in_bfloat16_is_made_smaller_once(tmp_path):
    path = tmp_path / "m.fusee"
    fusee.compile(Tied().eval(), (torch.randint(4096, (2, 5)),), precision="bfloat16").save(path)
    assert size_of(fusee.load(path, precision="int8"), tmp_path / "n.fusee") < 4096 * (256 + 8)


def test_convolutions_take_int8_with_their_batch_norms():
    module = nn.Sequential(
        *(nn.Conv2d(3, 48, 3), nn.ReLU(), nn.Conv2d(48, 48, 3, groups=48)),
        *(nn.Conv2d(48, 40, 3, stride=2, padding=1), nn.BatchNorm2d(40), nn.ReLU()),
    ).eval()
    module[4].running_var.uniform_(0.5, 2)
    x = torch.randn(2, 3, 16, 17)
    model = fusee.compile(module, (x,), dynamic=True, precision="int8")
    assert model.explain().count("conv gemm int8") == 1
    for image in (x, torch.randn(1, 3, 9, 30)):
        assert error(model(image), module(image)) < ERRORS["int8"]


def test_products_in_branches_are_made_small():
    module = layers()

    def either(x):
        return torch.cond(x.sum() > 0, module, lambda x: -module(x), (x,))

    x = torch.rand(2, 256)
    model = fusee.compile(either, (x,), precision="int8")
    assert "gemm int8" in model.explain()
    assert error(model(-x), -module(-x)) < ERRORS["int8"]


def test_the_reference_device_rounds_only_the_weights():
    module, x = nn.Linear(100, 90).eval(), torch.randn(9, 100)
    scales = module.weight.abs().amax(1, keepdim=True) / 127
    weight = (module.weight * (1 / scales)).round() * scales
    model = fusee.compile(module, (x,), precision="int8", device="reference")
    assert_agrees(model(x), F.linear(x, weight, module.bias))


def test_the_command_line_takes_a_precision(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(2, 256)
    torch.jit.save(torch.jit.trace(layers(), x), "m.pt")
    np.save("x.npy", x.numpy())
    assert main(["compile", "m.pt", "x.npy", "--precision", "int4"]) == 0
    assert "gemm int4" in fusee.load("m.fusee").explain()
    assert main(["compile", "m.pt", "x.npy", "--precision", "int3"]) != 0
    assert "int3" in capsys.readouterr().err
