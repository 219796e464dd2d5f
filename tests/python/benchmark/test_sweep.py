"""The sweep scales samples validly, and notices what it is there to notice."""

import pytest
import torch

from bench import memory
from bench.sweep import growth, measure
from bench.sweep.__main__ import summarise
from bench.sweep.measure import Case, Settings
from conformance.database import samples
from conformance.workers import Death

USUAL = 4000


def scaled(name):
    return next(growth.scaled(list(samples(name, "float32")), USUAL, 1))


@pytest.mark.parametrize(
    "name", ["add", "ones", "broadcast_to", "gather", "linalg.cholesky", "native_layer_norm"]
)
def test_a_sample_grows_to_the_usual_size_and_to_ten_times_it(name):
    usual, large = map(growth.elements, scaled(name))
    assert USUAL / 2 < usual < USUAL * 2
    assert 7 < large / usual < 14


def test_distinct_indices_stay_distinct_and_cover_the_grown_axis():
    spread = growth.values.spread_indices(torch.tensor([2, 0, 1]), [4], 4)
    assert sorted(spread.tolist()) == list(range(12))


def test_an_operator_without_sizes_gives_no_case():
    assert not list(growth.scaled(list(samples("item", "float32")), USUAL, 1))


def test_memory_that_was_freed_does_not_hide_a_peak():
    def blocks():
        return [torch.ones(10_000) for _ in range(1000)]

    last = blocks()[-1]  # It keeps the heap from shrinking.
    before = memory.reset_peak_memory()
    blocks()
    assert memory.peak_memory() - before > 30
    del last


def test_a_case_is_measured_and_a_wrong_result_is_noticed(monkeypatch):
    sample, settings = scaled("cumsum")[0], Settings(rounds=1, cpu_time=True)
    case = measure.measure_sample(sample, settings)
    assert case.seconds > 0
    assert not case.error

    monkeypatch.setattr(measure.fusee, "compile", lambda f, *_, **__: lambda x: f(x) * 1.01)
    assert measure.measure_sample(sample, settings).is_wrong


@pytest.mark.parametrize(
    ("result", "status", "line"),
    [
        ([Case("", eager_seconds=1, seconds=2, eager_megabytes=5, megabytes=60)], 0, "0 wrong"),
        ([Case("", eager_seconds=1, seconds=2.1)], 1, "1 over twice eager's time: op"),
        ([Case("", eager_seconds=1, seconds=1, megabytes=51)], 1, "50 MB: op"),
        (Death("SIGSEGV"), 1, "1 crashed or did not finish: op"),
        ([], 0, "1 could not be scaled: op"),
    ],
)
def test_the_summary_counts_each_outcome(result, status, line, capsys):
    assert summarise({"op": result}) == status
    assert line in capsys.readouterr().out
