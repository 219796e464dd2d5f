"""Programs that torchao's PT2E flow has quantised."""

import pytest
import torch
from agreement import assert_agrees, compiled_and_checked
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import fusee

ops = torch.ops.quantized_decomposed


def quantised(module, x, **options):
    quantiser = x86.X86InductorQuantizer()
    quantiser.set_global(x86.get_default_x86_inductor_quantization_config(**options))
    prepared = prepare_pt2e(torch.export.export(module.eval(), (x,)).module(), quantiser)
    prepared(x)
    return torch.export.export(convert_pt2e(prepared), (x,))


def test_static_layers_run_on_integers(tmp_path):
    module = nn.Sequential(
        *(nn.Conv2d(32, 40, 3, padding=1), nn.BatchNorm2d(40), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(360, 50)),
    )
    x = torch.randn(2, 32, 6, 6)
    program = quantised(module, x)
    model = fusee.compile(program)
    assert model.explain().count("int8 fixed") == 2
    assert_agrees(model(x), program.module()(x))
    model.save(tmp_path / "m.fusee")
    weights = sum(each.numel() for each in module.parameters())
    assert (tmp_path / "m.fusee").stat().st_size < 1.5 * weights


def test_dynamic_layers_give_pytorchs_results():
    x = torch.randn(3, 100)
    program = quantised(nn.Linear(100, 90), x, is_dynamic=True)
    assert_agrees(fusee.compile(program)(3 * x + 1), program.module()(3 * x + 1))


@pytest.mark.parametrize(("dtype", "low", "high"), [(torch.int8, -127, 127), (torch.uint8, 0, 255)])
def test_the_operators_round_and_clamp_as_pytorchs(dtype, low, high):
    scales, zeros = torch.tensor([0.5, 0.013, 2], dtype=torch.float64), torch.tensor([0, 7, 100])

    def both_ways(x):
        whole = ops.quantize_per_tensor(x, 0.5, 3, low, high, dtype)
        each = ops.quantize_per_channel(x, scales, zeros, 1, low, high, dtype)
        return (
            *(whole, ops.dequantize_per_tensor(whole, 0.5, 3, low, high, dtype)),
            *(each, ops.dequantize_per_channel(each, scales, zeros, 1, low, high, dtype)),
            *ops.choose_qparams.tensor(x, low, high, 1e-5, dtype),
        )

    ties = torch.arange(-300, 300).reshape(200, 3) / 4
    compiled_and_checked(both_ways, (ties,), (torch.randn(200, 3),), (torch.rand(200, 3) + 1,))
