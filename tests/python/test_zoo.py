import pytest
import torch

from zoo.judge import judge, largest_error


@pytest.mark.parametrize(
    ("name", "dynamic"), [("fnet", True), ("hifigan", True), ("deformable_detr", False)]
)
def test_a_slice_of_the_zoo_agrees_with_eager(name, dynamic):
    outcome = judge(name, dynamic)
    assert outcome.verdict == "right", outcome.reason


@pytest.mark.parametrize(
    "actual", [{"a": [torch.tensor([1.001, 2.0])]}, {"a": [torch.tensor([torch.nan, 2.0])]}, {}]
)
def test_a_result_that_differs_or_is_missing_is_wrong(actual):
    with pytest.raises(AssertionError):
        largest_error(actual, {"a": [torch.tensor([1.0, 2.0])]})
