"""Compares a compiled model's results with eager's."""

from collections.abc import Mapping

import torch

import fusee
from fusee._capture.driver.capture import capture
from fusee._capture.frontends.subject import subject_of
from fusee._capture.recording.recorder import Attempt

# The largest difference allowed, as a share of the largest expected element.
TOLERANCE = 1e-4


def assert_agrees(actual, expected):
    """The same classes, keys, shapes and types; integers exactly, floats within the tolerance."""
    if isinstance(expected, torch.Tensor):
        assert isinstance(actual, torch.Tensor)
        is_inexact = expected.is_floating_point() or expected.is_complex()
        finite = expected[expected.isfinite()] if is_inexact else expected.new_empty(0)
        bound = TOLERANCE * finite.abs().max().item() if finite.numel() else 0
        torch.testing.assert_close(actual, expected, rtol=0, atol=bound, equal_nan=True)
        return
    assert type(actual) is type(expected)
    if isinstance(expected, Mapping):
        assert list(actual) == list(expected)
        assert_agrees(list(actual.values()), list(expected.values()))
    elif isinstance(expected, (tuple, list)):
        for one, other in zip(actual, expected, strict=True):
            assert_agrees(one, other)
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_agrees(vars(actual), vars(expected))
    else:
        assert actual == expected


def assert_same_call(model, eager, *args, **kwargs):
    actual = model(*args, **kwargs)
    with torch.no_grad():
        assert_agrees(actual, eager(*args, **kwargs))


def compiled_and_checked(eager, *calls, **options):
    """Compiles with the first tuple of arguments, and compares with eager on each."""
    model = fusee.compile(eager, calls[0], **options)
    for args in calls:
        assert_same_call(model, eager, *args)
    return model


def scripted_and_checked(eager, *calls, **options):
    model = fusee.compile(torch.jit.script(eager), calls[0], **options)
    for args in calls:
        assert_same_call(model, eager, *args)
    return model


def captured(model, *args, dynamic=False):
    return capture(subject_of(model, args, {}, dynamic, None), Attempt())


def line_of(function, offset):
    """How an error names the line `offset` lines below a function's `def`."""
    code = function.__code__
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno + offset}"
