"""How each runtime is set up and called. Each imports its library only in its own process."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bench.case import TOLERANCE, Array, Case

if TYPE_CHECKING:
    from bench.workloads import Workload

Call = Callable[[], object]


class Runtime(ABC):
    name: str
    # Printed in the report. Part of the cache's key, so change it when the compiled files change.
    settings: str
    packages: tuple[str, ...] = ()
    # Whether `compile` leaves files in its folder that make `load` quick.
    cached = True
    # Whether its code changes while its version does not, so that its files are made in every run.
    under_test = False
    # False for Fusee at other settings, which no ratio is taken against.
    is_peer = True
    # The largest difference from eager, as a share of the largest output.
    tolerance = TOLERANCE

    @abstractmethod
    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        """Goes all the way from the module to a call that returns its output."""

    def keep(self, folder: Path) -> None:  # noqa: B027
        """Leaves in the folder what `compile` did not need to, outside the timing."""

    def load(self, case: Case, inputs: list[Array], folder: Path) -> Call:
        """Makes the same call again, in a new process."""
        return self.compile(case.build(), folder, case.threads)

    def mode(self) -> AbstractContextManager[object]:
        """Entered once around all the calls, so that none pays for it."""
        return nullcontext()


class Eager(Runtime):
    name = "eager"
    settings = "inference_mode"
    cached = False

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        module, inputs = workload
        return lambda: module(*inputs)

    def mode(self) -> AbstractContextManager[object]:
        import torch

        return torch.inference_mode()


class Inductor(Eager):
    name = "inductor"
    settings = "freezing, cpp_wrapper, static shapes, inference_mode"
    cached = True

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        module, inputs = workload
        model = self.wrap(module, folder, dynamic=False)
        return lambda: model(*inputs)

    def wrap(self, module: Callable[..., Any], folder: Path, dynamic: bool) -> Callable[..., Any]:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
        import torch
        from torch._inductor import config
        from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu

        # Inductor writes each frozen weight's address into a comment, so that the C++ differs from
        # run to run and misses its own cache. Leave those comments out.
        CppWrapperCpu.write_constant = lambda *_: None  # type: ignore[method-assign]
        # Dynamo reads `freezing` too, and does not see the options given to torch.compile.
        config.freezing = True
        config.cpp_wrapper = True
        return torch.compile(module, dynamic=dynamic)


class Exporting(Runtime):
    """A runtime that converts the module to a file, and serves that file without PyTorch.

    The caller of `open` keeps the inputs alive, as the runtime reads them in place.
    """

    # Whether `open` can keep its work in a folder, to start sooner the next time.
    has_cache = False

    @abstractmethod
    def open(self, inputs: list[Array], folder: Path, threads: int, cache: Path | None) -> Call: ...

    def load(self, case: Case, inputs: list[Array], folder: Path) -> Call:
        return self.open(inputs, folder, case.threads, None)

    def needed_mb(self) -> float | None:
        """The packed weights and the arena of the model last opened, if the runtime tells."""
        return None


class Fusee(Exporting):
    name = "fusee"
    settings = "defaults"
    packages = ("fusee",)
    under_test = True
    options: ClassVar[dict[str, Any]] = {}

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        import fusee

        module, inputs = workload
        self._model = model = fusee.compile(module, inputs, threads=threads, **self.options)
        return lambda: model(*inputs)

    def keep(self, folder: Path) -> None:
        self._model.save(folder / "model.fusee")

    def open(self, inputs: list[Array], folder: Path, threads: int, cache: Path | None) -> Call:
        import fusee

        self._model = model = fusee.load(folder / "model.fusee", threads=threads)
        return lambda: model(*inputs)

    def needed_mb(self) -> float:
        line = self._model.explain().rpartition("memory:")[2]
        units = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
        sizes = re.findall(r"([\d.]+) (\w*B)", line)
        return sum(float(number) * units[unit] for number, unit in sizes) / 1e6


class FuseeWithinTolerance(Fusee):
    name = "fusee-tolerance"
    settings = "tolerance=1e-3, measured on the example"
    is_peer = False
    tolerance = 1e-3
    options: ClassVar[dict[str, Any]] = {"tolerance": tolerance}


class ExportingPeer(Exporting):
    """Has no way from the module to a call but through its file."""

    has_cache = True

    @abstractmethod
    def export(self, workload: Workload, folder: Path) -> None: ...

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        self.export(workload, folder)
        return self.open([tensor.numpy() for tensor in workload[1]], folder, threads, None)


class OnnxRuntime(ExportingPeer):
    name = "onnxruntime"
    settings = "torch.export exporter, all graph optimisations"
    packages = ("onnxruntime", "onnx", "onnxscript")

    def export(self, workload: Workload, folder: Path, **options: Any) -> None:
        import torch

        path = folder / "model.onnx"
        torch.onnx.export(*workload, path, dynamo=True, external_data=False, **options)

    def session(self, folder: Path, threads: int, cache: Path | None = None) -> Any:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        path = folder / "model.onnx"
        if cache and cache.exists():
            path = cache / "model.onnx"
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        elif cache:
            # The graph as optimised, with its weights in a file of their own, which is mapped.
            cache.mkdir()
            options.optimized_model_filepath = str(cache / "model.onnx")
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, "weights")
        return ort.InferenceSession(path, options, ["CPUExecutionProvider"])

    def open(self, inputs: list[Array], folder: Path, threads: int, cache: Path | None) -> Call:
        session = self.session(folder, threads, cache)
        # Buffers bound once save a third of the smallest model's time.
        binding = session.io_binding()
        for port, array in zip(session.get_inputs(), inputs, strict=True):
            binding.bind_cpu_input(port.name, array)
        (port,) = session.get_outputs()
        output = np.zeros(port.shape, np.float64 if port.type == "tensor(double)" else np.float32)
        binding.bind_output(port.name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

        def call() -> Array:
            session.run_with_iobinding(binding)
            return output

        return call


class OnnxRuntimeTransformers(OnnxRuntime):
    """Wins on some models and loses on others, so both ways of using ONNX Runtime are raced."""

    name = "onnxruntime-transformers"
    settings = "opset 23 (fused attention), transformers optimiser, all graph optimisations"

    def export(self, workload: Workload, folder: Path, **options: Any) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        path = str(folder / "model.onnx")
        super().export(workload, folder, opset_version=23, **options)
        optimize_model(path).save_model_to_file(path)


class OpenVino(ExportingPeer):
    name = "openvino"
    settings = "PyTorch frontend, f32, latency hint, shared inputs and outputs"
    packages: tuple[str, ...] = ("openvino",)
    # Left alone, it takes bfloat16 wherever the processor has it.
    precision_hint = "f32"

    def export(self, workload: Workload, folder: Path) -> None:
        import openvino as ov

        module, inputs = workload
        model = ov.convert_model(module, example_input=inputs)
        model.reshape({index: list(tensor.shape) for index, tensor in enumerate(inputs)})
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)

    def request(self, folder: Path, threads: int, cache: Path | None = None) -> Any:
        import openvino as ov

        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": self.precision_hint,
            "INFERENCE_NUM_THREADS": threads,
        }
        if cache:
            config["CACHE_DIR"] = str(cache)
        model = ov.Core().compile_model(folder / "model.xml", "CPU", config)
        return model.create_infer_request()

    def open(self, inputs: list[Array], folder: Path, threads: int, cache: Path | None) -> Call:
        import openvino as ov

        request = self.request(folder, threads, cache)
        # Buffers bound once save two thirds of the smallest model's time.
        for index, array in enumerate(inputs):
            request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
        output: Array = request.get_output_tensor().data

        def call() -> Array:
            request.infer(share_inputs=True, share_outputs=True)
            return output

        return call


RUNTIMES: dict[str, Runtime] = {
    kind.name: kind()
    for kind in (
        Fusee,
        FuseeWithinTolerance,
        Eager,
        OnnxRuntime,
        OnnxRuntimeTransformers,
        OpenVino,
        Inductor,
    )
}
