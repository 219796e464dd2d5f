import sys

import pytest
import torch
from benchmark.fake_runtimes import OUTPUT, Correct, Crashing, EmptyCase, Raising, RightOnlyOnce

import fusee
from bench import cache, catalogue, race, report, start_up, summary
from bench.case import Case, Reference
from bench.runtimes import Fusee

SCHEDULE = race.Schedule(rounds=2, seconds=0.001)


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEE_BENCH_CACHE", str(tmp_path))
    case = EmptyCase("empty", batch=1, threads=1)
    folder = cache.entry(case, "reference")

    def record():
        Reference([], OUTPUT).save(folder)
        return {"flops": 1}

    cache.fill(folder, record)
    return case


def test_failing_runtimes_are_reported_and_the_others_go_on(case):
    done = race.run(case, [Raising(), Crashing(), RightOnlyOnce(), Correct()], SCHEDULE)
    raising, crashing, wrong, correct = done.results
    assert "NotImplementedError: no such operator" in raising.failure
    assert [result.is_fault for result in done.results] == [False, True, True, False]
    assert "raising cannot convert it" in summary.speed([done])
    assert "ended with status 3" in crashing.failure
    assert "differs from eager" in wrong.failure
    assert correct.failure is None
    assert len(correct.round_medians_s) == SCHEDULE.rounds


def test_a_model_that_fusee_cannot_convert_fails_the_run(case):
    runtime = Raising()
    runtime.under_test = True
    assert race.compile_all(case, [runtime]).results[0].is_fault


def test_the_catalogue_lists_every_model():
    from bench import applications, architectures, libraries, workloads

    assert set(catalogue.models("workloads")) == workloads.WORKLOADS.keys()
    assert set(catalogue.models("architectures")) == architectures.ARCHITECTURES.keys()
    assert set(catalogue.models("applications")) == applications.APPLICATIONS.keys()
    assert set(catalogue.models("libraries")) == libraries.LIBRARIES.keys()


def test_a_model_names_the_library_that_it_lacks(monkeypatch):
    from bench import libraries

    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ImportError, match="this model needs timm"):
        libraries.build("mixer")


def test_first_result_stays_the_cold_figure_until_measured_again(case):
    first, cached, cold = (
        race.run(case, [Correct()], SCHEDULE, cold=cold).results[0] for cold in (False, False, True)
    )
    assert [result.recorded_earlier for result in (first, cached, cold)] == [False, True, False]
    assert cached.first_result_s == first.first_result_s


@pytest.mark.parametrize("is_right", [True, False])
def test_start_up_times_a_new_process_and_checks_its_output(case, is_right):
    folder = race.folder_of(case, Fusee())
    model = fusee.compile(lambda: torch.arange(3.0) + is_right, ())
    cache.fill(folder, lambda: model.save(folder / "model.fusee") or {})
    starts = start_up.run(case, [Fusee(), Correct()], rounds=1, fresh=False)
    (start,) = starts.results
    assert len(start.times_s) == is_right
    assert ("differs from eager" not in report.start_up_table(starts)) == is_right


def test_an_interrupted_fill_is_not_trusted(tmp_path):
    folder = tmp_path / "entry"

    def interrupted():
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.fill(folder, interrupted)
    assert cache.fill(folder, lambda: {"left": len(list(folder.iterdir()))}) == {"left": 0}


def test_cache_entries_depend_on_all_that_shapes_them(monkeypatch):
    case = Case("minilm", batch=1, threads=2)
    entries = [
        cache.entry(case, "peer"),
        cache.entry(Case("minilm", batch=8, threads=2), "peer"),
        cache.entry(Case("minilm", batch=1, threads=1), "peer"),
        cache.entry(case, "peer", settings="other"),
    ]
    monkeypatch.setattr(cache, "is_capped", lambda: True)
    entries.append(cache.entry(case, "peer"))
    monkeypatch.setattr(cache, "processor_name", lambda: "another processor")
    entries.append(cache.entry(case, "peer"))
    monkeypatch.setattr(cache.metadata, "version", lambda package: "99")
    entries.append(cache.entry(case, "peer"))
    assert len(set(entries)) == len(entries)
