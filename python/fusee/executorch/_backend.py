"""Turns each delegated part of a program into the bytes of a `.fusee` file."""

import tempfile
from pathlib import Path

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

import fusee
from fusee._capture.frontends.subject import HostsGraph
from fusee.executorch._guards import guarded
from fusee.executorch._specs import options_in


class FuseeBackend(BackendDetails):  # type: ignore[misc]
    """ExecuTorch finds the backend by this class's name, both when lowering and at run time."""

    @staticmethod
    def preprocess(
        edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> PreprocessResult:
        options = options_in(compile_specs)
        model = fusee.compile(HostsGraph(guarded(edge_program)), **options)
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
