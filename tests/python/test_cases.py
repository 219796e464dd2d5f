import pytest
import torch
from agreement import assert_agrees
from cases import CASES

import fusee


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees_with_eager_at_every_call(name, device):
    # Twice, because some cases write to their arguments or keep state.
    (module, calls), (eager, eager_calls) = CASES[name](), CASES[name]()
    is_dynamic = CASES[name].__doc__.startswith("Dynamic:")
    model = fusee.compile(module, calls[0], dynamic=is_dynamic, device=device)
    for args, eager_args in zip(calls, eager_calls, strict=True):
        with torch.no_grad():
            assert_agrees(model(*args), eager(*eager_args))
        assert_agrees(args, eager_args)
