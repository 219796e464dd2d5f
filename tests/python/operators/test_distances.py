import pytest
import torch
from agreement import compiled_and_checked

import fusee


def test_a_dynamic_cdist_takes_differences_where_eager_does():
    points = torch.tensor([[0.0], [1.0], [3.0]], dtype=torch.float64) + 1.7e9
    model = fusee.compile(lambda x: torch.cdist(x, x), (points,), dynamic=True)
    assert model(points)[0].tolist() == [0, 1, 3]


def test_a_dynamic_cdist_takes_a_float32_product_where_eager_does():
    sizes = (5, 7), (25, 25), (26, 3), (3, 26), (1, 1), (90, 80)
    calls = [(torch.randn(2, a, 6), torch.randn(2, b, 6)) for a, b in sizes]
    model = compiled_and_checked(torch.cdist, *calls, dynamic=True)
    assert "gemm" in model.profile(*calls[-1])
    assert "gemm" not in model.profile(*calls[0])


@pytest.mark.parametrize("p", [0, 1, 2, 3, float("inf")])
@pytest.mark.parametrize("columns", [1, 3, 40])
def test_distances_within_a_set(p, columns):
    calls = [(torch.randn(rows, columns),) for rows in (9, 2, 1, 64)]
    compiled_and_checked(lambda x: torch.pdist(x, p), *calls, dynamic=True)
