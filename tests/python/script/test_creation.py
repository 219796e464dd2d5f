"""Creation, views, means and casts: each scripted and exported, on every backend."""

import itertools
import math

import numpy as np
import pytest
import torch
from agreement import assert_agrees, scripted_and_checked
from torch import Tensor, nn

import fusee

FILLED = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float32,
    torch.float64,
)
CAST = (
    *(torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16, torch.uint32, torch.int32),
    *(torch.uint64, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
)


class Exported(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def copies(args):
    return [x.clone() if torch.is_tensor(x) else x for x in args]


@pytest.fixture(params=["scripted", "exported"])
def way(request):
    return request.param


@pytest.fixture
def check(way):
    """Compares with eager. A program that is exported gets its floats as 0-d tensors."""

    def compare(function, *calls, dynamic=False, exact=True):
        if way == "scripted":
            program, example = torch.jit.script(function), calls[0]
            options = {"args": example, "dynamic": dynamic}
        else:
            program, options = export(function, calls[0], dynamic), {}
        for device in ("cpu", "reference"):
            model = fusee.compile(program, device=device, **options)
            for args in calls:
                given, twins = copies(args), copies(args)
                actual = model(*(given if way == "scripted" else map(as_input, given)))
                expected = function(*twins)
                if exact:
                    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
                else:
                    assert_agrees(actual, expected)
                torch.testing.assert_close(given, twins, rtol=0, atol=0, equal_nan=True)
        return model

    return compare


def as_input(value):
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, float) else value


def export(function, example, dynamic):
    def with_numbers(*args):
        pairs = zip(args, example, strict=True)
        return function(*(x.item() if isinstance(was, float) else x for x, was in pairs))

    def sizes_of(x):
        if isinstance(x, list):
            return list(map(sizes_of, x))
        return auto if type(x) is int else [auto if dynamic else None] * x.ndim

    auto = torch.export.Dim.AUTO
    args = tuple(map(as_input, copies(example)))
    shapes = map(sizes_of, args)
    return torch.export.export(Exported(with_numbers), args, dynamic_shapes=(tuple(shapes),))


def test_every_factory_in_every_dtype(check):
    def function(likes: list[Tensor], value: float):
        results = [torch.full([2], value), torch.zeros(2), torch.ones(2, dtype=torch.int8)]
        for like in likes:
            size, dtype, other = like.size(), like.dtype, likes[-1]
            results += [torch.full(size, value, dtype=dtype), torch.full_like(like, value)]
            results += [torch.zeros(size, dtype=dtype), torch.ones(size, dtype=dtype)]
            results += [torch.zeros_like(like), torch.ones_like(other, dtype=dtype)]
            results += [like.new_full([3], value), like.new_zeros(size), like.new_ones([1, 2])]
            results += [other.new_full(size, value, dtype=dtype), other.new_zeros([], dtype=dtype)]
        return results

    def args(value):
        return [torch.ones(2, 3, dtype=dtype) for dtype in FILLED], value

    check(function, args(2.7), args(0.0), args(100.1))


def test_a_bool_fill_value_gives_bools():
    def function(x, flag: bool):
        literal = torch.full([2], True), torch.full([2], fill_value=False), (x > 0).add(True)
        integers = torch.full([2], 1), torch.full([2], int(flag)), x.long().fill_(flag)
        return literal, integers, torch.full(x.size(), flag), (x > 0) + flag, x * flag

    scripted_and_checked(function, (torch.randn(3), True), (torch.randn(3), False))


def test_sizes_come_from_another_tensor(check):
    def function(x, value: float):
        return torch.full(x.size(), value), x.new_ones([x.size(1) * 2]), torch.zeros_like(x.t())

    check(function, (torch.ones(2, 3), -math.inf), (torch.ones(5, 4), math.nan), dynamic=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float64])
def test_fills_write_and_alias(check, dtype):
    def function(x, y, unused, value: float):
        row = x[0].fill_(value)
        return row, x, x, y.zero_(), torch.fill(y, value), x[1:].fill_(row[0])

    x = torch.randn(2, 3).to(dtype)
    check(function, (x, x.clone(), x.clone(), 0.1), (x, x.clone(), x.clone(), -7.9))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float64])
