import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from file import parts
from torch import nn

import fusee

TOKENS = np.array([3, 511])


@pytest.fixture(scope="module")
def model():
    module = nn.Sequential(nn.Embedding(512, 128), nn.Linear(128, 256)).eval()
    return fusee.compile(module, (torch.from_numpy(TOKENS),))


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.fusee")
    return tmp_path / "model.fusee"


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(fusee.FormatError, match=path.name) as caught:
        fusee.load(path)
    return str(caught.value).replace(str(path), "")


def test_empty(path):
    assert "is empty" in refusal(path, b"")


def test_truncated_anywhere(path):
    content = path.read_bytes()
    for length in [*range(1, 70), *range(70, len(content), 9973), len(content) - 1]:
        assert "is truncated" in refusal(path, content[:length])


def test_altered_anywhere(path):
    content = path.read_bytes()
    header_end = len(content) - len(parts.split(content)[1])
    for at in [*range(60), *range(60, header_end, 7), *range(header_end, len(content), 9973), -1]:
        altered = bytearray(content)
        altered[at] ^= 1
        message = refusal(path, altered)
        # A longer header, or one with its opening lost, looks like another kind of damage.
        assert "has been altered" in message or at < 37
    assert "has been altered" in refusal(path, content + b"\n")


def test_foreign(path, tmp_path):
    torch.save({}, tmp_path / "torch.pt")
    for content, what in [
        (b"hello, world\n" * 9, "is not a Fusee file."),
        (b"hi", "is not a Fusee file."),
        (bytes(4096), "is not a Fusee file."),
        ((tmp_path / "torch.pt").read_bytes(), "zip archive"),
        (safetensors.numpy.save({"a": TOKENS}, {"format": "pt"}), "safetensors file with no"),
    ]:
        assert what in refusal(path, content)


def test_newer_version(path):
    header, data = parts.split(path.read_bytes())
    header["__metadata__"] |= {"version": "2", "program": "unknown to this release"}
    assert "version 2, which is newer" in refusal(path, parts.join(header, data))


def test_limits_of_the_header(path):
    content = path.read_bytes()
    assert "limit is 100000000" in refusal(path, struct.pack("<Q", 2**63) + content[8:])
    deep = content[8:54] + b',"a":' + b"[" * 100_000
    assert "nested more than 256" in refusal(path, struct.pack("<Q", len(deep)) + deep)
    header, data = parts.split(content)
    header["weight.0"]["shape"] += [1] * 16
    assert "at most 16 dimensions" in refusal(path, parts.join(header, data))


def _edit_graph(old, new):
    def change(program):
        variant = program["methods"][0]["variants"][0]
        variant["graph"] = variant["graph"].replace(old, new)

    return change


def _set(key, value):
    return lambda program: program["methods"][0].update({key: value})


DEEP = json.loads('{"kind": "list", "children": [' * 66 + "]}" * 66)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (_edit_graph("matmul", "teleport"), "no operator is named teleport"),
        (_edit_graph("@0", "@9"), "no weight 9"),
        (_set("results", DEEP), "nested more than 64"),
        (_set("results", {"kind": "tuple"}), "signature does not fit"),
        (_set("results", {"kind": "dict", "children": [{"kind": "tensor"}]}), "one key for each"),
        (_set("parameters", []), "signature does not fit"),
        (_set("variants", []), "no graph"),
        (_set("name", 3), "must be string"),
        (_set("fixed_sizes", [{"input": 7, "axis": 0, "source": ""}]), "fixed size"),
        (lambda program: program["weights"][0].update(dtype="float64"), "not stored as float64"),
        (lambda program: program.clear(), "no method"),
    ],
)
def test_a_malformed_program_with_a_valid_checksum(path, change, reason):
    assert reason in refusal(path, parts.with_program(path.read_bytes(), change))


def test_paths_that_are_no_files(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, reason in [("absent/m", "No such file"), (".", "folder"), ("pipe", "not a regular")]:
        for action in (fusee.load, model.save):
            with pytest.raises(fusee.Error, match=reason):
                action(tmp_path / name)
    with pytest.raises(fusee.InputError, match="path must be"):
        fusee.load(None)
    model.save(tmp_path / "m.fusee")
    with pytest.raises(fusee.InputError, match=r"^path must be .* not its contents\.$"):
        fusee.load((tmp_path / "m.fusee").read_bytes())


@pytest.mark.parametrize(("on_signal", "status"), [("SIG_IGN", 1), ("SIG_DFL", -25)])
def test_a_failed_or_killed_save_leaves_the_old_file(path, on_signal, status):
    script = f"""
import fusee, resource, signal
model = fusee.load("model.fusee")
signal.signal(signal.SIGXFSZ, signal.{on_signal})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
model.save("model.fusee")
"""
    content = path.read_bytes()
    done = subprocess.run([sys.executable, "-c", script], cwd=path.parent, capture_output=True)
    assert done.returncode == status
    assert path.read_bytes() == content
    if status == 1:
        assert b"Cannot write" in done.stderr
        assert list(path.parent.iterdir()) == [path]


def test_a_huge_foreign_file_is_not_read(path):
    path.write_bytes(b"GGUF" + bytes(range(60)))
    os.truncate(path, 2**40)
    with pytest.raises(fusee.FormatError, match="it is a GGUF file"):
        fusee.load(path)
