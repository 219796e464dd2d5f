"""OpenVINO in the race, with the cache as state so that it fuses the cache into attention."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from openvino.passes import MakeStateful, Manager
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache

from bench.generation.trial import Runner, Trial

_NAMES = {32: "f32", 16: "f16", 8: "int8", 4: "int4"}


class _WithPast(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, positions: Tensor, mask: Tensor, *past: Tensor) -> Any:
        cache = DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.keys, layer.values, layer.is_initialized = keys, values, True
        logits = self.model(
            ids, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1
        ).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def _stateful(model: Any) -> Any:
    config = model.config
    heads, depth = config.num_key_value_heads, config.head_dim
    past = [torch.zeros(1, heads, 2, depth) for _ in range(2 * config.num_hidden_layers)]
    example = (torch.ones(1, 3).long(), torch.arange(3)[None], torch.zeros(1, 1, 3, 5), *past)
    shapes = [[-1, -1], [-1, -1], [-1, 1, -1, -1], *[[-1, heads, -1, depth]] * len(past)]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(_WithPast(model).eval(), example, check_trace=False)
        graph = ov.convert_model(traced, example_input=example, input=shapes)

    # The fusion looks for the reordering that beam search needs.
    beams = ops.parameter([-1], np.int32, name="beams")
    pairs = list(zip(graph.get_parameters()[3:], graph.get_results()[1:], strict=True))
    for parameter, _ in pairs:
        readers = parameter.output(0).get_target_inputs()
        reordered = ops.gather(parameter, beams, ops.constant(0))
        for reader in readers:
            reader.replace_source_output(reordered.output(0))
    graph.add_parameters([beams])
    manager = Manager()
    manager.register_pass(MakeStateful(pairs))
    manager.run_passes(graph)
    batch = ops.gather(ops.shape_of(graph.input(0)), ops.constant([0]), ops.constant(0))
    empty = ops.concat([batch, ops.constant([heads, 0, depth])], axis=0)
    for node in graph.get_ops():
        if node.get_type_name() == "ReadValue":
            node.set_arguments([ops.broadcast(ops.constant(0, np.float32), empty)])
    graph.validate_nodes_and_infer_types()
    return graph


def _model_file(model: Any, bits: int, folder: Path) -> Path:
    path = folder / f"{_NAMES[bits]}.xml"
    if path.exists():
        return path
    graph = _stateful(model) if bits == 32 else ov.Core().read_model(_model_file(model, 32, folder))
    if bits <= 8:
        import nncf

        modes = nncf.CompressWeightsMode
        four = {"mode": modes.INT4_SYM, "group_size": 64, "all_layers": True}
        graph = nncf.compress_weights(graph, **(four if bits == 4 else {"mode": modes.INT8_ASYM}))
    ov.save_model(graph, path, compress_to_fp16=bits == 16)
    return path


def _runner(path: Path, settings: dict[str, Any]) -> Runner:
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    beams = np.zeros(1, np.int32)

    def step(ids: list[int], filled: int) -> tuple[int, float]:
        """Only the runtime's own work is timed, and none of Python's around it."""
        positions = np.arange(filled, filled + len(ids))
        later = np.arange(filled + len(ids)) > positions[:, None]
        mask = np.where(later, np.finfo(np.float32).min, 0).astype(np.float32)[None, None]
        for at, array in enumerate([np.array([ids]), positions[None], mask, beams]):
            request.set_input_tensor(at, ov.Tensor(array))
        start = time.perf_counter()
        request.infer(share_outputs=True)
        seconds = time.perf_counter() - start
        return int(request.get_output_tensor(0).data.argmax()), seconds

    def run(prompt: list[int], count: int) -> Trial:
        request.reset_state()
        steps = [step(prompt, 0)]
        while len(steps) < count:
            steps.append(step([steps[-1][0]], len(prompt) + len(steps) - 1))
        tokens, seconds = zip(*steps, strict=True)
        return Trial(seconds[0], sum(seconds[1:]), list(tokens))

    return run


def runners(model: Any, bits: int, threads: int, folder: Path) -> dict[str, Runner]:
    path = _model_file(model, bits, folder)
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if bits == 32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    found = {_NAMES[bits]: _runner(path, settings)}
    if bits <= 8:
        floats = {**settings, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        found[f"{_NAMES[bits]}, float activations"] = _runner(path, floats)
    return found
