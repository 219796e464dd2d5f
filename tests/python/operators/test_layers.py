"""What the OpInfo database leaves out: sizes that vary, Core ATen forms, long inputs and errors."""

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_same_call, compiled_and_checked
from torch import nn

import fusee

aten = torch.ops.aten

IMAGES = [(2, 4, 8, 6), (1, 4, 14, 10), (3, 4, 70, 66)]
SEQUENCES = [(2, 5, 4), (3, 9, 4), (1, 1, 4)]
SIGNALS = [(2, 48), (3, 74), (1, 121)]
MATRICES = [(2, 3, 3), (1, 5, 5), (3, 37, 37)]


def resize(**options):
    return lambda x: F.interpolate(x, **options)


def warp(mode, padding):
    def function(x):
        theta = x[:, :2, 0, :3] / 2 + torch.eye(2, 3)
        grid = F.affine_grid(theta, x.shape, align_corners=False)
        return F.grid_sample(x, grid, mode, padding, align_corners=False)

    return function


def pool_and_unpool(x):
    largest, at = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    return at, F.max_unpool2d(largest, at, 3, 2, 1, x.shape[2:])


def fold_back(x):
    window = {"kernel_size": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": 1}
    return F.fold(F.unfold(x, **window), x.shape[2:], **window)


def filter_spectrogram(x):
    framing = {"n_fft": 16, "hop_length": 4, "window": torch.hann_window(16)}
    bins = torch.stft(x, **framing, return_complex=True)
    return bins, torch.istft(bins[..., 1:], **framing)


def definite(x):
    return x @ x.transpose(1, 2) + torch.eye(x.shape[1]) * x.shape[1]


VARYING = {
    "transposed": (nn.ConvTranspose2d(4, 6, 4, 2, 1), IMAGES),
    "transposed with many channels": (
        nn.Sequential(nn.Conv2d(4, 256, 1, 2), nn.ConvTranspose2d(256, 96, 4, 2, 1)),
        IMAGES,
    ),
    "transposed in groups": (nn.ConvTranspose2d(4, 6, 3, (3, 2), 2, 1, 2, dilation=2), IMAGES),
    "transposed depthwise": (nn.ConvTranspose2d(4, 4, 2, 2, groups=4), IMAGES),
    "unpool": (pool_and_unpool, IMAGES),
    "adaptive mean": (nn.AdaptiveAvgPool2d((3, 7)), IMAGES),
    "adaptive max": (nn.AdaptiveMaxPool2d((3, 4), return_indices=True), IMAGES),
    "nearest": (resize(scale_factor=1.07), IMAGES),
    "nearest exact": (resize(size=(21, 115), mode="nearest-exact"), IMAGES),
    "linear": (resize(scale_factor=2, mode="bilinear", align_corners=True), IMAGES),
    "cubic": (resize(scale_factor=0.7, mode="bicubic"), IMAGES),
    "antialiased": (resize(size=(8, 7), mode="bicubic", antialias=True), IMAGES),
    "warp": (warp("bilinear", "zeros"), IMAGES),
    "cubic warp": (warp("bicubic", "reflection"), IMAGES),
    "fold": (fold_back, IMAGES),
    "channels last": (
        nn.Sequential(
            *(nn.Conv2d(4, 44, 1), nn.GroupNorm(4, 44), nn.Upsample(None, 1.5, "bilinear")),
            *(nn.ChannelShuffle(2), nn.PixelShuffle(2), nn.PReLU(11), nn.PixelUnshuffle(2)),
        ),
        IMAGES,
    ),
    "lstm": (nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True, proj_size=3), SEQUENCES),
    "gru": (nn.GRU(4, 5, bidirectional=True), SEQUENCES),
    "rnn": (nn.RNN(4, 5, 2, nonlinearity="relu", bias=False), SEQUENCES),
    "einsum": (lambda x: torch.einsum("...id,...jd,bjk->bik", x, x, x), SEQUENCES),
    "distances": (lambda x: (torch.cdist(x, x + 1), torch.cdist(x, x, p=1)), SEQUENCES),
    "cross entropy": (lambda x: F.cross_entropy(x, x.argmin(1), label_smoothing=0.1), SEQUENCES),
    "fft": (lambda x: (torch.fft.fft2(x), torch.fft.irfft(torch.fft.rfft(x), x.shape[1])), SIGNALS),
    "stft": (filter_spectrogram, SIGNALS),
    "solve": (lambda x: torch.linalg.solve(definite(x), x), MATRICES),
    "inverse": (lambda x: torch.linalg.inv(torch.linalg.cholesky(definite(x))), MATRICES),
    "determinant": (lambda x: tuple(torch.linalg.slogdet(x)), MATRICES),
    "spectra": (lambda x: (torch.linalg.svdvals(x), torch.linalg.eigvalsh(x)), MATRICES),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_layer_takes_other_sizes_than_its_example(name):
    layer, shapes = VARYING[name]
    if isinstance(layer, nn.Module):
        layer.eval()
    compiled_and_checked(layer, *[(torch.randn(shape),) for shape in shapes], dynamic=True)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("points", [1, 2, 7, 74, 360, 512, 899, 1009, 12000])
def test_fourier_transforms_take_any_length(points, device):
    def transforms(x, z):
        return torch.fft.rfft(x), torch.fft.irfft(z, points), torch.fft.fft(z), torch.fft.ifft(z)

    args = torch.randn(9, points), torch.randn(9, points, dtype=torch.complex64)
    compiled_and_checked(transforms, args, device=device)


def test_core_aten_forms_give_all_their_results():
    def forms(x, weight):
        return (
            aten.native_layer_norm(x, [6], None, None, 1e-5),
            aten.native_group_norm(x, weight, None, 2, 4, 48, 2, 1e-5),
            aten._native_batch_norm_legit.no_stats(x, weight, weight, True, 0.1, 1e-5),
            aten._native_batch_norm_legit_no_training(x, None, None, weight, weight.abs(), 0.1, 1),
            aten._scaled_dot_product_flash_attention_for_cpu(x, x, x, is_causal=True)[0],
            aten.upsample_bilinear2d(x, [11, 9], False, 1.4, 1.6),
        )

    compiled_and_checked(forms, (torch.randn(2, 4, 8, 6), torch.randn(4)))


def test_a_long_sequence_of_fixed_length_agrees():
    compiled_and_checked(nn.LSTM(3, 4, bidirectional=True).eval(), (torch.randn(200, 2, 3),))


def test_pooling_locates_the_last_nan_or_the_first_maximum():
    x = torch.zeros(1, 1, 6, 6)
    x[0, 0, 1, 1] = x[0, 0, 2, 2] = torch.nan
    x[0, 0, 4:] = -torch.inf
    compiled_and_checked(lambda x: F.max_pool2d(x, 3, 1, 1, return_indices=True), (x,))


def test_a_matrix_of_low_rank_has_orthogonal_singular_vectors():
    def products(a):
        u, s, vh = torch.linalg.svd(a)
        return s, u.t() @ u, vh @ vh.t(), u[:, :5] * s @ vh

    low = torch.randn(7, 2) @ torch.randn(2, 5)
    compiled_and_checked(products, (low,), (torch.zeros(7, 5),), (torch.eye(7, 5).roll(1, 1),))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.linalg.inv, "singular"),
        (lambda a: torch.linalg.solve(a, a[0]), "singular"),
        (torch.linalg.cholesky, "positive-definite"),
    ],
)
def test_an_unfit_matrix_is_an_input_error(function, message):
    def call(a):
        return function(a)

    model = compiled_and_checked(call, (torch.eye(3) + 1,))
    with pytest.raises(fusee.InputError, match=message):
        model(torch.ones(3, 3))
    assert_same_call(model, call, torch.eye(3) * 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.complex128, torch.int32])
@pytest.mark.parametrize("given", [(), (1.0, -torch.inf, torch.nan), (torch.inf,)], ids=str)
def test_each_value_that_is_not_finite_is_replaced_once(given, dtype):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 2.0]).repeat(60).to(dtype)
    model = fusee.compile(lambda a: a.nan_to_num(*given), (x,))
    torch.testing.assert_close(model(x), x.nan_to_num(*given), rtol=0, atol=0, equal_nan=True)


def test_signs_and_angles_of_special_values_are_eagers():
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, -0.0, 0.0, 2.0, -0.25]).repeat(60)
    compiled_and_checked(lambda a: (a.sign(), a.angle(), F.softshrink(a)), (x,))
