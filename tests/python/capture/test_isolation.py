"""`compile` leaves its caller's process as it was, with a child process or without one."""

import collections
import functools
import gc
import io
import os
import queue
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress

import numpy as np
import psutil
import pytest
import torch
from agreement import assert_agrees, assert_same_call, compiled_and_checked
from torch import nn

import fusee

X = torch.arange(4.0)


@pytest.fixture(params=["child", "same_process"])
def _either_way(request, monkeypatch):
    """There can be no child once CUDA has started."""

    def refuse():
        raise OSError

    if request.param == "same_process":
        monkeypatch.setattr(fusee._core, "quiet_fork", refuse)


either_way = pytest.mark.usefixtures("_either_way")
LAST = None


class Keeper(nn.Module):
    """Keeps something everywhere, and never reads it."""

    class Slots:
        __slots__ = ("held",)

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.recent, self.slots = collections.deque(maxlen=2), self.Slots()
        self.deep = [{"a": [{"b": [{"c": set()}]}]}]
        self.table = functools.lru_cache(lambda n: torch.arange(n))

    def forward(self, x):
        global LAST
        LAST = "called"
        self.recent.append(x)
        self.slots.held = type(self).held = x
        self.deep[0]["a"][0]["b"][0]["c"].add(1)
        self.total += x
        return self.total + self.table(4) + torch.rand(4) * 0


@either_way
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [fusee.compile, fusee.verify])
def test_nothing_that_the_model_keeps_remains(function, dynamic, monkeypatch):
    # Libraries leave idle threads behind, for whose sake the random stream would not be rewound.
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])
    module, stream = Keeper().eval(), torch.get_rng_state()
    assert function(module, (X,), dynamic=dynamic)
    assert (LAST, list(module.recent), module.total.tolist()) == (None, [], [0] * 4)
    assert not hasattr(module.slots, "held")
    assert not hasattr(Keeper, "held")
    assert module.deep == [{"a": [{"b": [{"c": set()}]}]}]
    assert type(module.table(4)) is torch.Tensor
    assert torch.equal(stream, torch.get_rng_state())


@either_way
def test_a_buffer_in_shared_memory_is_left_as_it_was():
    module = Keeper().eval().share_memory()
    fusee.compile(module, (X,))
    assert module.total.tolist() == [0] * 4


@either_way
@pytest.mark.parametrize("dynamic", [False, True])
def test_nothing_of_the_source_is_kept(dynamic):
    layer, x = nn.Linear(4, 4).eval(), X.clone()
    references = [weakref.ref(each) for each in (layer, layer.weight, x)]
    model = fusee.compile(layer, (x,), dynamic=dynamic)
    del layer, x
    gc.collect()
    assert [each() for each in references] == [None] * 3
    assert model(X).shape == (4,)


@contextmanager
def in_background(step):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
            running.result()


@either_way
def test_another_thread_draws_no_number_twice_and_sees_plain_pytorch():
    draws, layer = [], nn.Linear(4, 4).eval()

    def step():
        assert not torch.compiler.is_compiling()
        assert type(layer(X)) is torch.Tensor
        draws.append(torch.rand((), dtype=torch.float64).item())

    with in_background(step):
        for _ in range(3):
            fusee.compile(lambda x: layer(x) + torch.rand(4), (X,), dynamic=True)
    assert len(set(draws)) == len(draws) > 3


@pytest.mark.parametrize("flag", [torch.compiler.is_compiling, torch.compiler.is_exporting])
def test_a_flag_acts_as_a_bool_while_other_threads_run(flag):
    def function(x):
        tracing = flag()
        tracing |= False  # As transformers does.
        answers = [tracing, True & flag(), flag() ^ False, flag() == 1, flag() > 0, 2 - flag()]
        return x * sum(answers) * [0, 1][flag()] * {True: 1}[flag()]

    with in_background(lambda: None):
        model = fusee.compile(function, (X,), check=False)
    assert torch.equal(model(X), X * 6)


def test_a_child_runs_beside_threads_that_are_busy_in_openmp_and_blas():
    big, array = torch.randn(300, 300), np.ones((300, 300))

    def function(x):
        return x @ big + float((array @ array)[0, 0])

    with in_background(lambda: big @ big), in_background(lambda: array @ array):
        for _ in range(5):
            compiled_and_checked(function, (big,))


