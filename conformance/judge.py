"""Runs every sample of one operator through Fusee and eager."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

import fusee
from conformance import comparison
from conformance.database import Sample, samples
from conformance.unique_forms import FORMS

# From the best to the worst. An operator has the worst verdict of its samples.
VERDICTS = ("right", "refused", "wrong", "crashed")


@dataclass
class Outcome:
    verdict: str
    right: int = 0
    samples: int = 0
    reason: str = ""
    sample: str = ""


def doubled(tensor: torch.Tensor) -> torch.Tensor:
    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
    return tensor.to(wider.get(tensor.dtype, tensor.dtype))


def _check(sample: Sample, device: str) -> bool:
    """False if eager itself refuses the sample."""
    eager_inputs, inputs = sample.tensors(), sample.tensors()
    seed = torch.get_rng_state()
    try:
        expected = sample(*eager_inputs)
    except Exception:
        return False
    is_random = not torch.equal(seed, torch.get_rng_state())
    model = fusee.compile(sample.__call__, tuple(inputs), device=device, threads=1, check=False)
    actual = model(*inputs)
    comparison.check_types(actual, expected)

    def form(result: Any) -> Any:
        return FORMS[sample.info.name](sample, result) if sample.info.name in FORMS else result

    if is_random:
        comparison.check_distribution(
            lambda: form(model(*sample.tensors())), lambda: form(sample(*sample.tensors()))
        )
        return True

    def in_float64() -> Any:
        wide = [doubled(each) for each in sample.tensors()]
        try:
            return form(sample(*wide)), wide
        except Exception:
            return ()

    comparison.check_values(
        sample.info, (form(actual), inputs), (form(expected), eager_inputs), in_float64
    )
    return True


def judge(name: str, dtype: str, device: str = "cpu") -> Outcome:
    counts: Counter[str] = Counter()
    first: dict[str, tuple[str, str]] = {}
    for sample in samples(name, dtype):
        try:
            counts["right"] += _check(sample, device)
            continue
        except fusee.Error as error:
            verdict, reason = "refused", str(error)
        except AssertionError as error:
            verdict, reason = "wrong", str(error)
        except Exception as error:
            verdict, reason = "crashed", f"{type(error).__name__}: {error}"
        counts[verdict] += 1
        first.setdefault(verdict, (" ".join(reason.split()), str(sample)))
    worst = max(first, key=VERDICTS.index, default="right")
    return Outcome(worst, counts["right"], counts.total(), *first.get(worst, ("", "")))
