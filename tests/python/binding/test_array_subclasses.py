"""An array that means more than its elements is refused, wherever it comes in."""

import numpy as np
import pytest
import torch

import fusee


class Metres(np.ndarray):
    def __array_ufunc__(self, *args, **kwargs):
        return NotImplemented


class Labelled(np.ndarray):
    label = "a name"


@pytest.fixture(scope="module")
def model():
    return fusee.compile(lambda x, gain: x.sum() * gain, (torch.ones(2), 2.0))


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.ma.array([1, -9999], mask=[0, 1], dtype="f"), "is a masked array"),
        (np.ones(2, "f").view(Metres), "is a Metres, whose own __array_ufunc__"),
    ],
)
def test_a_mask_or_a_unit_is_not_dropped(model, array, reason):
    with pytest.raises(fusee.InputError, match=f"x {reason}"):
        model(array, 1.0)
    with pytest.raises(fusee.InputError, match=f"gain {reason}"):
        model(np.ones(2, "f"), array[1:].reshape(()))
    with pytest.raises(fusee.InputError, match=f"x {reason}"):
        fusee.compile(lambda x: x.sum(), (array,))


def test_a_class_that_leaves_arithmetic_alone_is_taken(model, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2, "f"))
    for array in (np.load(tmp_path / "x.npy", mmap_mode="r"), np.ones(2, "f").view(Labelled)):
        assert model(array, 3.0) == 6
