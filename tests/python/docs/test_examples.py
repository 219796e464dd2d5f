import runpy
from functools import partial

import torch

from tests.python.docs.pages import ROOT

# Where CI runs each.
RUN_BY = {
    "c": "scripts/check_native.py",
    "cpp": "scripts/check_native.py",
    "demo.py": "tests/python/docs/test_examples.py",
    "embed_parquet.py": "tests/python/ray/test_cluster.py",
    "executorch": "tests/python/executorch/test_runtime.py",
    "tree_policy.py": "tests/python/tree/test_compiled.py",
}


def test_every_example_is_run_somewhere():
    assert {path.name for path in (ROOT / "examples").glob("[!_.]*")} == set(RUN_BY)
    for name, runner in RUN_BY.items():
        assert f'{name}"' in (ROOT / runner).read_text(), name


def test_the_demo_agrees_with_eager_and_times_both(capsys, request):
    # On a busy machine, PyTorch's threads wait for one another and take ten times as long.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    runpy.run_path(str(ROOT / "examples/demo.py"), run_name="__main__")
    labels = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert labels[-4:] == ["Compiled", "Error", "PyTorch", "Fusee"]
