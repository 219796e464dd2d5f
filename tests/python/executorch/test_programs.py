"""Whole models, and what a program has beside operators: sizes, layouts, state and methods."""

import copy

import pytest
import torch
import transformers as hf
from agreement import assert_agrees
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.runtime import Runtime
from torch import nn, randn
from torch.export import Dim, export

from bench.workloads import FirstOutput
from fusee.executorch import FuseePartitioner
from tests.python.executorch.lowering import Function, Lowered, load

aten = torch.ops.aten


def test_a_resnet_is_one_delegate_with_the_weights_inside():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    lowered = Lowered(FirstOutput(hf.ResNetForImageClassification(config)), randn(1, 3, 32, 32))
    lowered.assert_one_delegate()
    assert not lowered.program.exported_program().graph_signature.parameters
    lowered.assert_agrees_on(randn(1, 3, 32, 32))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        self.bert = hf.BertModel(hf.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes))

    def forward(self, tokens, mask):
        return self.bert(tokens, mask).to_tuple()


def sentences(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 + 1 :] = 0
    return torch.randint(0, 50, (batch, length)), mask


def test_a_bert_with_dynamic_sizes_is_one_delegate():
    sizes = {0: Dim("batch", max=4), 1: Dim("length", max=16)}
    lowered = Lowered(Encoder(), *sentences(2, 6), dynamic=(sizes, sizes))
    lowered.assert_one_delegate()
    for batch, length in [(2, 6), (1, 16), (4, 3), (1, 1)]:
        lowered.assert_agrees_on(*sentences(batch, length))


def test_a_later_delegate_takes_sizes_that_are_products_and_numbers():
    def model(x):
        rows = (x * 2).flatten(0, 1).tanh()
        return rows.cos().view(x.shape[0], x.shape[1], 3).sum(1) + rows[::2].exp().sum(0)

    sizes = {0: Dim("batch", max=6), 1: Dim.DYNAMIC(max=6)}
    partitioner = FuseePartitioner(exclude_ops=[aten.tanh])
    lowered = Lowered(model, randn(4, 5, 3), dynamic=(sizes,), partitioner=partitioner)
    assert len(lowered.delegates) == 2
    for shape in [(4, 5, 3), (6, 2, 3), (1, 3, 3)]:
        lowered.assert_agrees_on(randn(shape))


@pytest.mark.parametrize("excluded", [[], ["tanh"]])
def test_sizes_may_depend_on_data(excluded):
    partitioner = FuseePartitioner(exclude_ops=excluded)
    lowered = Lowered(
        lambda x: (x > 0).nonzero()[:, 1].float().tanh() * 2, randn(4, 3), partitioner=partitioner
    )
    assert lowered.kernels == {f"aten::{name}" for name in excluded}
    for x in [randn(4, 3), -torch.ones(4, 3), torch.ones(4, 3)]:
        lowered.assert_agrees_on(x)


def test_inputs_and_outputs_keep_their_dim_order():
    convolution = nn.Conv2d(3, 4, 3).requires_grad_(False)
    image = randn(2, 3, 6, 5).to(memory_format=torch.channels_last)
    lowered = Lowered(lambda x: (convolution(x), x.contiguous() + 1), image)
    lowered.assert_one_delegate()
    lowered.assert_agrees_on(image)
    orders = [each.dim_order() for each in lowered.method.execute([image])]
    assert orders == [(0, 2, 3, 1), (0, 1, 2, 3)]


class Accumulator(nn.Module):
    def __init__(self, returns_total=False):
        super().__init__()
        self.register_buffer("total", torch.arange(3.0))
        self.returns_total = returns_total

    def forward(self, x):
        before = self.total.tanh()
        self.total.add_(x)
        return self.total if self.returns_total else self.total * 2 + before


@pytest.mark.parametrize(
    ("returns_total", "excluded"),
    [(False, []), (True, []), (False, ["tanh"])],
    ids=["in the delegate", "also a result", "also read by ExecuTorch"],
)
def test_a_buffer_keeps_its_value_between_calls(returns_total, excluded):
    model, partitioner = Accumulator(returns_total), FuseePartitioner(exclude_ops=excluded)
    lowered = Lowered(copy.deepcopy(model), randn(3), partitioner=partitioner)
    if not returns_total and not excluded:
        lowered.assert_one_delegate()
    for x in randn(3, 3):
        assert_agrees(lowered.method.execute([x])[-1], model(x))
    x = randn(3)
    assert_agrees(load(lowered.program.buffer).execute([x])[-1], Accumulator(returns_total)(x))


def test_each_method_has_its_own_delegate():
    x = randn(2, 4)
    models = {"encode": nn.Linear(4, 3), "square": Function(torch.square)}
    programs = {name: export(model, (x,)) for name, model in models.items()}
    partitioner = FuseePartitioner()
    buffer = to_edge_transform_and_lower(programs, partitioner=[partitioner]).to_executorch().buffer
    assert partitioner.report.delegates == 2
    for name, model in models.items():
        assert_agrees(load(buffer, name).execute([x])[0], model(x).detach())


class Memory(nn.Module):
    def __init__(self, writes):
        super().__init__()
        self.register_buffer("held", torch.zeros(3))
        self.writes = writes

    def forward(self, x):
        if self.writes:
            self.held.copy_(x * 2)
        return self.held + x


def writer_and_reader():
    return {name: export(Memory(name == "write"), (randn(3),)) for name in ("write", "read")}


def test_methods_share_the_buffers_that_are_named():
    partitioner = FuseePartitioner(shared_buffers=["held"])
    planning = MemoryPlanningPass(share_mutable_buffers=True)
    config = ExecutorchBackendConfig(memory_planning_pass=planning)
    edge = to_edge_transform_and_lower(writer_and_reader(), partitioner=[partitioner])
    program = Runtime.get().load_program(edge.to_executorch(config).buffer)
    write, read = program.load_method("write"), program.load_method("read")
    x, y = randn(2, 3)
    write.execute([x])
    assert_agrees(read.execute([y])[0], x * 2 + y)


def test_a_buffer_that_methods_would_each_copy_is_warned_of():
    with pytest.warns(UserWarning, match=r"own copy of the buffers \['held'\]"):
        to_edge_transform_and_lower(writer_and_reader(), partitioner=[FuseePartitioner()])
