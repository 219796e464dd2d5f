"""Values that eager refuses when it reads them. Each model is compiled on values that it takes."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from agreement import compiled_and_checked

import fusee

aten = torch.ops.aten
t = torch.tensor

ROW = t([0.2, 0.5, 0.9])
SCORES = torch.arange(6.0).view(2, 3) / 7
SQUARE = t([[4.0, 1.0], [1.0, 3.0]])
FRAMES = (torch.arange(12.0).view(4, 1, 3) / 5).log_softmax(2)


def with_nan(x):
    return x.clone().index_fill_(-1, t([0]), nan)


def pivots(*values):
    return t(values, dtype=torch.int32)


# A function of a fixed tensor and another; a value of the other that eager takes; some it refuses.
CASES = {
    "bce target": (
        F.binary_cross_entropy,
        ROW,
        [0.0, 1, 1],
        [0.0, 255, 1],
        [-0.1, 0, 0],
        [nan, 0, 0],
    ),
    "bce input": (
        lambda y, x: F.binary_cross_entropy(x, y),
        ROW,
        [0.0, 1, 0.5],
        [0, 1.5, 0],
        [nan, 0, 0],
    ),
    "histc": (lambda _, x: x.histc(4), ROW, [1.0, 2], [1.0, nan], [1.0, inf]),
    "histogram": (lambda _, x: x.histogram(4).hist, ROW, [1.0, 2], [1.0, nan], [-inf, 1]),
    "histogramdd": (
        lambda _, x: torch.histogramdd(x, [2, 2]).hist,
        ROW,
        [[1.0, 2], [3, 4]],
        [[1.0, nan], [3, 4]],
    ),
    "nll_loss": (F.nll_loss, SCORES, [0, -100], [0, 3], [0, -1]),
    "nll_loss2d": (
        F.nll_loss,
        SCORES.view(1, 2, 3, 1),
        [[[0], [1], [1]]],
        [[[0], [2], [1]]],
        [[[0], [-1], [1]]],
    ),
    "cross_entropy": (F.cross_entropy, SCORES, [0, 2], [0, 255], [0, -1]),
    "weighted cross_entropy": (
        lambda x, y: F.cross_entropy(x, y, x[0], label_smoothing=0.1),
        SCORES,
        [1, 2],
        [0, 3],
        [0, -1],
    ),
    "multi_margin_loss": (F.multi_margin_loss, SCORES, [0, 2], [0, 3], [0, -1]),
    "multilabel_margin_loss": (
        F.multilabel_margin_loss,
        ROW,
        [0, -1, 2],
        [3, -1, 0],
        [0, -2, 0],
        [0, -1, 3],
    ),
    "ctc_loss length": (
        lambda x, n: F.ctc_loss(x, t([[1, 2]]), n[:1], n[1:]),
        FRAMES,
        [4, 2],
        [5, 2],
        [4, 3],
        [-1, 2],
        [4, -1],
    ),
    "one_hot": (lambda _, i: F.one_hot(i, 3), ROW, [2], [3], [-1]),
    "quantile": (torch.quantile, ROW, [0.0, 1], [0, 1.1], [-0.1, 0], [nan, 0]),
    "nanquantile": (torch.nanquantile, ROW, [0.0, 1], [0, 1.1], [-0.1, 0]),
    "bincount": (lambda _, i: i.bincount(), ROW, [0, 2], [-1, 2], [-1, -1]),
    "repeat_interleave": (torch.repeat_interleave, ROW, [1, 0, 2], [2, -1, 2]),
    "searchsorted": (
        lambda x, i: torch.searchsorted(x, x, sorter=i),
        ROW,
        [0, 1, 2],
        [0, 1, 3],
        [-1, 1, 2],
    ),
    "max_unpool": (
        lambda x, i: F.max_unpool1d(x, i, 2),
        SCORES,
        [[0, 2, 4]] * 2,
        [[0, 2, 6], [0, 2, 4]],
        [[0, 2, 4], [-1, 2, 4]],
    ),
    "segment_reduce": (
        lambda x, n: torch.segment_reduce(x, "sum", lengths=n),
        ROW,
        [1, 2],
        [1, 1],
        [4, -1],
    ),
    "masked_scatter": (
        lambda x, mask: x.masked_scatter(mask, x[:1]),
        ROW,
        [True, False, False],
        [True, True, False],
    ),
    "masked_fill": (lambda x, v: x.to(torch.int8).masked_fill(x > 0.3, v), ROW, 5, 300),
    "index_fill value": (lambda x, v: x.to(torch.int8).index_fill(0, t([0]), v), ROW, 5, 300),
    "floor_divide": (torch.floor_divide, t([4, 5]), [1, 2], [1, 0]),
    "remainder": (torch.remainder, t([4, 5]), [1, 2], [1, 0]),
    "fmod": (torch.fmod, t([4, 5]), [1, 2], [1, 0]),
    "cholesky": (lambda _, a: torch.linalg.cholesky(a), ROW, SQUARE, -SQUARE, with_nan(SQUARE)),
    "inv": (lambda _, a: a.inverse(), ROW, SQUARE, SQUARE * 0),
    "solve": (lambda b, a: torch.linalg.solve(a, b), SCORES, SQUARE, SQUARE * 0),
    "lu_factor": (lambda _, a: torch.linalg.lu_factor(a)[0], ROW, SQUARE, SQUARE * 0),
    "cholesky_inverse": (lambda _, a: a.cholesky_inverse(), ROW, SQUARE, SQUARE * 0),
    "lu_solve": (
        lambda a, p: torch.linalg.lu_solve(a, p, a),
        SQUARE,
        pivots(2, 2),
        pivots(0, 2),
        pivots(1, 3),
    ),
    "lu_unpack": (
        lambda a, p: torch.lu_unpack(a, p)[0],
        SQUARE,
        pivots(2, 2),
        pivots(0, 2),
        pivots(1, 3),
    ),
    "svdvals": (lambda _, a: torch.linalg.svdvals(a), ROW, SQUARE, with_nan(SQUARE)),
    "pinv": (lambda _, a: a.pinverse(), ROW, SQUARE, with_nan(SQUARE)),
    "pow": (lambda x, v: x ** v.item(), t([4, 5]), 2, -1),
    "embedding max_norm": (
        lambda x, i: F.embedding(i, x.clone(), max_norm=0.5),
        SCORES,
        [1],
        [2],
        [-3],
    ),
    "first of a selection": (lambda x, mask: x[mask][0], ROW, [True, False, False], [False] * 3),
    "index into a selection": (
        lambda x, mask: x[mask][t([0])],
        ROW,
        [True, False, False],
        [False] * 3,
    ),
    "write into a selection": (
        lambda x, mask: x[mask].index_put([t([0])], x[0]),
        ROW,
        [True, False, False],
        [False] * 3,
    ),
    "put into a selection": (
        lambda x, mask: x[mask].put(t([0]), x[:1]),
        ROW,
        [True, False, False],
        [False] * 3,
    ),
    "add into a selection": (
        lambda x, mask: x[mask].index_add(0, t([0]), x[:1]),
        ROW,
        [True, False, False],
        [False] * 3,
    ),
    "scatter into a selection": (
        lambda x, mask: x[mask].scatter(0, t([0]), 1),
        ROW,
        [True, False, False],
        [False] * 3,
    ),
    "max of a selection": (lambda x, mask: x[mask].max(), ROW, [True, False, False], [False] * 3),
}

INDEXING = {
    "index_select": lambda x, i: x.index_select(1, i),
    "embedding": lambda x, i: F.embedding(i, x.T),
    "index_reduce": lambda x, i: x.index_reduce(1, i, x[:, :1], "amax"),
}


def assert_both_refuse(model, function, *args):
    with pytest.raises((RuntimeError, IndexError)):
        function(*args)
    with pytest.raises(fusee.InputError):
        model(*args)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_refuses_the_values_that_eager_does(name, device):
    function, x, good, *bad = CASES[name]
    model = compiled_and_checked(function, (x, torch.as_tensor(good)), device=device, check=False)
    for values in bad:
        assert_both_refuse(model, function, x, torch.as_tensor(values))


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", INDEXING)
def test_refuses_a_bad_index_though_the_result_is_empty(name, dynamic):
    function, empty = INDEXING[name], SCORES[:0]
    calls = [(SCORES, t([1])), (empty, t([1]))] if dynamic else [(empty, t([1]))]
    model = compiled_and_checked(function, *calls, dynamic=dynamic)
    for index in (3, -1):
        assert_both_refuse(model, function, empty, t([index]))
