"""`make fuzz` runs many more of these programs."""

import os
from dataclasses import replace

import pytest
import torch
from agreement import TOLERANCE
from hypothesis import HealthCheck, given, seed, settings
from programs import KINDS, PYTHON_KINDS, programs

import fusee

COUNT = int(os.environ.get("FUSEE_PROGRAMS", "60"))
SEED = int(os.environ.get("FUSEE_PROGRAMS_SEED", "0"))


def assert_same_run(model, eager, program, call):
    ours, theirs = program.arguments(call), program.arguments(call)
    actual, expected = model(*ours), eager(*theirs)
    # A difference of rounded values has the error of its operands, however small it is itself.
    every = replace(program, results=None).function()(*program.arguments(call))
    largest = max(
        [1.0, *(x.abs().max().item() for x in every if x.is_floating_point() and x.numel())]
    )
    for one, other in zip([*actual, *ours], [*expected, *theirs], strict=True):
        bound = TOLERANCE * largest if other.is_floating_point() else 0
        torch.testing.assert_close(one, other, rtol=0, atol=bound)


def assert_same_run_or_refusal(model, eager, program):
    """Other sizes may be refused, where the program fixes them or has too many variants."""
    try:
        assert_same_run(model, eager, program, 1)
    except fusee.InputError as error:
        if "has shape" not in str(error):
            raise


def for_programs(kinds, salt):
    chosen = settings(
        max_examples=COUNT // 2, database=None, deadline=None, suppress_health_check=HealthCheck
    )
    return lambda check: seed(4 * SEED + salt)(chosen(given(programs(kinds))(check)))()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_random_program_agrees_with_eager_on_every_backend(dynamic):
    @for_programs(KINDS, dynamic)
    def _(program):
        # The comparison with eager must refuse none, and must not be what keeps them right.
        for options in ({"device": "cpu"}, {"device": "reference", "check": False}):
            eager = program.function()
            model = fusee.compile(eager, program.arguments(0), dynamic=dynamic, **options)
            assert_same_run(model, eager, program, 0)
            if dynamic:
                assert_same_run_or_refusal(model, eager, program)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_random_program_with_python_state_try_and_numpy_is_right_or_refused(dynamic):
    @for_programs(PYTHON_KINDS, 2 + dynamic)
    def _(program):
        eager = program.function()
        try:
            model = fusee.compile(eager, program.arguments(0), dynamic=dynamic)
        except fusee.UnsupportedError:
            if program.may_be_refused:
                return
            raise
        for _ in range(6):
            assert_same_run(model, eager, program, 0)
            if dynamic:
                assert_same_run_or_refusal(model, eager, program)
