"""What is measured of a lower precision, and what `tolerance` chooses."""

import pickle
import re

import numpy as np
import pytest
import torch
from torch import nn

import fusee
from fusee._cli import main


def error(actual, expected):
    difference, expected = (actual - expected).detach().abs(), expected.detach().abs()
    return max(difference.norm() / expected.norm(), difference.max() / expected.max()).item()


def shown_error(model):
    return float(re.search(r"^error: (\S+), measured", model.explain(), re.MULTILINE)[1])


def choices(model):
    """The table of layers, which ends the first paragraph."""
    rows = model.explain().partition("\n\n")[0].splitlines()[5:]
    return dict(row.split()[:2] for row in rows)


def stack(depth=3, width=128):
    layers = [each for _ in range(depth) for each in (nn.Linear(width, width), nn.LayerNorm(width))]
    return nn.Sequential(*layers).eval()


def unscaled():
    """One feature is 10,000 times as large as the others, and its weights as much smaller."""
    module, sizes = stack(2), torch.ones(128)
    sizes[5] = 1e4
    module[0].weight.data /= sizes
    return module, lambda: torch.randn(16, 128) * sizes


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "int8", "int4"])
def test_explain_shows_the_error_on_the_example_or_the_worst_batch(precision):
    module, (x, *batches) = stack(), torch.randn(4, 16, 128)
    model = fusee.compile(module, (x,), precision=precision)
    assert shown_error(model) == pytest.approx(error(model(x), module(x)), rel=0.06)
    model = fusee.compile(module, (x,), precision=precision, calibration=batches)
    worst = max(error(model(each), module(each)) for each in batches)
    assert shown_error(model) == pytest.approx(worst, rel=0.06)
    assert "3 batches" in model.explain()


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_layer_that_integers_would_ruin_stays_exact(precision, tmp_path):
    (module, draw), path = unscaled(), tmp_path / "m.fusee"
    model, x = fusee.compile(module, (draw(),), precision=precision), draw()
    assert choices(model) == {"0": "exact"}
    assert "gemm int8" in model.explain()
    assert error(model(x), module(x)) < 0.03
    model.save(path)
    for other in (fusee.load(path), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(x), model(x))


class Amplified(nn.Module):
    """The first layer's own error is ordinary, but most of its result then cancels."""

    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(128, 128), stack(5)
        self.register_buffer("mean", self.first(torch.full((128,), 40.0)).detach())

    def forward(self, x):
        return self.rest(self.first(x + 40) - self.mean)


def test_a_layer_whose_error_is_amplified_stays_exact():
    module, (x, y) = Amplified().eval(), torch.randn(2, 16, 128)
    model = fusee.compile(module, (x,), precision="int8")
    assert choices(model) == {"first": "exact"}
    assert error(model(y), module(y)) < 0.05
    chosen = choices(fusee.compile(module, (x,), tolerance=0.1))
    assert chosen.pop("first") != "int8"
    assert set(chosen.values()) == {"int8"}


def test_a_tolerance_holds_on_other_inputs_and_buys_speed():
    module, (x, *others) = stack(12), torch.randn(9, 8, 128)
    counts = []
    for tolerance in (1e-8, 1e-3, 0.06, 0.5):
        model = fusee.compile(module, (x,), tolerance=tolerance, check=False)
        exact = fusee.compile(module, (x,), check=False)
        assert shown_error(model) <= tolerance / 2
        assert all(error(model(each), exact(each)) < tolerance for each in others)
        counts.append(list(choices(model).values()).count("int8"))
    assert counts[:2] == [0, 0]
    assert 0 < counts[2] < counts[3] == 12


def test_a_transformer_takes_int16_for_a_thousandth():
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    module, (x, y) = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 1, 12, 128)
    model = fusee.compile(module, (x,), dynamic=True, precision="auto", tolerance=1e-3)
    assert set(choices(model).values()) == {"int16"}
    assert error(model(y[:, :7]), module(y[:, :7])) < 1e-3


def test_an_integer_result_is_judged_by_the_floats_behind_it():
    module, x = stack(), torch.randn(1, 128)
    model = fusee.compile(lambda x: (module(x).argmax(1), x + 1), (x,), tolerance=2e-3)
    assert "int8" not in choices(model).values()
    assert shown_error(fusee.compile(lambda x: module(x).argmax(1), (x,), precision="int8")) > 1e-3


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf])
def test_a_mask_does_not_hide_the_error_of_the_other_elements(fill):
    module, x, mask = stack(), torch.randn(8, 128), torch.arange(128) >= 100
    model = fusee.compile(lambda x: module(x).masked_fill(mask, fill), (x,), tolerance=2e-3)
    true = error(model(x)[:, :100], module(x)[:, :100])
    assert true < 2e-3
    assert shown_error(model) == pytest.approx(true, rel=0.06)


