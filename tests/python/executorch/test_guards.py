"""A call that breaks one of the program's conditions on sizes is an ExecuTorch error."""

import pytest
import torch
from executorch.exir import to_edge_transform_and_lower
from torch import randn
from torch.export import Dim

from fusee.executorch import FuseePartitioner
from tests.python.executorch.lowering import Function, Lowered, load

VARIES = {0: Dim.AUTO(max=8)}


def assert_refuses(lowered, *args):
    with pytest.raises(RuntimeError, match=r"0x:?12"):  # InvalidArgument
        load(lowered.program.buffer).execute(args)


def by_parity(x):
    return x * 2 if x.shape[0] % 2 == 0 else x * 100


@pytest.mark.parametrize("older", [False, True])
def test_a_guard_is_enforced(older, capfd):
    lowered = Lowered(by_parity, randn(4), dynamic=(VARIES,), older=older)
    lowered.assert_one_delegate()
    lowered.assert_agrees_on(randn(6))
    assert_refuses(lowered, randn(3))
    assert "% 2" in capfd.readouterr().err


@pytest.mark.parametrize("older", [False, True])
def test_a_size_that_export_took_to_be_at_least_two_is_held_to_that(older):
    def model(x):
        return x * 100 if x.shape[0] == 1 else x * 2

    lowered = Lowered(model, randn(4), dynamic=(VARIES,), older=older)
    lowered.assert_agrees_on(randn(2))
    assert_refuses(lowered, randn(1))


@pytest.mark.parametrize("older", [False, True])
def test_each_axis_keeps_to_its_range(older):
    sizes = {0: Dim("rows", min=3, max=6), 1: Dim("columns", max=6)}
    lowered = Lowered(torch.tanh, randn(4, 4), dynamic=(sizes,), older=older)
    lowered.assert_agrees_on(randn(6, 1))
    for shape in [(2, 4), (7, 2)]:
        with pytest.raises(RuntimeError):
            load(lowered.program.buffer).execute([randn(shape)])


def test_a_guard_may_concern_an_input_that_no_operator_reads():
    def model(x, other):
        return x * 2 if other.shape[0] > x.shape[0] else x * 100

    lowered = Lowered(model, randn(3), randn(5), dynamic=(VARIES, VARIES))
    lowered.assert_one_delegate()
    lowered.assert_agrees_on(randn(4), randn(6))
    assert_refuses(lowered, randn(5), randn(4))


@pytest.mark.parametrize("excluded", [["amax"], ["tanh"], ["amax", "tanh"]])
def test_a_guard_holds_where_executorch_runs_the_first_or_last_operator(excluded):
    def model(x):
        return (x.amax(0) * (2 if x.shape[0] % 2 == 0 else 100)).tanh()

    partitioner = FuseePartitioner(exclude_ops=excluded)
    lowered = Lowered(model, randn(4, 3), dynamic=(VARIES,), partitioner=partitioner)
    assert len(lowered.delegates) == 1
    assert len(partitioner.report.left) == len(excluded)
    lowered.assert_agrees_on(randn(6, 3))
    assert_refuses(lowered, randn(5, 3))


def test_a_guard_holds_for_a_size_that_is_derived_from_another():
    half = Dim("half", min=2, max=8)
    lowered = Lowered(lambda x: x.view(-1, 2).sum(1), randn(8), dynamic=({0: 2 * half},))
    lowered.assert_agrees_on(randn(6))
    for size in (2, 7):
        assert_refuses(lowered, randn(size))


def test_a_program_with_no_delegate_gains_no_operator():
    partitioner = FuseePartitioner(exclude_ops=["tanh"])
    lowered = Lowered(torch.tanh, randn(4), dynamic=(VARIES,), partitioner=partitioner)
    assert (lowered.delegates, lowered.kernels) == ([], {"aten::tanh"})


def test_a_program_from_a_file_keeps_its_guards_and_ranges(tmp_path):
    model = Function(lambda x: by_parity(x).sum(1))
    sizes = VARIES | {1: Dim("columns", max=6)}
    torch.export.save(
        torch.export.export(model, (randn(4, 3),), None, dynamic_shapes=((sizes,),)),
        tmp_path / "m.pt2",
    )
    program = torch.export.load(tmp_path / "m.pt2")
    buffer = (
        to_edge_transform_and_lower(program, partitioner=[FuseePartitioner()])
        .to_executorch()
        .buffer
    )
    assert load(buffer).execute([torch.ones(2, 1)])[0].tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"0x:?12"):
        load(buffer).execute([randn(3, 2)])


def test_the_callers_program_is_left_as_it_was():
    program = torch.export.export(Function(by_parity), (randn(4),), dynamic_shapes=((VARIES,),))
    before = str(program.graph)
    to_edge_transform_and_lower(program, partitioner=[FuseePartitioner()])
    assert str(program.graph) == before
