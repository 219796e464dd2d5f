"""The blob, and the C++ backend that runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from agreement import assert_agrees
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch import nn, randn

import fusee
from fusee.executorch import FuseePartitioner
from tests.python.executorch.lowering import Lowered, load

EXAMPLE = Path(__file__).parents[3] / "examples" / "executorch"


@pytest.fixture(scope="module")
def lowered():
    specs = [CompileSpec("device", b"CPU"), CompileSpec("threads", b"2")]
    model = nn.Sequential(nn.Linear(200, 100), nn.Tanh(), nn.Linear(100, 3))
    return Lowered(model, randn(1, 200), partitioner=FuseePartitioner(specs))


def blob_of(lowered):
    return lowered.program.exported_program().graph_module.lowered_module_0.processed_bytes


def test_the_blob_is_a_fusee_file(lowered, tmp_path):
    (tmp_path / "blob.fusee").write_bytes(blob_of(lowered))
    x = randn(1, 200)
    (result,) = fusee.load(tmp_path / "blob.fusee")(x)
    assert_agrees(result, lowered.eager(x).detach())


@pytest.mark.parametrize("offset", [0, 7, 30, 400, -1])
def test_a_damaged_blob_is_an_executorch_error(lowered, offset, capfd):
    blob, damaged = blob_of(lowered), bytearray(lowered.program.buffer)
    damaged[damaged.index(blob) + offset % len(blob)] ^= 0x40
    with pytest.raises(RuntimeError, match=r"0x:?30"):  # DelegateInvalidCompatibility
        load(bytes(damaged))
    assert "Fusee: The buffer" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b"CPU", b"NPU", 'no device "npu"'), (b"threads", b"thrills", 'no compile spec "thrills"')],
)
def test_the_runtime_reads_the_compile_specs(lowered, old, new, message, capfd):
    with pytest.raises(RuntimeError):
        load(lowered.program.buffer.replace(old, new, 1))
    assert message in capfd.readouterr().err


def test_the_precision_is_that_of_a_direct_compile():
    model, x = nn.Linear(256, 256).eval(), randn(2, 256)
    lowered = Lowered(model, x, partitioner=FuseePartitioner([CompileSpec("precision", b"int8")]))
    assert len(blob_of(lowered)) < model.weight.nbytes / 3
    assert_agrees(lowered.method.execute([x])[0], fusee.compile(model, (x,), precision="int8")(x))


def test_a_bad_index_is_an_executorch_error(capfd):
    lowered = Lowered(nn.Embedding(5, 2), torch.tensor([1, 2]))
    with pytest.raises(RuntimeError, match=r"0x:?12"):  # InvalidArgument
        lowered.method.execute([torch.tensor([1, 5])])
    assert "out of" in capfd.readouterr().err
    load(lowered.program.buffer).execute([torch.tensor([1, 4])])


def test_running_out_of_memory_is_an_executorch_error(capfd):
    length = torch.export.Dim("length", max=2**23)
    lowered = Lowered(lambda x: x.outer(x).softmax(0).amax(), randn(4), dynamic=({0: length},))
    lowered.assert_one_delegate()
    with pytest.raises(RuntimeError, match=r"0x:?31"):  # DelegateMemoryAllocationFailed
        lowered.method.execute([randn(2**23)])
    assert "Out of memory" in capfd.readouterr().err


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def example(lowered, tmp_path_factory):
    """The command that runs `lowered` in the example program."""
    folder = tmp_path_factory.mktemp("example")
    cmake = (sys.executable, "-m", "cmake")
    prefixes = run(sys.executable, "-m", "fusee_executorch").strip()
    run(*cmake, "-S", EXAMPLE, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefixes}")
    run(*cmake, "--build", folder)
    (folder / "model.pte").write_bytes(lowered.program.buffer)
    return folder / "run_pte", folder / "model.pte"


def test_the_example_runs_a_program_without_python(lowered, example):
    printed = run(*example).partition(":")[2]
    result = torch.tensor([[float(word) for word in printed.split()]])
    assert_agrees(result, lowered.eager(torch.ones(1, 200)).detach())
    libraries = [row.split()[0] for row in run("ldd", example[0]).splitlines()]
    assert "libfusee.so" in libraries
    assert not any(name.startswith(("libpython", "libtorch")) for name in libraries)


def test_a_plug_in_for_another_build_of_fusee_is_an_error(example, tmp_path):
    source, library = tmp_path / "other.cpp", tmp_path / "other.so"
    source.write_text('namespace fusee::detail { const char* headers_digest() { return "0"; } }')
    run("c++", "-shared", "-fPIC", source, "-o", library)
    environment = os.environ | {"LD_PRELOAD": str(library)}
    python = (sys.executable, "-c", "import fusee_executorch; fusee_executorch.register()")
    for command, kind in [(python, "ImportError"), (example, "error 0x30")]:
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 1
        assert kind in done.stderr
        assert "built for another build of Fusee" in done.stderr
