import itertools
import threading

import pytest

from bench import throughput
from bench.case import Case


def test_callers_run_at_once_and_each_gives_its_last_output():
    together = threading.Barrier(2, timeout=60)

    def caller(name):
        count = itertools.count()
        return lambda: together.wait() if next(count) == 0 else name

    rate, outputs = throughput.calls_per_second([caller("a"), caller("b")], 0.001)
    assert rate > 0
    assert outputs == ["a", "b"]


def test_a_caller_that_fails_ends_the_round():
    with pytest.raises(ZeroDivisionError):
        throughput.calls_per_second([lambda: None, lambda: 1 / 0], 0.001)


def test_the_ratio_is_that_of_the_defaults_over_the_best_peer():
    turns = {
        contender.name: [{"rate": rate, "error": 0, "callers": 2, "cores": 2}]
        for contender, rate in zip(throughput.CONTENDERS, [60, 90, 10, 40, 20], strict=True)
    }
    assert throughput.show(Case("minilm", 1, 2), turns) == pytest.approx(1.5)
