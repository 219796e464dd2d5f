"""What a model keeps in Python objects is state of the compiled model, harmless, or refused."""

import collections
import copy
import dataclasses
import functools
import itertools
import queue
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest
import torch
from agreement import assert_agrees, assert_same_call, compiled_and_checked, line_of
from torch import nn

import fusee

X = torch.arange(1.0, 5.0)


def module_of(forward, **attributes):
    module = type("Model", (nn.Module,), {"forward": forward})().eval()
    for name, value in attributes.items():
        setattr(module, name, copy.deepcopy(value))
    return module


def previous_frame(self, x):
    before = x if self.prev is None else self.prev
    self.prev = x
    return x - before


def counter(self, x):
    self.n += 1
    return x * self.n


def late_counter(self, x):
    self.n += 1
    return x * 2 if self.n > 1000 else x


def rare_counter(self, x):
    self.n += 1
    return -x if self.n % 97 == 0 else x


def counter_past_a_table(self, x):
    self.n += 1
    return x * self.table[self.n // 50]


def window(self, x):
    self.last.append(x)
    return sum(self.last) / len(self.last)


def long_history(self, x):
    self.last.append(1)
    return x if len(self.last) < 500 else -x


def lazy_total(self, x):
    if self.prev is None:
        self.prev = torch.zeros_like(x)
    self.prev += x
    return self.prev


def growing(self, x):
    self.rows = torch.cat([self.rows, x[None]])
    return self.rows.mean(0)


def deep(self, x):
    inner = self.nest["a"][0].b["c"][0].d
    inner["n"] += 1
    return x * inner["n"]


def flag(self, x):
    self.is_odd = not self.is_odd
    return x if self.is_odd else -x


def iterating(self, x):
    return x * next(self.steps)


def array_counter(self, x):
    self.array[0] += 1
    return x * float(self.array[0])


def class_counter(self, x):
    type(self).count = getattr(type(self), "count", 0) + 1
    return x * self.count


class Slots:
    __slots__ = ("n",)

    def __init__(self):
        self.n = 0


def in_slots(self, x):
    self.slots.n += 1
    return x * self.slots.n


def distant_frame(self, x):
    self.last.append(x)
    return x - sum(self.last[:-12])


def epochs(self, x):
    self.n += 1
    if self.n % 10 == 0:
        self.epoch += 1
    return x if self.epoch < 5 else -x


def rare_entries(self, x):
    self.n += 1
    if self.n % 10 == 0:
        self.last.append(1)
    return x if len(self.last) < 5 else -x


def flag_tested_by_identity(self, x):
    y = -x if self.is_warm is True else x
    self.n += 1
    self.is_warm = self.n > 40
    return y


def stack_of_scales(self, x):
    return x * self.plan.pop()


def dictionary_of_scales(self, x):
    return x * self.plan.popitem()[1]


def set_of_tickets(self, x):
    return x * (self.plan.pop() > 30)


def rotating(self, x):
    self.plan.rotate(-1)
    return x * self.plan[0]


def many_keys(self, x):
    self.seen[object()] = 1
    return x if len(self.seen.keys()) < 30 else -x


@dataclasses.dataclass(frozen=True)
class Record:
    n: int = 0


def replaced_record(self, x):
    self.record = dataclasses.replace(self.record, n=self.record.n + 1)
    return x if self.record.n < 30 else -x


LATE_CHANGE = [1.0] * 30 + [2.0] * 30
Space = types.SimpleNamespace
STEERING = {
    previous_frame: ("prev", {"prev": None}),
    counter: ("n", {"n": 0}),
    late_counter: ("n", {"n": 0}),
    rare_counter: ("n", {"n": 0}),
    counter_past_a_table: ("n", {"n": 0, "table": [1.0, 2.0]}),
    window: ("last", {"last": collections.deque(maxlen=3)}),
    long_history: ("last", {"last": []}),
    lazy_total: ("prev", {"prev": None}),
    growing: ("rows", {"rows": torch.zeros(0, 4)}),
    deep: ("nest.a.0.b.c.0.d.n", {"nest": {"a": [Space(b={"c": [Space(d={"n": 0})]})]}}),
    flag: ("is_odd", {"is_odd": False}),
    iterating: ("steps", {"steps": itertools.count(1)}),
    array_counter: ("array", {"array": np.zeros(1)}),
    class_counter: ("Model.count", {}),
    in_slots: ("slots.n", {"slots": Slots()}),
    distant_frame: ("last", {"last": []}),
    epochs: ("n", {"n": 0, "epoch": 0}),
    rare_entries: ("n", {"n": 0, "last": []}),
    flag_tested_by_identity: ("n, is_warm", {"n": 0, "is_warm": False}),
    stack_of_scales: ("plan", {"plan": LATE_CHANGE}),
    dictionary_of_scales: ("plan", {"plan": dict(enumerate(LATE_CHANGE))}),
    set_of_tickets: ("plan", {"plan": set(range(60))}),
    rotating: ("plan", {"plan": collections.deque(LATE_CHANGE)}),
    many_keys: ("seen", {"seen": {}}),
    replaced_record: ("record", {"record": Record()}),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("forward", STEERING)
def test_state_that_steers_later_calls_is_refused_even_without_the_check(forward, dynamic):
    name, attributes = STEERING[forward]
    module = module_of(forward, **attributes)
    with pytest.raises(fusee.UnsupportedError, match=rf"calls left in {name} \(.*py:\d+\)"):
        fusee.compile(module, (X,), dynamic=dynamic, check=False)
    fresh = module_of(forward, **attributes)
    assert_agrees([module(X), module(X)], [fresh(X), fresh(X)])


CALLS = 0


def test_state_in_globals_closures_defaults_and_thread_locals_is_refused():
    calls, local = 0, threading.local()

    def in_a_global(x):
        global CALLS
        CALLS += 1
        return x * CALLS

    def in_a_closure(x):
        nonlocal calls
        calls += 1
        return x * calls

    def in_a_default(x, *, seen=[]):  # noqa: B006
        seen.append(0)
        return x * len(seen)

    def in_a_thread_local(x):
        local.n = getattr(local, "n", 0) + 1
        return x * local.n

    for function in (in_a_global, in_a_closure, in_a_default, in_a_thread_local):
        with pytest.raises(fusee.UnsupportedError, match="earlier calls left in"):
            fusee.compile(function, (X,), check=False)
    assert (CALLS, calls, vars(local)) == (0, 0, {})


def late_change():
    yield from LATE_CHANGE


@pytest.mark.parametrize(
    "make", [late_change, lambda: map(float, LATE_CHANGE), lambda: itertools.cycle(LATE_CHANGE)]
)
def test_an_iterator_inside_another_is_state(make):
    scales = make()
    with pytest.raises(fusee.UnsupportedError, match="calls left in scales"):
        fusee.compile(lambda x: x * next(scales), (X,))


@pytest.mark.parametrize("most", [None, 1])
def test_an_object_that_a_cached_function_keeps_is_state(most):
    @functools.lru_cache(most)
    def singleton():
        return Space(n=0)

    def counting(x):
        singleton().n += 1
        return x + 1

    compiled_and_checked(counting, (X,), (-X,))
    singleton.cache_clear()
    with pytest.raises(fusee.UnsupportedError, match=r"calls left in singleton\.n"):
        fusee.compile(lambda x: counting(x) * (singleton().n > 30), (X,))


def test_state_behind_a_queue_a_weak_reference_or_an_import_is_refused(tmp_path, monkeypatch):
    (tmp_path / "call_counts.py").write_text("n = 0")
    monkeypatch.syspath_prepend(tmp_path)
    waiting, slots = queue.Queue(), nn.Module()
    slots.n, reference = 0, weakref.ref(slots)

    def queued(x):
        waiting.put(1)
        return x * (waiting.qsize() > 30)

    def referred(x):
        reference().n += 1
        return x * (reference().n > 30)

    def imported(x):
        import call_counts

        call_counts.n += 1
        return x * (call_counts.n > 30)

    for function in (queued, referred, imported, imported):
        with pytest.raises(fusee.UnsupportedError, match="earlier calls left in"):
            fusee.compile(function, (X,))
        function(X)  # From now on, the module has been imported already.
    del sys.modules["call_counts"]


def test_reporting_to_a_bounded_queue_is_harmless():
    reports = queue.Queue(maxsize=100)
    compiled_and_checked(lambda x: reports.put("called", timeout=5) or x + 1, (X,), (-X,))


def only_counts(self, x):
    self.n += 1
    self.rows += x.shape[0]
    return x + 1


def logs_now_and_then(self, x):
    self.n += 1
    if self.n % 100 == 0:
        print(f"call {self.n}")
    return x + 1


def keeps_statistics(self, x):
    start = time.perf_counter()
    self.last, y = x, x + 1
    self.seen.append(time.perf_counter() - start)
    self.sizes[x.shape[0]] += 1
    return y


def fills_a_table_once(self, x):
    if self.table is None:
        self.table = torch.arange(4.0).sin()
    return x + self.table


def grows_a_table(self, x):
    if self.table is None or len(self.table) < len(x):
        self.table = torch.arange(len(x)).sin()
    return x + self.table[: len(x)]


def keeps_tables_by_size(self, x):
    if len(x) not in self.sizes:
        self.sizes[len(x)] = torch.arange(len(x))
    return x + self.sizes[len(x)]


def resets_its_scratch(self, x):
    self.seen = []
    self.seen.append(x * 2)
    return self.seen[0] + len(self.seen)


def reports_a_mean(self, x):
    self.seen.append(time.perf_counter())
    self.n += 1
    if self.n % 10 == 0:
        self.rows += 1
        print("%d calls" % self.n, int(self.n / 10), np.mean(self.seen))  # noqa: UP031
    return x + 1


def replaces_records(self, x):
    calls, rows = self.pair
    self.pair = calls + 1, rows + len(x)
    self.record = dataclasses.replace(self.record, n=self.record.n + 1)
    self.counts = {**self.counts, "n": self.counts["n"] + 1}
    return x + 1


def keeps_a_full_window(self, x):
    self.window.append(time.perf_counter())
    return x + 1


def numbers_its_calls(self, x):
    self.n, _ = next(self.numbers)
    return x + 1


HARMLESS = [
    *(reports_a_mean, replaces_records, keeps_a_full_window, numbers_its_calls),
    *(only_counts, logs_now_and_then, keeps_statistics, fills_a_table_once, grows_a_table),
    *(keeps_tables_by_size, resets_its_scratch),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("forward", HARMLESS)
def test_state_that_steers_nothing_is_harmless(forward, dynamic):
    module = module_of(forward, n=0, rows=0, seen=[], table=None, sizes=collections.Counter())
    module.pair, module.record, module.counts = (0, 0), Record(), {"n": 0}
    module.window = collections.deque([0.0] * 50, maxlen=50)
    module.numbers = enumerate(itertools.cycle("ab"))
    model = fusee.compile(module, (X,), dynamic=dynamic)
    assert (module.n, module.seen, module.table, module.sizes) == (0, [], None, {})
    for step in range(3):
        assert_same_call(model, module, X * step)


def delayed(self, x):
    before, self.prev = self.prev, x
    return x - before


def recurrent(self, x):
    h, c = self.pair
    self.pair = (c + x).tanh(), h * x
    return self.pair[0]


def delay_line(self, x):
    oldest = self.line[0]
    self.line = [*self.line[1:], x * 2]
    return oldest


@pytest.mark.parametrize("forward", [delayed, recurrent, delay_line])
def test_a_tensor_that_keeps_its_shape_is_the_compiled_models_state(forward):
    zeros = [torch.zeros(4) for _ in range(6)]
    module = module_of(forward, prev=zeros[0], pair=tuple(zeros[1:3]), line=zeros[3:])
    compiled_and_checked(module, *((torch.randn(4),) for _ in range(6)))


TOTAL = torch.zeros(4)


def test_a_global_tensor_is_state_too():
    def accumulate(x):
        global TOTAL
        TOTAL = TOTAL + x
        return TOTAL

    model = fusee.compile(accumulate, (X,))
    assert TOTAL.tolist() == [0] * 4
    assert_agrees([model(X) for _ in range(3)], [X, 2 * X, 3 * X])


def test_a_cached_function_keeps_no_stand_in():
    @functools.cache
    def table(length):
        return torch.arange(length) * 2.0

    for dynamic in (False, True):
        model = fusee.compile(lambda x: x + table(len(x)), (X,), dynamic=dynamic)
        assert table.cache_info().currsize == 0
        assert_agrees(model(X), X + torch.arange(4) * 2.0)


GENERATORS = {
    "random": lambda: random.random(),
    "numpy.random": lambda: np.random.rand(),
    "own": lambda own=random.Random(0): own.random(),  # noqa: B008
    "rng": lambda rng=np.random.default_rng(0): rng.normal(),  # noqa: B008
}


@pytest.mark.parametrize("name", GENERATORS)
def test_a_draw_that_is_not_pytorchs_is_refused(name):
    draw = GENERATORS[name]
    with pytest.raises(fusee.UnsupportedError, match="what it draws from"):
        fusee.compile(lambda x: x + draw(), (X,), check=False)


def test_a_draw_that_decides_nothing_is_harmless():
    def layer_drop(x, is_training=False):
        return x if is_training and np.random.uniform() < 2 else x + 1

    def drawing_anyway(x, is_training=False):
        chance = random.uniform(0, 1)
        return x if is_training and chance < 2 else x + 1

    def seeded_anew(x):
        return x + torch.from_numpy(np.random.default_rng(3).random(4, np.float32))

    for function in (layer_drop, drawing_anyway, seeded_anew):
        compiled_and_checked(function, (X,), (X,))


def test_a_new_generator_at_each_call_and_the_clock_are_refused():
    for number in (
        lambda: np.random.default_rng().normal(),
        lambda: time.perf_counter() * 1e9 % 977,
    ):
        with pytest.raises(fusee.UnsupportedError, match=r"test_python_state.py:\d+"):
            fusee.compile(lambda x, number=number: x + number(), (X,))


def test_seeding_pytorch_is_refused_and_undone():
    def function(x):
        torch.manual_seed(1)
        return x + torch.rand(4)

    before = torch.get_rng_state()
    with pytest.raises(fusee.UnsupportedError, match=f"seeds.*{line_of(function, 1)}"):
        fusee.compile(function, (X,))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("make", [list, dict, collections.deque])
def test_a_hook_that_collects_is_refused(make):
    layer, seen = nn.Linear(4, 2).eval(), make()

    def hook(module, args, result):
        seen.update(last=result) if make is dict else seen.append(result.detach())

    layer.register_forward_hook(hook)
    with pytest.raises(fusee.UnsupportedError, match=f"hook keeps .* seen.*{line_of(hook, 0)}"):
        fusee.compile(layer, (X,))
    assert not seen


def test_hooks_that_change_results_or_feed_the_model_are_compiled():
    network, seen = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).eval(), {}
    network[0].register_forward_pre_hook(lambda _, args: (args[0] * 2,))
    network[1].register_forward_hook(lambda _, __, result: result + 1)
    compiled_and_checked(network, (X,), (-X,))
    network[0].register_forward_hook(lambda _, __, result: seen.update(features=result))
    compiled_and_checked(lambda x: (network(x), seen["features"]), (X,), (-X,))


def test_weight_norms_hook_is_no_effect():
    with pytest.warns(FutureWarning):
        layer = nn.utils.weight_norm(nn.Linear(4, 3)).eval()
    compiled_and_checked(layer, (X,), (-X,))


def test_a_function_that_fills_a_list_for_its_caller_is_refused():
    log = []
    with pytest.raises(fusee.UnsupportedError, match="keeps something in log"):
        fusee.compile(lambda x: log.append(x.sum()) or x, (X,))