def test_one_number_that_is_right_by_luck_buys_no_int8(tmp_path):
    module, rows = nn.Sequential(stack(2), nn.Linear(128, 1)).eval(), torch.randn(200, 1, 128)
    fusee.compile(module, (rows[0],)).save(path := tmp_path / "m.fusee")
    int8 = fusee.load(path, precision="int8")
    lucky = min(rows, key=lambda x: error(int8(x), module(x)))
    assert error(int8(lucky), module(lucky)) < 1e-3
    model = fusee.load(path, tolerance=0.01, calibration=[lucky])
    assert "int8" not in choices(model).values()
    assert shown_error(model) == pytest.approx(error(model(lucky), module(lucky)), 0.06, 1e-5)


def test_a_small_last_batch_does_not_narrow_the_aim():
    module, x = nn.Sequential(stack(2), nn.Linear(128, 1)).eval(), torch.randn(512, 128)
    batches = [x, x[module(x).abs().argmax()][None]]
    options = {"dynamic": True, "calibration": batches}
    tolerance = 3.5 * shown_error(fusee.compile(module, (x,), precision="int8", **options))
    model = fusee.compile(module, (x,), tolerance=tolerance, **options)
    assert set(choices(model).values()) == {"int8"}


def test_layers_of_one_module_have_different_names():
    module = nn.Sequential(nn.GRUCell(128, 128)).eval()
    model = fusee.compile(lambda x: module[0](x, x), (torch.randn(4, 128),), tolerance=0.1)
    first, second = choices(model)
    assert second == f"{first}#2"


def test_explain_says_when_no_weight_is_lowered():
    model = fusee.compile(nn.Linear(8, 8).eval(), (torch.randn(2, 8),), precision="int8")
    assert "No weight is lowered" in model.explain()


class Either(nn.Module):
    def __init__(self):
        super().__init__()
        self.above, self.below = nn.Linear(128, 128), nn.Linear(128, 128)

    def forward(self, x):
        return torch.cond(x.sum() > 0, self.above, self.below, (x,))


def test_a_branch_that_no_batch_takes_stays_exact():
    module, x = Either().eval(), torch.rand(4, 128)
    model = fusee.compile(module, (x,), tolerance=0.1)
    assert error(model(-x), module.below(-x)) < 1e-5 < error(model(x), module.above(x)) < 0.1
    model = fusee.compile(module, (x,), tolerance=0.1, calibration=[x, -x])
    assert 1e-5 < error(model(-x), module.below(-x)) < 0.1


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = stack()
        self.register_buffer("total", torch.zeros(128))

    def forward(self, x):
        self.total += self.layers(x.mul_(2)).sum(0)
        return self.total + torch.randn_like(self.total)


def test_measuring_changes_nothing_and_is_not_misled_by_random_numbers():
    module, batches = Noisy().eval(), [torch.randn(rows, 128) for rows in (3, 5)]
    copies, stream = [each.clone() for each in batches], torch.get_rng_state()
    for calibration in (None, batches):
        model = fusee.compile(
            module, (batches[0],), dynamic=True, tolerance=0.2, calibration=calibration
        )
        assert set(choices(model).values()) == {"int8"}
    assert all(map(torch.equal, batches, copies))
    assert torch.equal(torch.get_rng_state(), stream)
    assert not module.total.any()
    assert model(torch.empty(0, 128)).std() < 1.3  # Only the noise.


def test_a_loader_may_fill_one_tensor_again_and_keep_its_layout():
    module, x = stack(1), torch.empty(128, 4).T

    def by_layout(x):
        return module(x if x.is_contiguous() else -x)

    def batches():
        yield x.normal_()
        yield x.fill_(torch.nan)

    model = fusee.compile(by_layout, (x.normal_(),), tolerance=0.1, calibration=batches())
    assert shown_error(model) > 1e-3


def test_an_example_without_usable_elements_is_not_measured():
    module = nn.Sequential(nn.Embedding(9, 128), stack(1)).eval()
    zeros = torch.zeros(1, dtype=torch.int64)
    for example in (zeros + 99, zeros.to("meta"), zeros):
        model = fusee.compile(module, (example,), precision="int8")
        assert "error: not measured" in model.explain()
        assert "gemm int8" in model.explain()
        with pytest.raises(fusee.InputError, match="needs typical arguments"):
            fusee.compile(module, (example,), tolerance=0.1)


