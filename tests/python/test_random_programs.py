"""`make fuzz` runs many more of these programs."""

import os
from dataclasses import replace

import pytest
import torch
from agreement import TOLERANCE
from hypothesis import HealthCheck, given, seed, settings
from programs import programs

import fusee

COUNT = int(os.environ.get("FUSEE_PROGRAMS", "60"))
SEED = int(os.environ.get("FUSEE_PROGRAMS_SEED", "0"))


def assert_same_run(model, program, call):
    ours, theirs = program.arguments(call), program.arguments(call)
    actual, expected = model(*ours), program.function()(*theirs)
    # A difference of rounded values has the error of its operands, however small it is itself.
    every = replace(program, results=None).function()(*program.arguments(call))
    largest = max(
        [1.0, *(x.abs().max().item() for x in every if x.is_floating_point() and x.numel())]
    )
    for one, other in zip([*actual, *ours], [*expected, *theirs], strict=True):
        bound = TOLERANCE * largest if other.is_floating_point() else 0
        torch.testing.assert_close(one, other, rtol=0, atol=bound)


@pytest.mark.filterwarnings("ignore:What the model does depends on the strides")
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_random_program_agrees_with_eager_on_every_backend(dynamic):
    # Symbolic sizes take several times as long to capture.
    count = COUNT // 5 if dynamic else COUNT

    @seed(2 * SEED + dynamic)
    @settings(max_examples=count, database=None, deadline=None, suppress_health_check=HealthCheck)
    @given(programs())
    def check(program):
        for device in ("cpu", "reference"):
            example = program.arguments(0)
            model = fusee.compile(program.function(), example, dynamic=dynamic, device=device)
            assert_same_run(model, program, 0)
            if dynamic:
                assert_same_run_or_refusal(model, program)

    check()


def assert_same_run_or_refusal(model, program):
    """Other sizes may be refused, where the program fixes them or has too many variants."""
    try:
        assert_same_run(model, program, 1)
    except fusee.InputError as error:
        if "has shape" not in str(error):
            raise
