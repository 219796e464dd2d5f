"""`view(3)` and `view(torch.int32)` are one graph. With three floats, both readings fit."""

import io
import linecache

import pytest
import torch
from agreement import assert_same_call, scripted_and_checked
from torch import nn

import fusee

X = torch.tensor([[1.0, 2.0, 3.0]])


def viewed(x, how: int):
    return x.view(how)


class Attribute(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how
        self.eval()

    def forward(self, x):
        return x.view(self.how)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_origin_decides_and_not_the_name(dynamic):
    def function(x, like):
        width = torch.int32
        dtype = 3
        n_types = x.size(0) * x.size(1)
        again = width
        either = torch.int32 if x.dim() == 2 else torch.int16
        casts = [x.view(width), x.view(again), x.view(either)]
        for each in (torch.int32, torch.int16):
            casts.append(x.view(each))
        sizes = x.view(dtype), x.view(n_types), x.view(x.shape[-1]), x.view(x[0].size())
        called = viewed(x, width), viewed(x, 3), viewed(x, how=torch.int32), viewed(x, like.dtype)
        return casts, sizes, called, viewed(x, n_types)

    scripted_and_checked(function, (X, X.int()), dynamic=dynamic)


def test_an_argument_is_what_its_annotation_says():
    def cast(x, how: torch.dtype):
        return x.view(how)

    model = fusee.compile(torch.jit.script(cast), (X, 3))
    for dtype in (torch.int32, torch.uint8):
        assert_same_call(model, cast, X, dtype)
    scripted_and_checked(viewed, (X, 3), (X, -1))
    scripted_and_checked(viewed, (X, torch.int32), (X, torch.int16))


@pytest.mark.parametrize("how", [3, torch.int32])
def test_an_attribute_that_fits_both_ways_is_refused(how):
    for module in (
        torch.jit.script(Attribute(how)),
        torch.jit.freeze(torch.jit.script(Attribute(how))),
    ):
        with pytest.raises(fusee.UnsupportedError, match=r"view\(3\) or view\(torch.int32\)"):
            fusee.compile(module, X)


def test_the_examples_sizes_may_force_a_reading():
    scripted_and_checked(Attribute(torch.int32), (torch.randn(2, 2),), (X,), dynamic=True)
    scripted_and_checked(Attribute(7), (torch.randn(1, 7),))


def test_an_attributes_other_uses_tell():
    class Size(Attribute):
        def forward(self, x):
            return x.view(self.how), x.view(-1, self.how)

    class Cast(Attribute):
        def forward(self, x):
            return x.view(self.how), torch.ones(2, dtype=self.how)

    scripted_and_checked(Size(3), (X,))
    scripted_and_checked(Cast(torch.int32), (X,))


def test_a_saved_file_has_the_calls_own_text(monkeypatch):
    def function(x):
        return x.view(torch.int32), x.view(3), x.view(x.numel())

    file = io.BytesIO()
    torch.jit.save(torch.jit.script(function), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue())).eval()
    monkeypatch.setattr(linecache, "getlines", lambda *_: [])
    assert_same_call(fusee.compile(loaded, X), function, X)
