"""ExecuTorch with each delegate, and Fusee called directly. All take and give torch tensors."""

from __future__ import annotations

import warnings
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.case import Array, Case
from bench.runtimes import Call, Runtime

if TYPE_CHECKING:
    from bench.workloads import Workload


class Direct(Runtime):
    name = "fusee-direct"
    settings = "defaults"
    packages = ("fusee",)
    cached = False

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        import fusee

        module, inputs = workload
        model = fusee.compile(module, inputs, threads=threads)
        return lambda: model(*inputs)


class Delegate(Runtime):
    settings = "to_edge_transform_and_lower, default partitioner"

    @abstractmethod
    def partitioner(self, threads: int) -> Any: ...

    @abstractmethod
    def prepare_runtime(self, threads: int) -> None: ...

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        import torch
        from executorch.exir import to_edge_transform_and_lower

        warnings.simplefilter("ignore", FutureWarning)
        program = torch.export.export(*workload)
        edge = to_edge_transform_and_lower(program, partitioner=[self.partitioner(threads)])
        edge.to_executorch().save(str(folder / "model.pte"))
        return self._open(workload[1], folder, threads)

    def load(self, case: Case, inputs: list[Array], folder: Path) -> Call:
        import torch

        return self._open(tuple(map(torch.from_numpy, inputs)), folder, case.threads)

    def _open(self, inputs: tuple[Any, ...], folder: Path, threads: int) -> Call:
        from executorch.runtime import Runtime as ExecuTorch

        self.prepare_runtime(threads)
        method = ExecuTorch.get().load_program(folder / "model.pte").load_method("forward")
        return lambda: method.execute(inputs)[0]


class FuseeDelegate(Delegate):
    name = "executorch-fusee"
    packages = ("executorch", "fusee")
    under_test = True

    def partitioner(self, threads: int) -> Any:
        from executorch.exir.backend.compile_spec_schema import CompileSpec

        from fusee.executorch import FuseePartitioner

        return FuseePartitioner([CompileSpec("threads", str(threads).encode())])

    def prepare_runtime(self, threads: int) -> None:
        import fusee.executorch  # noqa: F401


class XnnpackDelegate(Delegate):
    name = "executorch-xnnpack"
    packages = ("executorch",)

    def partitioner(self, threads: int) -> Any:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return XnnpackPartitioner()

    def prepare_runtime(self, threads: int) -> None:
        from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool

        _unsafe_reset_threadpool(threads)
