"""One operator's time, peak memory and results, beside eager's."""

import re
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

import fusee
from bench import memory
from bench.operators import MOST_SLOWDOWN
from bench.sweep.growth import scaled, tensors_in
from bench.turns import take_turns
from conformance import comparison
from conformance.database import DTYPES, Sample, samples, takes
from conformance.judge import doubled
from conformance.unique_forms import FORMS, UNINITIALISED

_SPARE_MEGABYTES = 50
_TOLERANCE = 1e-4
_LONG_CALL_SECONDS = 0.3
_MOST_WARM_UPS = 20


@dataclass(frozen=True)
class Settings:
    elements: int = 100_000
    samples: int = 1
    threads: int = 1
    rounds: int = 3
    cpu_time: bool = False


@dataclass
class Case:
    sample: str
    is_refused: bool = False
    error: str = ""  # Why Fusee refuses the sample, or how its result differs.
    is_copied: bool = False  # Eager writes no result, so it is timed with a copy of what it gives.
    eager_seconds: float = 0
    seconds: float = 0
    eager_megabytes: float = 0
    megabytes: float = 0

    @property
    def is_wrong(self) -> bool:
        return bool(self.error) and not self.is_refused

    @property
    def is_slow(self) -> bool:
        return self.seconds > MOST_SLOWDOWN * self.eager_seconds

    @property
    def is_large(self) -> bool:
        return self.megabytes > 2 * self.eager_megabytes + _SPARE_MEGABYTES


def _with_results_written(sample: Sample, inputs: list[torch.Tensor]) -> Callable[[], Any] | None:
    """Eager and then a copy, if eager only gives views or uninitialised memory."""
    versions = [each._version for each in inputs]
    results = tensors_in(sample(*inputs))
    storages = {each.untyped_storage().data_ptr() for each in inputs}
    dense_results = [each for each in results if each.layout == torch.strided]
    is_view = any(each.untyped_storage().data_ptr() in storages for each in dense_results)
    is_in_place = versions != [each._version for each in inputs]
    if sample.info.name not in UNINITIALISED and (is_in_place or not is_view):
        return None
    call, dense = sample.bound(*inputs), torch.contiguous_format
    return lambda: [each.clone(memory_format=dense) for each in tensors_in(call())]


def _distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest difference, over the largest finite value expected."""
    actual, expected = doubled(actual), doubled(expected)
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    if same.all():
        return 0
    difference = (actual - expected)[~same].abs().nan_to_num(torch.inf, torch.inf).max()
    return float(difference / expected.abs().nan_to_num(0, 0).max())


def _in_float64(sample: Sample) -> Any:
    kwargs = {
        name: torch.float64 if it is torch.float32 else it for name, it in sample.kwargs.items()
    }
    return Sample(sample.info, sample.args, kwargs)(*map(doubled, sample.tensors()))


def _check(sample: Sample, model: Callable[..., Any]) -> None:
    def leaves(result: Any) -> list[torch.Tensor]:
        unique = FORMS[sample.info.name](sample, result) if sample.info.name in FORMS else result
        return [torch.as_tensor(it) for it in pytree.tree_leaves(unique) if it is not None]

    seed = torch.get_rng_state()
    expected, actual = sample(*sample.tensors()), model(*sample.tensors())
    comparison.check_types(actual, expected)
    if not torch.equal(seed, torch.get_rng_state()):
        return
    for at, (ours, theirs) in enumerate(zip(leaves(actual), leaves(expected), strict=True)):
        if not (theirs.is_floating_point() or theirs.is_complex()):
            assert ours.equal(theirs), f"result {at} differs"
        elif (distance := _distance(ours, theirs)) > _TOLERANCE:
            exact = leaves(_in_float64(sample))[at]
            is_as_accurate = _distance(ours, exact) <= 10 * _distance(theirs, exact)
            assert is_as_accurate, f"result {at} differs by {distance:.1g} of its largest value"


def _warm_up(call: Callable[[], Any]) -> None:
    """Until the heap has settled. Aligned blocks take fresh pages for their first several calls."""
    deadline = time.thread_time() + _LONG_CALL_SECONDS
    for _ in range(_MOST_WARM_UPS):
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        call()
        if (
            faults == resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            or time.thread_time() > deadline
        ):
            return


def measure_sample(sample: Sample, settings: Settings) -> Case:
    case, inputs = Case(str(sample)), sample.tensors()
    written = _with_results_written(sample, inputs)
    case.is_copied, eager = written is not None, written or sample.bound(*inputs)
    before = memory.reset_peak_memory()
    eager()
    case.eager_megabytes = memory.peak_memory() - before

    # What the compiled model holds counts too, but not what compiling needs for a moment.
    before = memory.reset_peak_memory()
    try:
        model = fusee.compile(sample.__call__, tuple(inputs), threads=settings.threads, check=False)
        memory.reset_peak_memory()
        start = time.thread_time()
        model(*inputs)
    except fusee.Error as error:
        return Case(case.sample, is_refused=True, error=" ".join(str(error).split()))
    rounds = 1 if time.thread_time() - start > _LONG_CALL_SECONDS else settings.rounds
    case.megabytes = memory.peak_memory() - before

    calls: list[Callable[[], Any]] = [eager, partial(model, *inputs)]
    for call in calls:
        _warm_up(call)
    race = partial(take_turns, calls, cpu_time=settings.cpu_time)
    case.eager_seconds, case.seconds = race(rounds)
    if rounds > 1 and 0.75 < case.seconds / case.eager_seconds / MOST_SLOWDOWN < 1.5:
        case.eager_seconds, case.seconds = race(3 * rounds)  # Noise could decide the verdict.
    try:
        _check(sample, model)
    except AssertionError as error:
        case.error = str(error)
    return case


# After `set_num_threads` with more than one, eager's LU of a batch is wrong or hangs.
_FACTORISES = re.compile(r"^(linalg\.)?(lu|(s?log)?det|inv|solve(_ex)?$|matrix_power|cond)")


def measure(name: str, settings: Settings) -> list[Case]:
    """In the first dtype that the operator takes. No cases if no sample can be scaled."""
    dtype = next((each for each in (*DTYPES, "complex64") if takes(name, each)), None)
    if dtype is None:
        return []
    memory.keep_freed_memory()
    if _FACTORISES.search(name):
        settings = replace(settings, threads=1)
    torch.set_num_threads(settings.threads)
    with torch.no_grad():
        cases: list[Case] = []
        for pair in scaled(list(samples(name, dtype)), settings.elements, settings.samples):
            cases += [measure_sample(each, settings) for each in pair]
            if sum(not case.is_refused for case in cases) >= 2 * settings.samples:
                break
        return cases