def test_a_model_may_need_another_thread():
    requests, answers = queue.Queue(), queue.Queue()

    def serve():
        with suppress(queue.Empty):
            answers.put(requests.get(timeout=0.01) * 2)

    def function(x):
        requests.put(2)
        return x * answers.get()

    with in_background(serve):
        compiled_and_checked(function, (X,))


@either_way
def test_threads_may_compile_at_once():
    layers = [nn.Linear(4, size).eval() for size in range(1, 7)]
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda layer: fusee.compile(layer, (X,), dynamic=True), layers))
    for model, layer in zip(models, layers, strict=True):
        assert_same_call(model, layer, X)


def test_what_the_model_prints_and_warns_of_reaches_the_callers_streams():
    def function(x):
        print("size", x.shape[0])
        warnings.warn("its own", RuntimeWarning, stacklevel=1)
        return x

    with redirect_stdout(io.StringIO()) as text, pytest.warns(RuntimeWarning, match="its own"):
        fusee.compile(function, (X,))
    assert text.getvalue() == "size 4\n"


def test_a_class_that_the_model_makes_for_its_result_comes_back():
    def function(x):
        return collections.namedtuple("Pair", "a b")(x, -x)

    assert_agrees(fusee.compile(function, (X,))(X).b, -X)


def test_a_crash_in_the_model_is_an_error_and_leaves_no_process():
    parent = os.getpid()

    def function(x):
        assert os.getpid() != parent
        os.kill(os.getpid(), signal.SIGKILL)

    before = psutil.Process().children()
    with pytest.raises(fusee.Error, match="SIGKILL"):
        fusee.compile(function, (X,))
    assert psutil.Process().children() == before


def test_an_interrupt_ends_the_child():
    parent, before = os.getpid(), psutil.Process().children()

    def function(x):
        os.kill(parent, signal.SIGINT)
        while True:
            pass

    with pytest.raises(KeyboardInterrupt):
        fusee.compile(function, (X,))
    assert psutil.Process().children() == before


@either_way
@pytest.mark.filterwarnings("ignore:flex_attention")
def test_dynamo_still_works_after_it_has_met_capture():
    from torch.nn.attention.flex_attention import flex_attention

    def attend(q):
        return flex_attention(q, q, q, score_mod=lambda s, b, h, i, j: s - 0.2 * (i - j).abs())

    q, inner = torch.randn(1, 2, 8, 16), torch.compile(torch.sin, backend="eager")
    with torch.no_grad():
        before = attend(q)
        with pytest.raises(fusee.UnsupportedError, match="flex_attention"):
            fusee.compile(attend, (q,))
        compiled_and_checked(lambda x: inner(x) + 1, (X,))
        assert_agrees((attend(q), inner(X)), (before, X.sin()))


def run(program, **options):
    return subprocess.run([sys.executable, "-c", program], check=True, timeout=120, **options)


def test_a_child_runs_no_handler_of_exit_and_repeats_no_buffered_text():
    program = """
import atexit, signal, fusee, torch
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
atexit.register(print, "exit")
print("once", end=" ")
fusee.compile(torch.neg, torch.ones(2))"""
    assert run(program, capture_output=True, text=True).stdout == "once exit\n"


def test_what_the_model_prints_is_kept_apart_from_the_progress():
    program = """
import sys, time, fusee, torch
def function(x):
    time.sleep(1.2)
    print("begun", end="", file=sys.stderr)
    time.sleep(0.4)
    print(", ended", file=sys.stderr)
    return x
fusee.compile(function, torch.ones(2), check=False)"""
    ours, theirs = os.openpty()
    run(program, stderr=theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"\r\x1b[Kbegun, ended\r\n" in shown


def test_long_work_shows_progress_on_a_terminal_alone():
    program = """
import time, fusee, torch
fusee.compile(lambda x: time.sleep(0.5) or x, torch.ones(2))"""
    assert run(program, capture_output=True).stderr == b""
    ours, theirs = os.openpty()
    run(program, stderr=theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Compiling: comparing with eager" in shown
    assert shown.endswith(b"\r\x1b[K")


class Repointing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        self.total.data = self.total + x
        # One of so many takes the place of any storage that has just been freed.
        return [self.total * factor for factor in range(200)]


@either_way
def test_a_buffer_whose_data_is_assigned_keeps_its_memory():
    module = Repointing().eval()
    address = module.total.data_ptr()
    model = fusee.compile(module, (X,))
    assert module.total.data_ptr() == address
    assert_agrees(module.total, torch.ones(4))
    assert_same_call(model, module, X)
