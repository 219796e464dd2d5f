"""Fusee as an ExecuTorch delegate. Importing this registers the backend with the runtime."""

from importlib.util import find_spec

if find_spec("fusee_executorch") is None:
    raise ImportError(
        "The ExecuTorch delegate is a plug-in. In Fusee's repository, run: "
        "pip install ./plugins/executorch"
    )

import fusee_executorch
from fusee.executorch._backend import FuseeBackend
from fusee.executorch._partitioner import FuseePartitioner
from fusee.executorch._report import LeftOperator, Report

fusee_executorch.register()

__all__ = ["FuseeBackend", "FuseePartitioner", "LeftOperator", "Report"]
