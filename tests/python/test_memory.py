"""Running out of memory, and not using ever more."""

import itertools
import pickle
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fusee
from bench import soak


class Accumulator(nn.Module):
    """Needs memory in the square of its argument's length."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.total += (x[:, None] * x).cumsum(1).amax() + torch.rand(())
        return {"total": self.total.clone(), "twice": x * 2}


@pytest.fixture(scope="module")
def compiled():
    return fusee.compile(Accumulator().eval(), (torch.ones(4),), dynamic=True, threads=2)


def seeded(model):
    model = model.fork()
    model.seed(1)
    return model


def test_a_call_that_no_machine_has_room_for_changes_nothing(compiled):
    model, x = seeded(compiled), np.ones(3, np.float32)
    with pytest.raises(fusee.OutOfMemoryError, match="could not allocate") as caught:
        model(np.ones(2**23, np.float32))
    assert isinstance(caught.value, MemoryError)
    assert model(x)["total"] == seeded(compiled)(x)["total"]


UNDER_A_LIMIT = """
import os, resource, sys, numpy, fusee

def limit(room):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + room, most))

def opened():
    model = fusee.load(sys.argv[1], threads=2)
    model.seed(1)
    return model

def survives(room, opens):
    model = None if opens else opened()
    limit(room)
    try:
        model = model or opened()
        return "done" if model(x)["total"] == expected else "wrong"
    except (MemoryError, fusee.Error) as error:
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        assert isinstance(error, MemoryError) or "allocate memory" in str(error), error
        return "refused" if (model or opened())(x)["total"] == expected else "wrong"

most = resource.getrlimit(resource.RLIMIT_AS)[1]
x, expected = numpy.ones(600, numpy.float32), numpy.float32(sys.argv[2])
stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
rooms = [0, *(4**power for power in range(6, 15)), *range(stack, stack + 2**22, 2**19)]
for room in rooms:
    for opens in (False, True):
        if os.fork() == 0:
            print(survives(room, opens), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, room
"""


def test_a_process_goes_on_at_its_limit_of_address_space(compiled, tmp_path):
    compiled.save(tmp_path / "model.fusee")
    expected = seeded(compiled)(np.ones(600, np.float32))["total"]
    command = [sys.executable, "-W", "ignore", "-c", UNDER_A_LIMIT, tmp_path / "model.fusee"]
    done = subprocess.run([*command, str(expected)], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert set(done.stdout.split()) == {"done", "refused"}


def test_any_failed_python_allocation_leaves_the_state_or_asks_for_a_reset(compiled):
    hooks = pytest.importorskip("_testcapi")
    x = np.ones(3, np.int8).astype(">f4")  # Is converted, so that Python allocates before the call.
    expected, outcomes = seeded(compiled)(x)["total"], set()
    for skipped in itertools.count():
        model = seeded(compiled)
        try:
            hooks.set_nomemory(skipped, skipped + 1)
            model(x)
            break
        except MemoryError:
            pass
        finally:
            hooks.remove_mem_hooks()
        try:
            outcomes.add(bool(model(x)["total"] == expected))
        except fusee.Error as error:
            outcomes.add(str(error).rpartition(". ")[2])
    assert outcomes == {True, "Call reset() first."}


def test_a_model_whose_results_were_lost_asks_for_a_reset():
    class Result(dict):
        def __init__(self, entries):
            if interrupts:
                raise interrupts.pop()
            super().__init__(entries)

    class Wrapped(Accumulator):
        def forward(self, x):
            self.total += x
            return Result({"total": self.total.clone()})

    interrupts, one = [], torch.ones(())
    model = fusee.compile(Wrapped().eval(), (one,))
    interrupts.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        model(one)
    for use in (lambda: model(one), lambda: pickle.dumps(model)):
        with pytest.raises(fusee.Error, match=r"Call reset\(\) first"):
            use()
    model.reset()
    assert model(one)["total"] == 1


def test_memory_stays_flat_over_more_shapes_than_plans_are_kept_for():
    readings = list(soak.readings(soak.compiled(), shapes=3000, calls=12000))
    assert [reading.calls for reading in readings] == [2000, 3000, 12000]
    assert soak.is_flat(readings), str(readings)


def test_the_soak_would_see_a_leak():
    model, kept = soak.compiled(), []

    def leaking(x):
        kept.append(np.empty(16))
        return model(x)

    assert not soak.is_flat(list(soak.readings(leaking, shapes=2000, calls=4000)))


def test_the_arena_of_one_large_call_is_given_back():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    model = fusee.compile(lambda x: x.cumsum(0)[-1], (torch.ones(4),), dynamic=True)
    large = torch.ones(2**25)
    assert model(large) == 2**25
    after_large = resident()
    for _ in range(8):
        assert model(torch.ones(4)) == 4
    assert resident() < after_large - 0.9 * large.nbytes