def test_out_is_written_or_resized(check, dtype):
    def function(x, out, value: float):
        blank, small = x.new_empty(0), x.new_ones(())
        torch.full(x.size(), value, out=blank)
        torch.ones([2], out=small)
        zeros = torch.zeros(x.size(), out=x.new_empty(0))
        return blank, small, zeros, torch.full([2, 3], value, out=out), out

    x = torch.ones(2, 3, dtype=dtype)
    check(function, (x, x.clone(), 0.1), (x, x.clone(), 201.3))


def test_forms_that_only_torchscript_has():
    @torch.jit.script
    def function(x, out, value: float):
        like = torch.full_like(x, value, out=torch.tensor(1, dtype=torch.int64))
        return x.fill(value), x.fill(value, out=out), out, like, torch.zeros_like(x, out=x + 1)

    model = fusee.compile(function, (torch.ones(2), torch.ones(2), np.array(1)), dynamic=True)
    for value in (3, 2.5, np.array(4, np.int8), np.array(0.5, np.float16), torch.tensor(7)):
        x, filled = torch.ones(3), torch.full((3,), float(value))
        expected = filled, filled, filled, filled.long(), torch.zeros(3)
        assert_agrees(model(x, torch.ones(3), value), expected)


def test_fill_diagonal(check):
    def function(tall, wide, cube, value: float):
        wrapped = tall.clone().fill_diagonal_(value, wrap=True)
        wide.fill_diagonal_(value, wrap=True)
        return wrapped, tall.fill_diagonal_(value), wide, cube.fill_diagonal_(value)

    def args(value):
        return torch.randn(8, 3), torch.ones(2, 5).long(), torch.zeros(3, 3, 3).bool(), value

    check(function, args(2.5), args(-4.0))


def test_fill_diagonal_at_any_size():
    def function(x, value: float, wrap: bool):
        return x.fill_diagonal_(value, wrap)

    shapes = (7, 3), (4, 4), (2, 6), (4, 3), (9, 2), (1, 1)
    model = fusee.compile(torch.jit.script(function), (torch.ones(7, 3), 2.0, True), dynamic=True)
    for shape, wrap in itertools.product(shapes, (True, False)):
        x = torch.randn(shape)
        assert_agrees(model(x.clone(), -3.0, wrap), function(x, -3.0, wrap))
    model = fusee.compile(function, (torch.ones(3, 3, 3), 2.0, False), dynamic=True)
    x = torch.randn(4, 4, 4)
    assert_agrees(model(x.clone(), 5.0, False), function(x, 5.0, False))
    with pytest.raises(fusee.InputError):
        model(torch.ones(4, 4, 3), 5.0, False)


def test_a_fill_value_that_overflows_is_refused(check, way):
    def function(small, real, value: float):
        return torch.full_like(small, value), real.fill_(value * 1e37)

    small, real = torch.ones(2, dtype=torch.uint8), torch.ones(2)
    model = check(function, (small, real, 1.0), (small, real, 30.9))
    for value in (-1.0, 256.0, math.nan, 200.0):
        with pytest.raises(RuntimeError, match="overflow"):
            function(small, real, value)
        with pytest.raises(fusee.InputError, match="overflow"):
            model(small, real, value if way == "scripted" else as_input(value))
    with pytest.raises(fusee.Error, match="overflow"):
        fusee.compile(lambda x: torch.full(x.shape, 300, dtype=torch.int8), real, dynamic=True)


