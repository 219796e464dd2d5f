"""Ray Data and Ray Serve on one real cluster."""

import dataclasses
import http.client
import ipaddress
import json
import os
import runpy
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import ray.data
import ray.serve
import torch
import transformers

import fusee
import fusee.ray
from tests.python.docs import running, settings
from tests.python.docs.pages import ROOT, blocks
from tests.python.ray import loopback

PATIENCE = 300
BODY_LIMIT = 2000


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with loopback.two_nodes() as made:
        yield made


@pytest.fixture(scope="module")
def model():
    table, layer = torch.nn.Embedding(50, 8).eval(), torch.nn.Linear(8, 4).eval()

    def encode(ids):
        x = table(ids)
        return {"y": layer((x @ x.mT).softmax(-1) @ x).mean(1)}

    return fusee.compile(encode, (torch.zeros(2, 5, dtype=torch.int64),), dynamic=True)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def test_every_row_comes_out_once_though_a_worker_is_killed(model, tmp_path):
    class Mortal(fusee.ray.Predictor):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.node = ray.get_runtime_context().get_node_id()
            with (tmp_path / f"opened-{os.getpid()}").open("a") as log:
                print(fusee._core.threads_of(self.model), "torch" in sys.modules, file=log)

        def prepare(self, batch):
            (tmp_path / f"node-{self.node}").touch()
            deadline = time.monotonic() + PATIENCE
            while len(list(tmp_path.glob("node-*"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)
            # In the middle of a block, of which the worker has done some batches.
            if 230 in batch["row"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return batch

    ids = np.random.default_rng(0).integers(50, size=(480, 7))
    table = pa.table({"row": np.arange(len(ids)), "tokens": ids.tolist()})
    model.save(path := tmp_path / "model.fusee")
    predictor = Mortal.using(path, inputs={"ids": "tokens"}, keep="row")
    path.unlink()  # The nodes share no disk.
    source = ray.data.from_arrow([table.slice(start, 40) for start in range(0, len(ids), 40)])
    pool = ray.data.ActorPoolStrategy(size=2)
    rows = source.map_batches(
        predictor, batch_size=8, num_cpus=1, resources={"whole_node": 1}, compute=pool
    ).take_all()

    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2
    assert sorted(row["row"] for row in rows) == list(range(len(ids)))
    assert_close([row["y"] for row in rows], model(ids)["y"][[row["row"] for row in rows]])
    # The third is the killed one's successor, unless the other worker finished first.
    opened = [log.read_text() for log in tmp_path.glob("opened-*")]
    assert opened in (["1 False\n"] * 2, ["1 False\n"] * 3)


def test_the_example_embeds_a_parquet_file_as_eager_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings.stand_in("tiny", transformers.BertModel, intermediate_size=32)
    texts = [" ".join(f"w{2 + n * k % 90}" for k in range(1 + n % 13)) for n in range(70)]
    pq.write_table(pa.table({"row": range(len(texts)), "text": texts}), "texts.parquet")
    files = [str(tmp_path / "texts.parquet"), str(tmp_path / "embedded")]
    monkeypatch.setattr(sys, "argv", ["", *files, "--model", "tiny", "--max-tokens", "11"])
    runpy.run_path(str(ROOT / "examples/embed_parquet.py"), run_name="__main__")

    written = pq.read_table("embedded").sort_by("row").to_pydict()
    assert written["text"] == texts
    encoder = transformers.AutoModel.from_pretrained("tiny")
    tokenizer = transformers.AutoTokenizer.from_pretrained("tiny")
    for text, embedding in zip(texts, written["embedding"], strict=True):
        ids = tokenizer(text, return_tensors="pt", truncation=True, max_length=11).input_ids
        mean = encoder(ids).last_hidden_state[0].mean(0).detach()
        assert_close(embedding, mean / mean.norm())


@pytest.fixture(scope="module")
def port():
    with socket.socket() as held, pytest.MonkeyPatch.context() as patch:
        # Held, so that nothing else takes it. Serve's proxy may share it, and alone listens.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind(("127.0.0.1", 0))
        # The nodes have one address between them, and so one proxy.
        patch.setattr(ray.serve, "start", partial(ray.serve.start, proxy_location="HeadOnly"))
        yield held.getsockname()[1]


@pytest.fixture(scope="module")
def service(model, port):
    """It answers no request until it has a batch of eight."""
    return fusee.ray.serve(
        model,
        port=port,
        name="tokens",
        route_prefix="/tokens",
        max_batch_size=8,
        batch_wait_timeout_s=10 * PATIENCE,
        max_body_bytes=BODY_LIMIT,
        ray_actor_options={"num_cpus": 3},
    )


@pytest.fixture
def send(service, port):
    def send(body, method="POST"):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as server:
            server.request(method, "/tokens", json.dumps(body) if isinstance(body, dict) else body)
            response = server.getresponse()
            return response.status, json.load(response)

    return send


def test_a_batch_of_many_lengths_gets_its_own_answers_beside_a_bad_request(model, send):
    shapes = [(1, 4), (1, 4), (3, 4), (1, 9), (2, 9), (1, 1), (1, 4)]
    good = [np.random.default_rng(n).integers(50, size=shape) for n, shape in enumerate(shapes)]
    bodies = [{"ids": [[1, 2, 50, 3]]}, *({"ids": ids.tolist()} for ids in good)]
    with ThreadPoolExecutor(len(bodies)) as clients:
        (status, bad), *answers = clients.map(send, bodies)
    assert status == 400
    assert "50" in bad["error"]
    for ids, (status, answer) in zip(good, answers, strict=True):
        assert status == 200
        assert_close(answer["y"], model(ids)["y"])


def test_a_handle_takes_arrays_and_raises_what_the_model_does(model, service):
    ids = np.arange(21).reshape(7, 1, 3)
    bad, *answers = [service.remote({"ids": each}) for each in (ids[0] - 1, *ids)]
    with pytest.raises(fusee.InputError, match="-1"):
        bad.result(timeout_s=PATIENCE)
    for each, answer in zip(ids, answers, strict=True):
        assert_close(answer.result(timeout_s=PATIENCE)["y"], model(each)["y"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        ({"tokens": [[1]]}, "no input 'tokens'"),
        ({"ids": [[1, 2], [3]]}, "ids is ragged"),
        (b" " * (BODY_LIMIT + 1), f"past {BODY_LIMIT} bytes"),
        ([b" " * BODY_LIMIT, b" "], f"past {BODY_LIMIT} bytes"),  # In chunks, of no stated length.
        (b"{}".ljust(BODY_LIMIT), "ids is missing"),
    ],
    ids=["empty", "unknown", "ragged", "large", "large in chunks", "at the limit"],
)
def test_a_bad_request_gets_a_400_that_names_the_cause(send, body, cause):
    status, answer = send(body)
    assert status == 400
    assert cause in answer["error"]


def test_only_a_post_is_taken(send):
    assert send(None, "GET") == (405, {"error": "Send a POST with a JSON object."})


def test_a_replica_has_a_thread_for_each_of_its_cpus(service):
    assert "\nthreads: 3\n" in service.explain.remote().result(timeout_s=PATIENCE)


def test_an_address_that_serve_would_ignore_is_refused(model, service, port):
    with pytest.raises(fusee.InputError, match=f"already listens at 127.0.0.1:{port}"):
        fusee.ray.serve(model, host="127.0.0.2", port=port, name="other", route_prefix="/other")


def test_the_service_and_the_cluster_keep_to_loopback(cluster, service, port):
    addresses = set()
    for process in loopback.processes(cluster):
        with suppress(psutil.NoSuchProcess):
            for each in process.net_connections():
                addresses |= set(filter(None, (each.laddr, each.raddr)))
    assert ("127.0.0.1", port) in addresses
    hosts = {ipaddress.ip_address(host.removeprefix("::ffff:")) for host, _ in addresses}
    assert [host for host in hosts if not host.is_loopback] == []


def test_the_manual_runs(port, tmp_path, monkeypatch):
    def on_this_port(page):
        for block in blocks(page):
            yield dataclasses.replace(block, text=block.text.replace("8000", str(port)))

    monkeypatch.setattr(running, "blocks", on_this_port)
    names = running.run_page("docs/ray.md", tmp_path)
    model, rows = names["model"], names["rows"]
    assert len(rows) == 100
    assert_close([row["score"] for row in rows], model(names["x"])[[row["id"] for row in rows]])
    assert_close(names["answer"]["output"], model(np.float32([[1, 2, 3]])))
    assert_close(names["results"]["output"], model(names["x"]))


def test_mistakes_show_before_anything_is_deployed(model, tmp_path):
    (tmp_path / "empty.fusee").touch()
    for make in (fusee.ray.Predictor.using, fusee.ray.application):
        with pytest.raises(fusee.FormatError, match="empty"):
            make(tmp_path / "empty.fusee")
        with pytest.raises(fusee.InputError, match="no result 'z'"):
            make(model, outputs="z")
        with pytest.raises(fusee.UnsupportedError, match="int3"):
            make(model, precision="int3")
    for option in ("max_batch_size", "max_body_bytes", "batch_wait_timeout_s"):
        with pytest.raises(fusee.InputError, match=option):
            fusee.ray.application(model, **{option: -1})
    with pytest.raises(fusee.InputError, match="must be a path"):
        fusee.ray.application(model, file_on_nodes=True)
