"""Scripted, traced and frozen modules, and the files that PyTorch saves."""

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_same_call
from torch import nn

import fusee


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, images):
        x = self.stem(images)
        x = self.encoder(x.view(x.size(0), 8, x.size(2) * x.size(3)).transpose(1, 2))
        x = x.reshape(x.size(0), -1, x.size(2) // 2) * 0.5
        return F.softmax(self.head(x), dim=-1)


def traced(module, x):
    return torch.jit.trace(module, x, check_trace=False)


WAYS = {
    "scripted": lambda module, _: torch.jit.script(module),
    "traced": traced,
    "frozen": lambda module, x: torch.jit.freeze(traced(module, x)),
}


@pytest.mark.parametrize("way", WAYS)
def test_all_sizes_vary(way, tmp_path):
    eager, x = Network().eval(), torch.randn(1, 3, 8, 8)
    script = WAYS[way](eager, x)
    script.save(tmp_path / "model.pt2")  # The suffix says nothing.
    model = fusee.compile(script if way == "scripted" else tmp_path / "model.pt2", x, dynamic=True)
    assert_same_call(model, eager, x)
    assert_same_call(model, eager, torch.randn(3, 3, 11, 6))
    assert way == "frozen" or "stem." in model.profile(x)


def test_a_module_that_was_optimised_for_inference():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide = nn.Sequential(nn.Conv2d(4, 8, 3, groups=2), nn.BatchNorm2d(8), nn.ReLU6())
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
            self.depthwise = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish())

        def forward(self, x):
            x = self.wide(x * 9)
            return (self.depthwise(x * self.gate(x)) * 0.5 + x).clamp(-1.0, 4.0)

    eager = Block().eval()
    optimised = torch.jit.optimize_for_inference(torch.jit.script(eager))
    model = fusee.compile(optimised, torch.randn(1, 4, 6, 6), dynamic=True)
    assert_same_call(model, eager, torch.randn(2, 4, 7, 5))


def test_a_traced_function_computes_with_its_sizes():
    def function(x):
        n = x.size(0)
        n += 1
        rows = x.view(-1)[: torch.div(n * 3, 2, rounding_mode="trunc")]
        return rows / x.size(1) ** 0.5, torch.zeros(10 - x.size(0), n)

    model = fusee.compile(
        torch.jit.trace(function, torch.ones(2, 4)), torch.ones(2, 4), dynamic=True
    )
    assert_same_call(model, function, torch.randn(6, 3))


def test_a_pt2_file_brings_its_example(tmp_path):
    eager = nn.Linear(2, 3).eval()
    program = torch.export.export(eager, (torch.ones(4, 2),))
    torch.export.save(program, tmp_path / "model.pt2")
    path = (tmp_path / "model.pt2").rename(tmp_path / "model.bin")
    assert_same_call(fusee.compile(str(path)), eager, torch.randn(4, 2))


def test_bad_files_are_refused(tmp_path):
    path = tmp_path / "model.pt"
    with pytest.raises(fusee.InputError, match=r"model\.pt: No such file"):
        fusee.compile(path)
    with pytest.raises(fusee.InputError, match="Is a directory"):
        fusee.compile(tmp_path)
    torch.save(nn.Linear(1, 1).state_dict(), path)
    weights = path.read_bytes()
    torch.jit.script(nn.Linear(1, 1)).save(path)
    script = path.read_bytes()
    for content, message in [
        (b"", "is empty"),
        (b"some text", "is not a TorchScript file"),
        (weights, "is from torch.save"),
        (script[: len(script) // 2], "cut short"),
        (
            script.replace(b"__torch__\n", b"__other__\n").replace(b"c__torch", b"c__other"),
            "cannot load",
        ),
    ]:
        path.write_bytes(content)
        with pytest.raises(fusee.FormatError, match=message):
            fusee.compile(path)


def test_the_warning_of_training_mode_names_the_scripted_class():
    with pytest.warns(UserWarning, match="^ReLU is in training mode"):
        fusee.compile(torch.jit.script(torch.nn.ReLU()), torch.ones(2))
