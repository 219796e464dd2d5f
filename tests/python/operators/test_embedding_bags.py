"""Bags of any lengths, and offsets that are wrong or that PyTorch's kernels do not agree on."""

import pytest
import torch
import torch.nn.functional as F
from agreement import compiled_and_checked

import fusee

INDICES = torch.tensor([1, 2, 4, 5, 4, 3, 2, 9])
WHOLE, SHORT = torch.tensor([0, 2, 8]), torch.tensor([0, 2, 4])


def bags(**options):
    return lambda table, indices, offsets: F.embedding_bag(
        indices, table, offsets, include_last_offset=True, **options
    )


@pytest.mark.parametrize("weights", [None, torch.arange(8.0)], ids=["plain", "weighted"])
def test_a_sum_ends_at_the_last_offset(weights):
    table = torch.randn(10, 5)
    function = bags(mode="sum", per_sample_weights=weights)
    compiled_and_checked(function, (table, INDICES, WHOLE), (table, INDICES, SHORT))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"mode": "mean"}),
        (torch.float32, {"mode": "max"}),
        (torch.float32, {"mode": "sum", "padding_idx": -1}),
        (torch.float64, {"mode": "sum"}),
    ],
    ids=str,
)
def test_an_early_end_is_refused_where_eager_reads_past_it(dtype, options):
    table, function = torch.randn(10, 5, dtype=dtype), bags(**options)
    documented = function(table, INDICES[:4], SHORT)
    assert not torch.allclose(function(table, INDICES, SHORT), documented)

    model = compiled_and_checked(function, (table, INDICES, WHOLE))
    with pytest.raises(fusee.InputError, match="the last offset is not the number of indices"):
        model(table, INDICES, SHORT)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_may_be_empty_or_far_longer_than_the_mean(mode, padding):
    table, indices = torch.randn(10, 5), torch.randint(10, (60,))
    offsets = [[0, 12, 24, 36, 48, 60], [0, 0, 1, 59, 60, 60], [0, 25, 25, 26, 47, 60]]
    calls = [(table, indices, torch.tensor(each)) for each in offsets]
    compiled_and_checked(bags(mode=mode, padding_idx=padding), *calls)


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("offsets", [[1, 2, 8], [-1, 2, 8], [0, 2, 9], [0, 9, 8]], ids=str)
def test_offsets_that_eager_refuses_are_refused(offsets, has_end):
    def function(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=has_end)

    table, offsets = torch.randn(10, 5), torch.tensor(offsets)
    model = compiled_and_checked(function, (table, INDICES, WHOLE))
    with pytest.raises(RuntimeError):
        function(table, INDICES, offsets)
    with pytest.raises(fusee.InputError, match="offset"):
        model(table, INDICES, offsets)
