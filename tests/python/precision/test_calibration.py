import pickle

import pytest
import torch
from agreement import assert_agrees
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fusee


def error(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


def network():
    return nn.Sequential(
        nn.Conv2d(40, 48, 3, padding=1),
        nn.BatchNorm2d(48),
        nn.ReLU(),
        nn.Conv2d(48, 32, 3, stride=2),
    ).eval()


def batches(count=3, shape=(2, 40, 32, 32)):
    return [torch.randn(shape) for _ in range(count)]


def calibrated(module, data, example=None, **options):
    args = (data[0] if example is None else example,)
    return fusee.compile(module, args, precision="int8", calibration=data, **options)


def test_convolutions_run_on_bytes_and_the_file_is_small(tmp_path):
    module, path = network(), tmp_path / "m.fusee"
    model, (x,) = calibrated(module, batches()), batches(1)
    assert model.explain().count("conv int8 fixed") == 2
    assert 0 < error(model(x), module(x)) < 0.07
    model.save(path)
    assert path.stat().st_size < 1.3 * sum(each.numel() for each in module.parameters())
    assert torch.equal(fusee.load(path)(x), model(x))
    assert torch.equal(fusee.load(path, precision="int8")(x), model(x))


def test_a_pickle_runs_the_same_kernels():
    data = batches(shape=(1, 40, 6, 5))
    model = calibrated(network(), data)
    other = pickle.loads(pickle.dumps(model))
    assert other.explain().count("conv int8 fixed") == 2
    assert torch.equal(other(data[0]), model(data[0]))


def test_the_reference_gives_the_same_answer(tmp_path):
    data, path = batches(shape=(1, 40, 6, 5)), tmp_path / "m.fusee"
    model = calibrated(network()[:3], data)
    model.save(path)
    assert_agrees(model(data[0] * 9), fusee.load(path, device="reference")(data[0] * 9))


def test_every_form_of_batch_gives_the_same_model():
    module, data = network(), batches(shape=(2, 40, 8, 8))
    expected = calibrated(module, data)(data[0])
    for form in (
        iter(data),
        [(each,) for each in data],
        ({"input": each.numpy()} for each in data),
        DataLoader(TensorDataset(torch.cat(data)), batch_size=2),
    ):
        assert torch.equal(calibrated(module, form, data[0])(data[0]), expected)


def test_batches_may_have_any_size_that_the_model_takes():
    module = network()
    data = [torch.randn(shape) for shape in ((2, 40, 30, 31), (0, 40, 5, 5), (1, 40, 40, 20))]
    x = torch.randn(3, 40, 7, 9)
    assert error(calibrated(module, data, dynamic=True)(x), module(x)) < 0.09


def test_uneven_channels_lose_nothing():
    module, sizes = nn.Conv1d(64, 160, 1, bias=False), torch.logspace(-3, 3, 64)[:, None]
    module.weight.data /= sizes
    x, *data = (each * sizes for each in batches(3, (4, 64, 2000)))
    assert "gemm int8" not in fusee.compile(module, (x,), precision="int8").explain()
    assert 1e-3 < error(calibrated(module, data)(x), module(x)) < 0.04


def test_errors_of_the_weights_cancel_on_channels_that_move_together(monkeypatch):
    monkeypatch.setenv("FUSEE_AMX", "0")  # Its rounding of rows is finer than static scales.
    module, mixture = nn.Conv1d(128, 128, 1, bias=False), torch.rand(128, 4)
    x, *data = (mixture @ each.abs() for each in batches(3, (4, 4, 8000)))
    plain = fusee.compile(module, (x,), precision="int8")
    assert error(calibrated(module, data)(x), module(x)) < error(plain(x), module(x))


def test_large_activations_saturate_and_nan_spoils_its_windows():
    module = network()[:1]
    model, (x,) = calibrated(module, batches()), batches(1)
    assert torch.equal(model(x.sign() * 1e3), model(x.sign() * torch.inf))
    assert model(x.sign() * torch.inf).isfinite().all()
    x[1, 39, 0, 7] = torch.nan
    assert torch.equal(model(x).isnan(), module(x).isnan())


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(40, 48, 3)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.conv(x.mul_(2)), self.calls.clone()


def test_calibrating_changes_no_state_and_no_argument():
    module, data = Counting(), batches()
    copies = [each.clone() for each in data]
    model = calibrated(module, data)
    assert all(map(torch.equal, data, copies))
    assert module.calls == 0
    assert model(data[0])[1] == 1
    assert torch.equal(data[0], 2 * copies[0])


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.few, self.many, self.chosen = (nn.Conv2d(40, 48, 3) for _ in range(3))

    def forward(self, x):
        y = self.few(x) if x.shape[0] < 3 else self.many(x)
        return y + torch.cond(x.sum() > 0, self.chosen, lambda z: -self.chosen(z), (x,))


def test_convolutions_that_were_not_observed_round_as_they_run():
    module = Branches()
    model = calibrated(module, batches(), dynamic=({0: torch.export.Dim.DYNAMIC},))
    for x, fixed in ((torch.randn(2, 40, 32, 32), 1), (torch.randn(4, 40, 32, 32), 0)):
        assert model.profile(x).partition("total")[0].count("conv int8 fixed") == fixed
        y = module.few(x) if fixed else module.many(x)
        assert error(model(x), y + x.sum().sign() * module.chosen(x)) < 0.05


def test_a_branch_that_shares_observed_filters_rounds_as_it_runs():
    conv = nn.Conv2d(40, 48, 3).eval()

    def both(x):
        return conv(x) + torch.cond(
            x.sum() > 0, lambda z: conv(50 * z), lambda z: conv(-50 * z), (x,)
        )

    x, *data = batches(shape=(1, 40, 8, 8))
    assert error(calibrated(both, data)(x), conv(x) + conv(50 * x.sum().sign() * x)) < 0.05


def test_one_channel_may_be_rounded_by_a_plain_number():
    codes = torch.randint(-100, 100, (130, 1, 64), dtype=torch.int8)

    def quantised(x):
        return torch.conv1d((x * 20).round().clamp(-128, 127).mT, codes.float() * 0.01)

    x = torch.randn(1, 80, 1)
    assert_agrees(fusee.compile(quantised, (x,))(x), quantised(x))


def test_half_precision_models_keep_their_types():
    module, data = network().bfloat16(), [each.bfloat16() for each in batches()]
    result = calibrated(module, data)(data[0])
    assert result.dtype == torch.bfloat16
    assert error(result, module.float()(data[0].float())) < 0.07


GOOD = torch.ones(1, 40, 5, 5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no batch"),
        (GOOD, "iterable of batches"),
        ({"input": GOOD}, "iterable of batches"),
        (3, "iterable of batches"),
        ([GOOD, GOOD[:, :, :4]], r"batch 1: input has shape \(1, 40, 4, 5\)"),
        ([(GOOD, GOOD)], "batch 0: .*argument"),
        ([{"image": GOOD}], "batch 0: .*image"),
        ([{0: GOOD}], "batch 0: 0 names no argument"),
        (["cat.png"], "batch 0: input must be"),
        ([GOOD, GOOD * torch.nan], "batch 1: .* not finite"),
        ([GOOD * torch.inf], "batch 0: .* not finite"),
    ],
)
def test_bad_batches_are_refused(data, message):
    with pytest.raises(fusee.InputError, match=message):
        calibrated(network(), data, GOOD)


def test_an_exact_model_takes_no_calibration():
    with pytest.raises(fusee.InputError, match='not for "exact"'):
        fusee.compile(network(), (GOOD,), calibration=[GOOD])


def test_an_error_of_the_iterable_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        calibrated(network(), (GOOD * (1 / each) for each in (1, 0)), GOOD)
