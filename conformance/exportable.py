"""Which float32 operators `torch.export` itself captures: what Fusee's share is a share of."""

import json
import logging
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import torch

from conformance.database import Sample, operators, samples, takes
from conformance.workers import run_each

_RECORD = Path(__file__).with_name("not_exportable.json")
_TRIES = 3


class _Module(torch.nn.Module):
    def __init__(self, sample: Sample) -> None:
        super().__init__()
        self.sample = sample

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.sample(*tensors)


def _exports(name: str) -> bool:
    """Whether export captures any of the operator's first few samples."""
    logging.disable(logging.CRITICAL)
    for _, sample in zip(range(_TRIES), samples(name, "float32"), strict=False):
        try:
            with redirect_stderr(StringIO()):
                torch.export.export(_Module(sample), tuple(sample.tensors()))
        except Exception:
            continue
        return True
    return False


def exportable(workers: int, measure_again: bool = False) -> set[str]:
    """From the record, unless it has nothing on this version of PyTorch."""
    names = [name for name in operators() if takes(name, "float32")]
    version = torch.__version__.partition("+")[0]
    record = json.loads(_RECORD.read_text()) if _RECORD.exists() else {}
    if measure_again or version not in record:
        _exports("abs")  # Imports, once, what every worker needs.
        answers = run_each(_exports, [(name,) for name in names], workers)
        record[version] = sorted(name for (name,), answer in answers if answer is not True)
        _RECORD.write_text(json.dumps(record, indent=2) + "\n")
    return set(names) - set(record[version])
