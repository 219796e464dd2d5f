"""Where the last bag ends, which PyTorch's kernels do not agree on."""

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
