"""What stays with ExecuTorch, and what the user is told of it."""

import pytest
import torch
from agreement import assert_agrees
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch import nn, randn

import fusee
from fusee.executorch import FuseePartitioner
from tests.python.executorch.lowering import Function, Lowered, load

# An operator that Fusee cannot see into.
LIBRARY = torch.library.Library("fusee_edge", "FRAGMENT")
LIBRARY.define("opaque(Tensor x) -> Tensor")
LIBRARY.impl("opaque", torch.neg, "CPU")
LIBRARY.impl("opaque", torch.empty_like, "Meta")


def layers():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2))


def test_an_unsupported_operator_stays_and_is_reported():
    model = Function(lambda x: torch.ops.fusee_edge.opaque(x.sin()).cos() + x)
    partitioner = FuseePartitioner()
    with pytest.warns(UserWarning, match="leaves these operators to ExecuTorch:\n  fusee_edge"):
        to_edge_transform_and_lower(
            torch.export.export(model, (randn(3),)), partitioner=[partitioner]
        )
    report = partitioner.report
    assert (report.delegates, report.delegated_operators) == (2, 3)
    (left,) = report.left
    assert left.operator == "fusee_edge.opaque.default"
    assert left.reason == "Fusee lacks fusee_edge.opaque.default"
    assert str(left) in str(report)


@pytest.mark.parametrize("older", [False, True])
def test_a_partly_delegated_model_gives_eagers_result(older):
    partitioner = FuseePartitioner(exclude_modules=["2"])
    lowered = Lowered(layers(), randn(3, 4), partitioner=partitioner, older=older)
    assert len(lowered.delegates) == 2
    assert lowered.kernels == {"aten::addmm", "aten::permute_copy"}
    reasons = {(each.module, each.reason) for each in partitioner.report.left}
    assert reasons == {("2", "the module '2' is excluded")}
    lowered.assert_agrees_on(randn(3, 4))


@pytest.mark.parametrize(
    ("exclusions", "kernels"),
    [
        ({"exclude_ops": [torch.ops.aten.linear.default]}, {"aten::addmm", "aten::permute_copy"}),
        ({"exclude_ops": ["gelu"], "exclude_modules": [nn.Tanh]}, {"aten::gelu", "aten::tanh"}),
    ],
)
def test_what_is_excluded_stays_even_when_decomposed(exclusions, kernels):
    lowered = Lowered(layers(), randn(3, 4), partitioner=FuseePartitioner(**exclusions))
    assert lowered.kernels == kernels
    lowered.assert_agrees_on(randn(3, 4))


def test_fusable_operators_reach_the_delegate_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    program = torch.export.export(layer, (randn(1, 3, 8),))
    edge = to_edge_transform_and_lower(program, partitioner=[FuseePartitioner()])
    inside = edge.exported_program().graph_module.lowered_module_0.original_module.graph
    names = {node.target.__name__ for node in inside.nodes if node.op == "call_function"}
    assert {"aten.linear.default", "aten.scaled_dot_product_attention.default"} <= names


def test_a_weight_may_be_read_on_both_sides():
    weight = randn(3)
    partitioner = FuseePartitioner(exclude_ops=["atan2"])
    lowered = Lowered(
        lambda x: (x * weight).atan2(weight) + weight, randn(3), partitioner=partitioner
    )
    assert len(lowered.delegates) == 2
    lowered.assert_agrees_on(randn(3))


def test_no_delegate_reads_the_result_of_executorchs_nonzero():
    partitioner = FuseePartitioner(exclude_ops=["nonzero"])
    with pytest.warns(UserWarning, match="aten.neg.default.*misstates the dim order"):
        lowered = Lowered(lambda x: -(x > 0).nonzero(), randn(4, 3), partitioner=partitioner)
    assert lowered.kernels == {"aten::nonzero", "aten::neg"}


def test_another_backend_takes_what_is_left():
    model, x = layers().requires_grad_(False), randn(3, 4)
    partitioners = [FuseePartitioner(exclude_modules=[nn.Tanh]), XnnpackPartitioner()]
    edge = to_edge_transform_and_lower(torch.export.export(model, (x,)), partitioner=partitioners)
    program = edge.to_executorch()
    delegates = [each.id for each in program.executorch_program.execution_plan[0].delegates]
    assert delegates == ["FuseeBackend", "XnnpackBackend", "FuseeBackend"]
    assert_agrees(load(program.buffer).execute([x])[0], model(x))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"compile_specs": [CompileSpec("speed", b"high")]}, "no compile spec 'speed'"),
        ({"compile_specs": [CompileSpec("device", b"abacus")]}, "abacus"),
        ({"compile_specs": [CompileSpec("precision", b"rough")]}, "rough"),
        ({"compile_specs": [CompileSpec("threads", b"0")]}, "threads must be from 1"),
        ({"compile_specs": [CompileSpec("threads", b"two")]}, "threads must be from 1"),
        ({"compile_specs": [CompileSpec("threads", b"1")] * 2}, "given twice"),
        ({"compile_specs": [("device", b"cpu")]}, r"CompileSpec\(key, bytes\)"),
        ({"exclude_ops": ["aten.nothing"]}, "aten.nothing"),
        ({"exclude_ops": "aten.gelu"}, "must be a list"),
        ({"exclude_modules": [nn.Tanh()]}, "paths and classes"),
    ],
)
def test_a_bad_argument_is_an_error_that_names_it(arguments, message):
    with pytest.raises(fusee.Error, match=message):
        FuseePartitioner(**arguments)
