"""Runs a model through the ExecuTorch plug-in that is installed beside an installed Fusee."""

import sys
from pathlib import Path

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from fusee.executorch import FuseePartitioner

model, x = torch.nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 4)
partitioner = FuseePartitioner()
edge = to_edge_transform_and_lower(torch.export.export(model, (x,)), partitioner=[partitioner])
assert partitioner.report.delegates == 1, partitioner.report
program = Runtime.get().load_program(edge.to_executorch().buffer)
torch.testing.assert_close(program.load_method("forward").execute([x])[0], model(x))

mappings = Path("/proc/self/maps").read_text().splitlines()
libraries = {Path(row.split(maxsplit=5)[5]) for row in mappings if "/libfusee" in row}
assert all(each.is_relative_to(Path(sys.prefix).resolve()) for each in libraries), libraries
