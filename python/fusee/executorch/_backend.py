"""Turns each delegated part of a program into the bytes of a `.fusee` file."""

import copy
import tempfile
from pathlib import Path

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

import fusee
from fusee import _torch_private as private
from fusee._capture.frontends.subject import HostsGraph
from fusee.executorch._specs import options_in


class FuseeBackend(BackendDetails):  # type: ignore[misc]
    """ExecuTorch finds the backend by this class's name, both when lowering and at run time."""

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        options = options_in(compile_specs)
        model = fusee.compile(HostsGraph(_standing_alone(edge_program)), **options)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "delegate.fusee")
            model.save(path)
            return PreprocessResult(processed_bytes=path.read_bytes())

    @classmethod
    def copy_exported_program_for_preprocess(
        cls, edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> ExportedProgram:
        """Compiling changes nothing, so the weights need no copy."""
        return edge_program


def _standing_alone(part: ExportedProgram) -> ExportedProgram:
    """A part takes the sizes that ExecuTorch's own kernels would run its graph at."""
    alone = copy.copy(part)
    # Export records 2 as the least of any automatic size, and yet lets 1 through.
    ranges = {
        size: private.ValueRanges(1, bounds.upper) if bounds.lower == 2 else bounds
        for size, bounds in part.range_constraints.items()
    }
    # The guards speak of the whole program's inputs, which the part does not see.
    private.set_conditions(alone, [], ranges)
    return alone