def test_view_with_computed_sizes(check):
    def function(x, other, rows: int):
        halved = x.view(x.size(0) * 2, x.size(1) // 2)
        return x.view(rows, -1), x.view(other.size()), halved, x.view(-1)

    calls = (torch.randn(4, 6), torch.ones(3, 8), 2), (torch.randn(9, 10), torch.ones(5, 18), 3)
    check(function, *calls, dynamic=True)


def test_view_with_sizes_from_numbers_and_elements():
    def function(x, sizes, rows: int, columns: int):
        by_elements = x.view(int(sizes[0]), int(sizes[1] / sizes[0]), -1)
        return x.view(rows, columns), x.view(int(x.numel() / 2), 2), by_elements

    x, sizes = torch.randn(24), torch.tensor([2, 6])
    model = fusee.compile(torch.jit.script(function), (x, sizes, 4, 6), dynamic=True)
    for args in [(x, sizes, 3, 8), (x, sizes * 2, -1, 2), (x[:12], sizes, 1, -1)]:
        assert_agrees(model(*args), function(*args))
    for rows, columns in ((5, 5), (-1, -1), (-4, -6), (0, -1)):
        with pytest.raises(fusee.InputError):
            model(x, sizes, rows, columns)


def test_sizes_that_are_computed_through_floats_vary():
    def function(x, share: float):
        side = int(math.sqrt(x.size(1)))
        square = x.view(x.size(0), side, side)
        return square.mean(1), x[:, : int(x.size(1) * share)], torch.ones(int(share * 4) + 1)

    scripted_and_checked(
        function, (torch.randn(2, 4), 0.5), (torch.randn(3, 25), 0.3), dynamic=True
    )


def test_a_computed_size_whose_value_is_needed_is_fixed():
    def function(x):
        side = int(math.sqrt(x.size(1)))
        return torch.vander(x.view(-1, side)[0])

    def broadcast(x):
        return torch.ones(int(math.sqrt(x.size(1)))) + x.flatten()

    scripted_and_checked(function, (torch.randn(2, 4),), dynamic=True)
    scripted_and_checked(broadcast, (torch.randn(2, 3),), dynamic=True)


def test_view_as_a_dtype_is_a_bit_cast(check):
    def function(x, like):
        narrow = torch.int16
        same = x.view(torch.int32), x.view(like.dtype), x.view(narrow), x.view(torch.uint8)
        return same, x.view(torch.int64), x.flatten()[:3].view(3)

    like = torch.ones(2, dtype=torch.int8)
    check(function, (torch.randn(3, 4), like), (torch.randn(2, 6), like), dynamic=True)


def test_a_dtype_argument_picks_a_variant():
    def function(x, dtype: torch.dtype):
        return torch.ones(2, dtype=dtype), x.to(dtype), x.view(dtype).size(0)

    model = fusee.compile(torch.jit.script(function), (torch.ones(4), torch.float32))
    for dtype in (torch.float32, torch.int64, torch.uint8, torch.bfloat16):
        assert_agrees(model(torch.ones(4), dtype), function(torch.ones(4), dtype))


def test_mean(check):
    def function(x, counts):
        several = x.mean([0, -1], keepdim=True), x.mean(1), x.mean([1, 2], dtype=torch.float64)
        return x.mean(), several, counts.mean(dtype=torch.float32), x[:0].mean(0)

    calls = [(torch.randn(n, 3, 5), torch.randint(9, (n,))) for n in (2, 7)]
    check(function, *calls, dynamic=True, exact=False)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mean_that_eager_refuses_is_refused(dynamic):
    def of_integers(x):
        return x.long().mean(0)

    def in_integers(x):
        return x.mean(dtype=torch.int32)

    def twice_over_an_axis(x):
        return x.mean([0, -2])

    for function in (of_integers, in_integers, twice_over_an_axis):
        with pytest.raises(fusee.Error, match=r"(?i)floating point|multiple|duplicate"):
            fusee.compile(torch.jit.script(function), torch.ones(2, 3), dynamic=dynamic)


def test_every_cast(check):
    def function(sources: list[Tensor]):
        return [[source.to(target.dtype) for target in sources] for source in sources]

    # Negative floats have no defined unsigned value, so only integers wrap here.
    reals = torch.tensor([0.0, 0.4, 1.0, 2.7, 100.5, 126.9])
    integers = torch.tensor([0, 1, -1, 257, -(2**31) - 3, 2**62 + 2**38 + 1])
    check(function, ([(reals if t.is_floating_point else integers).to(t) for t in CAST],))
