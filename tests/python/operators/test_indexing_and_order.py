"""What PyTorch's operator samples leave out: writes, ties, NaN, long lanes and varying sizes."""

import math

import pytest
import torch
from agreement import compiled_and_checked

import fusee


def with_ties_and_nan(*shape):
    x = torch.randint(-20, 20, shape) / 4
    x.view(-1)[::7] = -0.0
    x.view(-1)[3::101] = math.nan
    return x


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32, torch.int64])
def test_sorts_are_stable_on_long_and_short_lanes(device, dtype):
    def model(x):
        edges = x[0].nan_to_num().sort().values
        return (
            [
                x.sort(dim=dim, descending=down, stable=True)
                for dim in (0, 1)
                for down in (False, True)
            ],
            [x.topk(k, largest=largest).values for k in (1, 9, 200) for largest in (False, True)],
            [torch.searchsorted(edges, x, right=right) for right in (False, True)],
            (x.median(1).values, x.nanmedian(0).values, x.cummax(1), x.cummin(0)),
        )

    x = with_ties_and_nan(5, 700)
    x = x if dtype.is_floating_point else x.nan_to_num() * 1e5
    compiled_and_checked(model, (x.to(dtype),), device=device)


def test_scatters_apply_repeated_indices_in_order_on_any_number_of_threads():
    def model(x, index, source):
        return (
            x.scatter(0, index, source),
            x.scatter_add(1, index, source),
            x.index_add(0, index[:, 0], source, alpha=2),
            x.index_put((index, index.T - 300), source, accumulate=True),
            x.scatter_reduce(1, index, source, "amin", include_self=False),
        )

    args = (torch.randn(300, 300), torch.randint(300, (300, 300)), torch.randn(300, 300))
    for threads in (1, 3):
        compiled_and_checked(model, args, threads=threads)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.index_put((i,), x[0]),
        lambda x, i: x.index_put((i * 0, i), x[0, 0]),
        lambda x, i: x.index_fill(0, i, 1),
        lambda x, i: x.scatter(0, i[None], 1),
    ],
)
def test_a_write_out_of_range_is_an_input_error(write):
    x = torch.randn(3, 3)
    model = compiled_and_checked(write, (x, torch.tensor([2])))
    for index in (3, -4):
        with pytest.raises(fusee.InputError, match=f"Index {index} is out of range"):
            model(x, torch.tensor([index]))


def test_writes_go_through_strided_and_complex_views():
    def model(x):
        y = x.T.clone()
        y.diagonal(1).add_(1)
        y.unfold(1, 2, 2)[..., 0].mul_(2)
        y[1:].as_strided((2, 2), (5, 2)).fill_(7)
        y[y > 1] = -1
        y[:, torch.tensor([0, -1])] += 3
        z = torch.complex(x, y)
        z.real.mul_(2)
        z.conj().imag[0] = 5
        z.conj()[1] += 1j
        return y, z * z - z

    compiled_and_checked(model, (torch.randn(4, 4),))


def test_memory_that_is_not_the_tensors_own_is_refused():
    with pytest.raises(fusee.UnsupportedError, match="as_strided"):
        fusee.compile(lambda x: x.as_strided((2,), (1,)), (torch.randn(8)[::2],))


def test_sizes_may_vary():
    def model(x, index):
        return (
            (x.topk(2).values, x.sort(dim=0).values, x.median(1).values, x.logcumsumexp(0)),
            (x.diagonal(), x.unfold(0, 2, 1), x.index_put((index,), x[0]), x.logsumexp(1)),
        )

    calls = [(torch.randn(n, m), torch.arange(n - 1)) for n, m in ((4, 6), (9, 3), (3, 70))]
    compiled_and_checked(model, *calls, dynamic=True)


def test_special_functions_hold_far_from_the_origin():
    names = "airy_ai bessel_j0 bessel_y1 digamma erfcx gammaln i0e i1e scaled_modified_bessel_k1"

    def model(x, p):
        special = torch.special
        unary = [getattr(special, name)(x) for name in names.split()]
        binary = [special.zeta(x.abs() + 1.5, p * 9), x.abs().igamma(p * 40), x.polygamma(2)]
        return [*unary, *binary, special.ndtri(p**20), p.erfinv(), *x.frexp(), x.nextafter(p)]

    x = torch.linspace(-25.03, 60.01, 201, dtype=torch.float64)
    p = torch.linspace(0, 1, 201, dtype=torch.float64)
    for ours, theirs in zip(fusee.compile(model, (x, p))(x, p), model(x, p), strict=True):
        # PyTorch's own Bessel functions of float64 are good to about 1e-6.
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=1e-6, equal_nan=True)


def test_an_operator_may_write_several_outs():
    def model(x):
        values, indices = torch.empty(0), torch.empty(3, dtype=torch.int64)
        torch.max(x, 1, out=(values, indices))
        return values, indices

    compiled_and_checked(model, (torch.randn(3, 4),))


@pytest.mark.parametrize("tests", [[], [2.0], [torch.nan, -0.0, 5.0], [-torch.inf, -1.0]], ids=str)
def test_membership_holds_beyond_the_ends_of_the_sorted_tests(tests):
    x = torch.tensor([-torch.inf, -1.0, 0.0, 2.0, 5.0, 7.0, torch.nan])
    compiled_and_checked(lambda a, b: torch.isin(a, b), (x, torch.tensor(tests)))


@pytest.mark.parametrize(("offset", "first", "second"), [(0, -2, -1), (2, 3, 0), (-1, 0, 2)])
def test_a_diagonal_is_embedded_at_any_size(offset, first, second):
    calls = [(torch.randn(shape),) for shape in [(2, 3, 4), (3, 5, 7)]]
    compiled_and_checked(lambda x: x.diag_embed(offset, first, second), *calls, dynamic=True)