@pytest.mark.parametrize("batch", [torch.full((2, 128), torch.nan), torch.empty(0, 128)])
def test_batches_without_a_finite_result_measure_nothing(batch):
    arguments, options = (
        (stack(1), (torch.randn(2, 128),)),
        {"dynamic": True, "calibration": [batch]},
    )
    assert "not measured" in fusee.compile(*arguments, precision="int8", **options).explain()
    with pytest.raises(fusee.InputError, match="no result is finite"):
        fusee.compile(*arguments, tolerance=0.1, **options)


def test_a_tighter_tolerance_makes_a_file_s_int16_layers_exact_again(tmp_path):
    module, x = stack(), torch.randn(16, 128)
    fusee.compile(module, (x,), precision="int16").save(path := tmp_path / "m.fusee")
    model = fusee.load(path, tolerance=1e-5, calibration=[x])
    assert set(choices(model).values()) == {"exact"}
    assert error(model(x), module(x)) < 1e-5


def test_load_measures_only_on_batches(tmp_path):
    (module, draw), path = unscaled(), tmp_path / "m.fusee"
    fusee.compile(module, (draw(),)).save(path)
    assert "error: not measured" in fusee.load(path, precision="int8").explain()
    with pytest.raises(fusee.InputError, match="needs typical arguments"):
        fusee.load(path, tolerance=0.1)
    for options in ({"precision": "int8"}, {"tolerance": 0.1}):
        model, x = fusee.load(path, calibration=[draw().numpy()], **options), draw()
        assert 1e-3 < error(model(x), module(x)) < 0.03


def test_verify_takes_its_tolerance_for_auto():
    verdict = fusee.verify(stack(), (torch.randn(4, 128),), precision="auto", tolerance=0.2)
    assert verdict
    assert verdict.error > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "auto"}, "needs a tolerance"),
        ({"precision": "int8", "tolerance": 0.1}, 'for precision="auto", not "int8"'),
        ({"precision": "exact", "tolerance": 0.1}, 'for precision="auto", not "exact"'),
        *(({"tolerance": x}, "finite number above 0") for x in (0, -1, np.nan, np.inf)),
        *(({"tolerance": x}, "must be a number") for x in ("0.1", True)),
        ({"tolerance": 0.1, "calibration": []}, "no batch"),
        ({"tolerance": 0.1, "calibration": [torch.ones(3, 128)]}, "batch 0: input has shape"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fusee.InputError, match=message):
        fusee.compile(stack(1), (torch.ones(2, 128),), **options)


def test_the_command_line_takes_a_tolerance(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(2, 128)
    torch.jit.save(torch.jit.trace(stack(), x), "m.pt")
    np.save("x.npy", x.numpy())
    for words in (["x.npy"], ["float32[2,128]", "--calibration", "x.npy"]):
        assert main(["compile", "m.pt", *words, "--tolerance", "0.2"]) == 0
        assert "gemm int8" in fusee.load("m.fusee").explain()
        assert re.search(r"^error: \S+, measured on", capsys.readouterr().out, re.MULTILINE)
    assert main(["compile", "m.pt", "float32[2,128]", "--precision", "int8"]) == 0
    assert "error: not measured" in capsys.readouterr().out
    assert main(["compile", "m.pt", "float32[2,128]", "--tolerance", "0.2"]) != 0
    assert "needs typical inputs" in capsys.readouterr().err


def test_the_command_line_reads_batches_as_it_reads_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).standard_normal((2, 128), np.float32)
    torch.jit.save(torch.jit.trace(stack(), torch.from_numpy(x)), "m.pt")
    words = ["compile", "m.pt", "float32[2,128]", "--tolerance", "0.2", "--calibration"]
    np.save("plain.npy", x)
    np.save("double.npy", np.asfortranarray(x, ">f8"))
    np.savez("named.npz", features=x)
    printed = set()
    for name in ("plain.npy", "double.npy", "named.npz"):
        assert main([*words, name]) == 0
        printed.add(capsys.readouterr().out)
    assert len(printed) == 1
    np.savez("labelled.npz", features=x, labels=np.arange(2))
    assert main([*words, "labelled.npz"]) == 1
    assert "labelled.npz: There is no input named" in capsys.readouterr().err
