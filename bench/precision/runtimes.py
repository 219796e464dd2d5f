"""Each runtime at int8. The peers quantise the float model that the main benchmark exports."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

from bench import machine, race
from bench.case import Case
from bench.runtimes import Call, Fusee, OnnxRuntime, OnnxRuntimeTransformers, OpenVino, Runtime

if TYPE_CHECKING:
    from bench.workloads import Workload

# Random weights amplify rounding far more than trained ones, so this finds only gross faults.
# The report gives each runtime's error, and `accuracy` measures pretrained models.
TOLERANCE = 0.5


class FuseeInt8(Fusee):
    settings = "precision=int8"
    tolerance = TOLERANCE
    options: ClassVar[dict[str, Any]] = {"precision": "int8"}


class FuseeCalibrated(FuseeInt8):
    name = "fusee-calibrated"
    settings = "precision=int8, calibrated on the input, as the static peers are"
    is_peer = False

    def compile(self, workload: Workload, folder: Path, threads: int) -> Call:
        import fusee

        module, inputs = workload
        self._model = model = fusee.compile(
            module, inputs, threads=threads, calibration=[inputs], **self.options
        )
        return lambda: model(*inputs)


class OnnxRuntimeDynamic(OnnxRuntime):
    tolerance = TOLERANCE

    def __init__(self, plain: Runtime, source: Path) -> None:
        self.name = f"{plain.name}-dynamic"
        self.settings = f"{plain.settings}; quantize_dynamic, per channel, reduced range"
        self.source = source / "model.onnx"

    def export(self, workload: Workload, folder: Path, **_: object) -> None:
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        model = onnx.load(self.source)
        # The exporter's recorded shapes contradict those of the weights that the tool transposes.
        del model.graph.value_info[:]
        quantize_dynamic(
            model,
            folder / "model.onnx",
            # Left alone, it takes the standard Attention for its own operator of that name.
            op_types_to_quantize=["MatMul", "Gather"],
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


class OnnxRuntimeStatic(OnnxRuntime):
    name = "onnxruntime-static"
    settings = "quantize_static, QDQ, uint8 by int8, per channel, reduced range"
    tolerance = TOLERANCE

    def __init__(self, source: Path) -> None:
        self.source = source / "model.onnx"

    def export(self, workload: Workload, folder: Path, **_: object) -> None:
        import onnx
        from onnxruntime.quantization import QuantType, quantize_static

        model = onnx.load(self.source)
        del model.graph.value_info[:]
        pairs = zip(model.graph.input, workload[1], strict=True)
        batches = iter([{port.name: tensor.numpy() for port, tensor in pairs}])
        quantize_static(
            model,
            folder / "model.onnx",
            SimpleNamespace(get_next=lambda: next(batches, None)),
            per_channel=True,
            reduce_range=True,
            activation_type=QuantType.QUInt8,
        )


class OpenVinoInt8(OpenVino):
    settings = f"{OpenVino.settings}; nncf.quantize"
    packages = ("openvino", "nncf")
    tolerance = TOLERANCE

    def __init__(self, source: Path, is_transformer: bool) -> None:
        self.source, self.is_transformer = source / "model.xml", is_transformer

    def export(self, workload: Workload, folder: Path) -> None:
        os.environ["NNCF_CI"] = "1"  # Turns its telemetry off.
        import nncf
        import openvino as ov

        model = nncf.quantize(
            ov.Core().read_model(self.source),
            nncf.Dataset([[tensor.numpy() for tensor in workload[1]]]),
            model_type=nncf.ModelType.TRANSFORMER if self.is_transformer else None,
            subset_size=1,
        )
        ov.save_model(model, folder / "model.xml", compress_to_fp16=False)


class OpenVinoInt8Bfloat16(OpenVino):
    """What is not int8 runs in bfloat16, as it does by default wherever the processor has that."""

    name = "openvino-bf16"
    settings = OpenVinoInt8.settings.replace("f32", "bf16")
    packages = OpenVinoInt8.packages
    tolerance = TOLERANCE
    precision_hint = "bf16"

    def __init__(self, quantised: Path) -> None:
        self.quantised = quantised

    def export(self, workload: Workload, folder: Path) -> None:
        for name in ("model.xml", "model.bin"):
            shutil.copy(self.quantised / name, folder)


def for_case(case: Case, is_transformer: bool) -> Iterator[Runtime]:
    """ONNX Runtime advises dynamic quantisation for transformers, and static for the rest."""
    reference, _ = race.prepare_reference(case)

    def exported(plain: Runtime) -> Path:
        race.prepare(case, plain, reference, again=False)
        return race.folder_of(case, plain)

    yield FuseeInt8()
    if is_transformer:
        for plain in (OnnxRuntime(), OnnxRuntimeTransformers()):
            yield OnnxRuntimeDynamic(plain, exported(plain))
    else:
        yield FuseeCalibrated()
        yield OnnxRuntimeStatic(exported(OnnxRuntime()))
    quantised = OpenVinoInt8(exported(OpenVino()), is_transformer)
    yield quantised
    if machine.has_bfloat16():
        yield OpenVinoInt8Bfloat16(exported(quantised))
