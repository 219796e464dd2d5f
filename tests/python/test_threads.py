"""Many threads and many models in one process."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fusee


def network(**options):
    layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 32))
    return fusee.compile(layers.eval(), (torch.ones(4, 64),), dynamic=True, **options)


def workers():
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # It has just ended.
            count += (task / "comm").read_text() == "fusee\n"
    return count


def test_models_give_the_same_bits_under_load_as_alone():
    models = [network(), network(threads=1), network(threads=3)]
    calls = [(model, torch.randn(rows, 64).numpy()) for model in models for rows in (1, 50, 300)]
    alone = [model(x) for model, x in calls]
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(lambda call: call[0](call[1]), calls * 20))
    assert all(map(np.array_equal, results, alone * 20))


def test_threads_may_be_any_kind_of_integer():
    assert fusee._core.threads_of(network(threads=np.int64(3))) == 3
    for threads in (True, 2.0, "2", np.int64(0)):
        with pytest.raises(fusee.InputError, match="threads must be"):
            network(threads=threads)


def test_more_models_and_callers_start_no_more_workers():
    x = np.ones((300, 64), np.float32)
    most = max(workers(), len(os.sched_getaffinity(0)) - 1)
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda model: model(x), [network() for _ in range(4)] * 10))
    assert workers() <= most


def test_calls_of_a_model_with_state_take_turns():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.tensor(0))

        def forward(self, step):
            self.count += step
            return self.count.clone()

    counter = fusee.compile(Counter().eval(), (torch.tensor(1),))
    with ThreadPoolExecutor(4) as callers:
        counts = sorted(map(int, callers.map(counter, [np.array(1)] * 500)))
    assert counts == list(range(1, 501))
