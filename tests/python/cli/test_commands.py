import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from torch import nn

import fusee
from fusee._cli import main

X = np.arange(6, dtype=np.float32).reshape(2, 3)
INDEX = np.array([2, 0])
PICKED = [[4, 0], [10, 6]]


class Pick(nn.Module):
    def forward(self, x, index):
        return {"picked": x[:, index] * 2, "file": x.sum()}


@pytest.fixture(scope="module")
def model():
    return fusee.compile(Pick().eval(), (torch.from_numpy(X), torch.from_numpy(INDEX)))


@pytest.fixture
def fusee_says(model, tmp_path, monkeypatch, capsys):
    """Runs a command beside m.fusee, x.npy and i.npy. Gives its JSON, its text or its one error."""
    monkeypatch.chdir(tmp_path)
    model.save("m.fusee")
    np.save("x.npy", X)
    np.save("i.npy", INDEX)

    def command(line, status=0):
        capsys.readouterr()
        returned = main(line.split())
        out, error = capsys.readouterr()
        assert returned == status, error
        if status == 0:
            return json.loads(out) if "--json" in line else out
        assert (out, error.count("\n")) == ("", 1)
        return error

    return command


def picked(fusee_says, inputs):
    return fusee_says(f"run m.fusee {inputs} --json")["outputs"][0]["values"]


@pytest.mark.parametrize(
    ("x", "index"),
    [
        (np.asfortranarray(X), INDEX.astype(np.int32)),
        (X.astype(">f4"), INDEX.astype(">i2")),
        (X.astype(np.float64), INDEX.astype(np.float64)),
        (X.astype(np.uint8), INDEX.astype(np.uint64)),
    ],
)
def test_arrays_as_people_save_them(fusee_says, x, index):
    np.save("x.npy", x)
    np.save("i.npy", index)
    np.savez_compressed("named.npz", index=index, x=x)
    np.savez("unnamed.npz", x, index)
    for inputs in ["x.npy i.npy", "index=i.npy x.npy", "named.npz", "unnamed.npz"]:
        assert picked(fusee_says, inputs) == PICKED
    assert picked(fusee_says, "x=named.npz i.npy") == PICKED


def test_safetensors_in_with_bfloat16(fusee_says):
    tensors = {"x": torch.from_numpy(X).bfloat16(), "index": torch.from_numpy(INDEX)}
    safetensors.torch.save_file(tensors, "in.safetensors")
    assert picked(fusee_says, "in.safetensors") == PICKED


def test_results_are_written_by_name(fusee_says):
    assert "picked: float32[2, 2]" in fusee_says("run m.fusee x.npy i.npy -o out.npz")
    fusee_says("run m.fusee x.npy i.npy -o out.safetensors")
    for results in (dict(np.load("out.npz")), safetensors.numpy.load_file("out.safetensors")):
        assert {k: v.tolist() for k, v in results.items()} == {"picked": PICKED, "file": 15}


def test_results_whose_names_meet_are_all_kept(fusee_says):
    fusee.compile(lambda x: {0: x, "0": -x}, (torch.ones(1),)).save("m.fusee")
    np.save("x.npy", np.ones(1))
    fusee_says("run m.fusee x.npy -o out.npz")
    assert dict(np.load("out.npz")) == {"0": 1, "0_": -1}


def test_json_spells_out_what_it_has_no_number_for(fusee_says):
    np.save("x.npy", np.float32([[np.nan, 0, -np.inf], [1, 1, 1]]))
    assert picked(fusee_says, "x.npy i.npy") == [["-inf", "nan"], [2, 2]]


@pytest.mark.parametrize(
    ("index", "reason"),
    [
        (np.array([0.5, 1]), "cannot hold its value 0.5"),
        (np.array([np.nan, 1]), "cannot hold its value nan"),
        (np.uint64([2**64 - 1, 0]), "cannot hold its value 18446744073709551615"),
        (np.array([1j, 0]), "index is complex128"),
        (np.array(["1", "0"]), "index is str"),
        (np.array([1, 0], object), "never unpickles"),
        (np.array([7, 0]), "out of range"),
        (np.array([1]), "index has shape (1,)"),
    ],
)
def test_arrays_that_do_not_fit(fusee_says, index, reason):
    np.save("i.npy", index)
    assert reason in fusee_says("run m.fusee x.npy i.npy", status=1)


