"""A seeded slice of `make conformance`, and that the suite can tell wrong from right."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from agreement import compiled_and_checked

from conformance import comparison
from conformance.database import DTYPES
from conformance.report import NOT_RUN
from conformance.workers import Death, run_each
from fusee import _core
from fusee._capture.operators import decompositions
from fusee._capture.schemas import schema_of

ROOT = Path(__file__).parents[3]


def manual():
    """The cells of each operator's row in docs/operators.md, by dtype."""
    lines = (ROOT / "docs" / "operators.md").read_text().splitlines()
    rows = (line.split("|") for line in lines if line.startswith("| `"))
    return {row[1].split("`")[1]: dict(zip(DTYPES, row[2:5], strict=True)) for row in rows}


def test_a_slice_of_the_database_is_as_the_manual_says(tmp_path):
    # These have a thousand samples each.
    skipped = ["--skip", "*max_pool*", "--skip", "*space.tensor_overload"]
    command = [sys.executable, "-m", "conformance", "--slice", "60", *skipped, "--cache", tmp_path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    results = list(tmp_path.glob("*/*.json"))
    assert len(results) == 60, run.stdout + run.stderr
    rows = manual()
    for path in results:
        name, dtype = path.stem.split("-")
        outcome = json.loads(path.read_text())
        if outcome["verdict"] != "right":
            cell = rows[name][dtype].replace(NOT_RUN, "refused")
            assert outcome["verdict"] in cell, (name, dtype, outcome)


def test_whatever_is_wrong_or_crashes_is_a_known_failure():
    known = tomllib.loads((ROOT / "tests" / "known_failures.toml").read_text())["conformance"]
    cells = {name: "".join(row.values()) for name, row in manual().items()}
    assert {name for name, it in cells.items() if "wrong" in it or "crashed" in it} == set(known)


def test_every_core_aten_operator_is_handled():
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names())
    missing = []
    for name, _, overload in (each.partition(".") for each in names if "::" not in each):
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        if torch.Tag.core not in operator.tags or "backward" in name:
            continue
        is_lowered = _core.supports(schema_of(operator).name, schema_of(operator).overload)
        if not is_lowered and not any(decompositions.candidates(operator)):
            missing.append(str(operator))
    # Capture itself serves this one, which is `item`.
    assert missing == ["aten._local_scalar_dense.default"]
    compiled_and_checked(lambda x, n: x * n.item(), (torch.randn(3), torch.tensor(4)))


class Plain:
    decorators = ()


def test_a_small_error_is_wrong_unless_eager_errs_more():
    exact = torch.ones(3, dtype=torch.float64)
    near, far = (exact + 1e-4).float(), (exact + 1e-3).float()
    comparison.check_values(Plain, near, far, lambda: exact)
    for ours, theirs in ((far, near), (near, exact.float())):
        with pytest.raises(AssertionError, match="not close"):
            comparison.check_values(Plain, ours, theirs, lambda: exact)


def test_another_distribution_is_wrong():
    comparison.check_distribution(lambda: torch.rand(4), lambda: torch.rand(4))
    with pytest.raises(AssertionError, match="apart"):
        comparison.check_distribution(lambda: torch.rand(4) * 2, lambda: torch.rand(4))


def test_a_worker_that_dies_or_hangs_costs_only_its_job():
    def work(kind):
        while kind == "hang":
            pass
        return os._exit(3) if kind == "exit" else kind

    assert dict(run_each(work, [("hang",), ("exit",), ("fine",)], workers=2, seconds=1)) == {
        ("hang",): Death("it did not finish"),
        ("exit",): Death("it exited with status 3"),
        ("fine",): "fine",
    }
