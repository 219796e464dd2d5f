"""How each runtime is set up and called. Each imports its library only in its own process."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bench.case import Array, Case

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

    @abstractmethod
    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        """Goes all the way from the module to a call that returns its output."""

    def load(self, case: Case, inputs: list[Array], folder: Path) -> Call:
        """Makes the same call again, in a new process."""
        return self.compile(case.build(), folder, case.threads)

    def mode(self) -> AbstractContextManager[object]:
        """Entered once around all the calls, so that none pays for it."""
        return nullcontext()


class Fusee(Runtime):
    name = "fusee"
    settings = "defaults"
    packages = ("fusee",)
    cached = False

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        import fusee

        module, inputs = workload
        model = fusee.compile(module, inputs, threads=threads)
        return lambda: model(*inputs)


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
        module, inputs = workload
        model = torch.compile(module, dynamic=False)
        return lambda: model(*inputs)


class Exporting(Runtime):
    """A runtime that converts the module to a file, and serves that file without PyTorch.

    The caller of `open` keeps the inputs alive, as the runtime reads them in place.
    """

    @abstractmethod
    def export(self, workload: Workload, folder: Path) -> None: ...

    @abstractmethod
    def open(self, inputs: list[Array], folder: Path, threads: int) -> Call: ...

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        self.export(workload, folder)
        return self.open([tensor.numpy() for tensor in workload[1]], folder, threads)

    def load(self, case: Case, inputs: list[Array], folder: Path) -> Call:
        return self.open(inputs, folder, case.threads)


class OnnxRuntime(Exporting):
    name = "onnxruntime"
    settings = "torch.export exporter, all graph optimisations"
    packages = ("onnxruntime", "onnx", "onnxscript")

    def export(self, workload: Workload, folder: Path) -> None:
        import torch

        torch.onnx.export(*workload, folder / "model.onnx", dynamo=True, external_data=False)

    def open(self, inputs: list[Array], folder: Path, threads: int) -> Call:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        # Buffers bound once save a third of the smallest model's time.
        binding = session.io_binding()
        for port, array in zip(session.get_inputs(), inputs, strict=True):
            binding.bind_cpu_input(port.name, array)
        (port,) = session.get_outputs()
        output = np.zeros(port.shape, np.float32)
        binding.bind_output(port.name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

        def call() -> Array:
            session.run_with_iobinding(binding)
            return output

        return call


class OnnxRuntimeTransformers(OnnxRuntime):
    """Wins on some models and loses on others, so both ways of using ONNX Runtime are raced."""

    name = "onnxruntime-transformers"
    settings = "opset 23 (fused attention), transformers optimiser, all graph optimisations"

    def export(self, workload: Workload, folder: Path) -> None:
        import torch
        from onnxruntime.transformers.optimizer import optimize_model

        path = str(folder / "model.onnx")
        torch.onnx.export(*workload, path, dynamo=True, external_data=False, opset_version=23)
        optimize_model(path).save_model_to_file(path)


class OpenVino(Exporting):
    name = "openvino"
    settings = "PyTorch frontend, f32, latency hint, shared inputs and outputs"
    packages = ("openvino",)

    def export(self, workload: Workload, folder: Path) -> None:
        import openvino as ov

        module, inputs = workload
        model = ov.convert_model(module, example_input=inputs)
        model.reshape({index: list(tensor.shape) for index, tensor in enumerate(inputs)})
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)

    def open(self, inputs: list[Array], folder: Path, threads: int) -> Call:
        import openvino as ov

        config = {
            "PERFORMANCE_HINT": "LATENCY",
            # Left alone, it takes bfloat16 wherever the processor has it.
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        model = ov.Core().compile_model(folder / "model.xml", "CPU", config)
        request = model.create_infer_request()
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
    for kind in (Fusee, Eager, OnnxRuntime, OnnxRuntimeTransformers, OpenVino, Inductor)
}