def test_every_failure_is_one_line(fusee_says):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("pickle.npy").write_bytes(pickle.dumps(X))
    np.save("huge.npy", np.full((2, 3), 1e300))
    torch.save(torch.ones(1), "torch.pt")
    for line, reason in [
        ("run m.fusee x.npy", "index is missing"),
        ("run m.fusee x.npy i.npy i.npy", "Too many"),
        ("run m.fusee x.npy idx=i.npy", "no input named idx"),
        ("run m.fusee x=x.npy x=x.npy", "given twice"),
        ("run m.fusee absent.npy", "No such file"),
        ("run m.fusee cut.npy", "Cannot read cut.npy"),
        ("run m.fusee pickle.npy", "not an .npy"),
        ("run m.fusee torch.pt", "never unpickles"),
        ("run m.fusee huge.npy i.npy", "cannot hold its value 1e+300"),
        ("run m.fusee float32[2,3] i.npy", "needs a file"),
        ("run m.fusee x.npy i.npy -o out.npy", "has 2 results"),
        ("run m.fusee x.npy i.npy -o out.txt", "must end in"),
        ("run m.fusee x.npy i.npy -o absent/out.npz", "Cannot write"),
        ("profile m.fusee --trace m.fusee", "would replace"),
        ("profile m.fusee --trace .", "is a folder"),
        ("inspect x.npy", "not a Fusee file"),
        ("bench m.fusee --seconds nan", "positive"),
        ("compile absent.pt2", "no file or folder"),
        ("compile absent.onnx", "no file or folder"),
        ("compile m.fusee -o again.fusee", "compiled already"),
    ]:
        assert reason in fusee_says(line, status=1)
    assert "--fast" in fusee_says("run m.fusee --fast", status=2)
    assert "--threads" in fusee_says("run -h")


def test_inspect(fusee_says):
    report = fusee_says("inspect m.fusee --json")
    assert report["inputs"][1] == {"name": "index", "dtype": "int64", "shape": [2]}
    assert [port["name"] for port in report["outputs"]] == ["picked", "file"]
    assert "memory: weights" in fusee_says("inspect m.fusee --steps")


def test_bench_and_profile_make_up_inputs(fusee_says):
    report = fusee_says("bench m.fusee --seconds 0.01 --threads 1 --json")
    assert report["threads"] == 1
    assert 0 < report["min_s"] <= report["median_s"] <= report["p90_s"]
    assert "GFLOP/s" in fusee_says("profile m.fusee x.npy")
    steps = fusee_says("profile m.fusee --trace trace.json --json")["steps"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["operators"] for step in steps]
    assert events[1]["ts"] == events[0]["dur"]


def test_compile_an_exported_program(fusee_says, capsys):
    example = (torch.from_numpy(X), torch.from_numpy(INDEX))
    torch.export.save(torch.export.export(Pick(), example), "pick.pt2")
    assert "x: float32[2, 3]" in fusee_says("compile pick.pt2 --keep picked")
    fusee_says("run pick.fusee x.npy i.npy -o out.npy")
    assert np.load("out.npy").tolist() == PICKED
    assert main(["compile", "pick.pt2", "--dynamic"]) == 0
    assert "fusee: warning: pick.pt2 has its own example" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compile_torchscript_for_any_size(fusee_says):
    module = nn.Linear(3, 4).eval()
    torch.jit.trace(module, torch.ones(1, 3)).save("linear.pt")
    fusee_says("compile linear.pt float32[5,3] --dynamic -o l.fusee")
    fusee_says("run l.fusee x.npy -o y.npy")
    torch.testing.assert_close(torch.from_numpy(np.load("y.npy")), module(torch.from_numpy(X)))
    assert "can vary" in fusee_says("bench l.fusee", status=1)


def test_compile_a_hugging_face_folder(fusee_says):
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2)
    module = transformers.GPT2LMHeadModel(config).eval()
    module.save_pretrained("tiny")
    assert [port["name"] for port in fusee_says("compile tiny --json")["outputs"]] == ["logits"]
    tokens = torch.tensor([[3, 1, 4], [1, 5, 9]])
    out = fusee.load("tiny.fusee")(tokens, attention_mask=torch.ones_like(tokens))
    torch.testing.assert_close(out.logits, module(tokens).logits)

    Path("tiny/model.safetensors").unlink()
    torch.save(module.state_dict(), "tiny/pytorch_model.bin")
    assert "safetensors" in fusee_says("compile tiny", status=1)


def test_the_module_runs_as_a_program_without_torch(fusee_says):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fusee",
        "run",
        "m.fusee",
        "x.npy",
        "i.npy",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "[10.  6.]" in done.stdout
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize("option", ["run m.fusee x.npy i.npy -o", "profile m.fusee --trace"])
def test_an_output_keeps_its_mode_and_follows_links(fusee_says, option):
    Path("link.npz").symlink_to("private")
    fusee_says(f"{option} link.npz")
    Path("private").chmod(0o600)
    fusee_says(f"{option} link.npz")
    assert Path("link.npz").is_symlink()
    assert Path("private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "line",
    [
        "run m.fusee both.npz -o both.npz",
        "run m.fusee x=both.npz i.npy -o link.npz",
        "profile m.fusee both.npz --trace ./both.npz",
        "compile net.pt both.npz -o both.npz",
        "compile . -o both.npz",
        "generate m.fusee both.npz --save both.npz",
        "generate m.fusee text --tokenizer both.npz --save both.npz",
        "generate both.npz text --precision int8 --save both.npz",
    ],
)
def test_no_command_replaces_what_it_reads(fusee_says, line):
    np.savez("both.npz", x=X, index=INDEX)
    Path("link.npz").symlink_to("both.npz")
    assert "would replace" in fusee_says(line, status=1)
    assert list(np.load("both.npz")) == ["x", "index"]
