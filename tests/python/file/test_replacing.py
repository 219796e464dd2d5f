"""What `save` keeps of the file that it replaces, and what a loaded model needs of its own."""

import os
import pickle
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import fusee

TOKENS = np.array([3, 511])


def compiled():
    """Its file is large enough to be copied to a disk."""
    module = nn.Sequential(nn.Embedding(4096, 128), nn.Linear(128, 256)).eval()
    return fusee.compile(module, (torch.from_numpy(TOKENS),))


@pytest.fixture(scope="module")
def model():
    return compiled()


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.fusee")
    return tmp_path / "model.fusee"


@pytest.fixture(params=["on a disk", "in memory"])
def original_weights(request, monkeypatch, tmp_path):
    if request.param == "in memory":
        monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))


def test_saving_keeps_a_link_and_the_mode(model, path):
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path.name)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


def test_saving_keeps_the_owner_and_the_group(model, path):
    own = path.stat()
    owners = (12, 34) if os.geteuid() == 0 else (own.st_uid, max([own.st_gid, *os.getgroups()]))
    os.chown(path, *owners)
    model.save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == owners


def test_saving_keeps_an_access_control_list(model, path):
    # The owner may read and write, and user 12 may read. The group and the others may not.
    entries = [(1, 6, -1), (2, 4, 12), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
    model.save(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


def test_saving_follows_links_to_a_file_that_is_not_there_yet(model, path):
    folder = path.with_name("folder")
    folder.mkdir()
    path.with_name("first").symlink_to("folder/second")
    (folder / "second").symlink_to("../real")
    model.save(path.with_name("first"))
    assert path.with_name("first").is_symlink()
    assert (folder / "second").is_symlink()
    assert path.with_name("real").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("target", "reason"), [("link", "Too many"), ("absent/m", "No such file")])
def test_a_link_that_leads_nowhere_is_refused_and_kept(model, tmp_path, target, reason):
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(fusee.Error, match=reason):
        model.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()


def test_saving_over_a_loaded_model_does_not_disturb_it(model, path):
    content, loaded = path.read_bytes(), fusee.load(path)
    fusee.compile(torch.neg, (torch.ones(1),)).save(path)
    assert np.array_equal(loaded(TOKENS), model(TOKENS))
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.usefixtures("original_weights")
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_loaded_model_outlives_the_contents_of_its_file(path, device):
    content, expected = path.read_bytes(), fusee.load(path, device=device)(TOKENS)
    loaded = fusee.load(path, device=device)
    path.write_bytes(b"")
    assert np.array_equal(loaded(TOKENS), expected)
    assert "matmul" in loaded.explain()
    loaded.save(path.with_name("copy"))
    assert path.with_name("copy").read_bytes() == content


def test_so_does_a_weight_that_a_branch_hands_on(tmp_path):
    weight, path = torch.randn(300_000), tmp_path / "branch.fusee"

    def choose(x):
        return torch.cond(x > 0, lambda: weight.clone(), lambda: weight * x)

    fusee.compile(choose, (torch.tensor(1.0),)).save(path)
    loaded = fusee.load(path)
    path.write_bytes(b"")
    assert torch.equal(loaded(torch.tensor(1.0)), weight)
    assert torch.equal(loaded(torch.tensor(-1.0)), -weight)


@pytest.mark.usefixtures("original_weights")
def test_a_pickle_has_the_models_own_weights_whatever_its_file_now_holds(model, path):
    other = path.with_name("other")
    compiled().save(other)
    for each in (path, other):
        os.utime(each, (0, 0))
    loaded = fusee.load(path)
    shutil.copy2(other, path)
    assert np.array_equal(pickle.loads(pickle.dumps(loaded))(TOKENS), model(TOKENS))


OVERWRITTEN = """
import shutil, threading, numpy, fusee

def overwrite():
    while True:
        turn.acquire()
        for name in ("other", "first"):
            shutil.copyfile(name, "model.fusee")

tokens, turn = numpy.array([3, 511]), threading.Semaphore(0)
answers = [fusee.load(name)(tokens).tobytes() for name in ("first", "other")]
threading.Thread(target=overwrite, daemon=True).start()
for _ in range(200):
    turn.release()
    try:
        assert fusee.load("model.fusee")(tokens).tobytes() in answers
    except fusee.FormatError:
        pass
"""


@pytest.mark.usefixtures("original_weights")
def test_a_file_that_is_overwritten_during_load_gives_one_version_or_a_format_error(path):
    shutil.copyfile(path, path.with_name("first"))
    compiled().save(path.with_name("other"))
    subprocess.run([sys.executable, "-c", OVERWRITTEN], cwd=path.parent, check=True, timeout=120)


def test_a_loaded_model_holds_no_descriptor_and_leaves_no_file(path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(path.parent))
    fusee.load(path)
    before = set(Path("/proc/self/fd").iterdir())
    loaded = fusee.load(path)
    assert set(Path("/proc/self/fd").iterdir()) <= before
    assert list(path.parent.iterdir()) == [path]
    assert loaded(TOKENS).shape == (2, 256)


def test_original_weights_do_not_stay_resident(path, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    loaded = fusee.load(path)
    loaded(TOKENS)
    copies = Path("/proc/self/smaps").read_text().split("/.fusee-")[1:]
    assert {mapping.partition("Rss:")[2].split()[0] for mapping in copies} == {"0"}
    del loaded
    assert Path("/proc/self/maps").read_text().count("/.fusee-") == len(copies) - 1


def test_a_limit_on_the_size_of_files_does_not_stop_load(path):
    script = """
import fusee, resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
fusee.load("model.fusee")
"""
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, check=True, timeout=120)
