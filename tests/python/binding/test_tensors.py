import gc
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from agreement import assert_agrees, assert_same_call

import fusee


def affine(x):
    return x * 2 + 1


@pytest.fixture(scope="module")
def model():
    return fusee.compile(affine, (torch.zeros(3, 4),))


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def unaligned():
    array = np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4)
    array[...] = np.arange(12).reshape(3, 4)
    return array


def packed_field():
    records = np.zeros((3, 4), [("flag", "u1"), ("value", "f4")])
    records["value"] = np.arange(12).reshape(3, 4)
    return records["value"]


GRID = np.arange(48, dtype=np.float32).reshape(6, 8)
ARRAYS = {
    "dense": GRID[:3, :4].copy(),
    "fortran": np.asfortranarray(GRID[:3, :4]),
    "reversed": GRID[::-2, ::-2],
    "broadcast_and_read_only": np.broadcast_to(GRID[0, :4], (3, 4)),
    "big_endian": GRID[:3, :4].astype(">f4"),
    "unaligned": unaligned(),
    "packed_field": packed_field(),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_an_array_of_any_layout_gives_an_array(model, array):
    result = model(array)
    assert type(result) is np.ndarray
    assert result.flags.writeable
    np.testing.assert_array_equal(result, affine(array).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(4, 3).t(),
        lambda: torch.randn(7, 9)[1::2, 1::2],
        lambda: torch.randn(4).expand(3, 4),
        lambda: torch.randn(3, 4, requires_grad=True),
        lambda: torch.nn.Parameter(torch.randn(3, 4)),
        lambda: torch.randn(3, 4, dtype=torch.complex64).conj().imag,
    ],
    ids=["transposed", "strided", "expanded", "requires_grad", "parameter", "lazily_negated"],
)
def test_a_tensor_of_any_layout_is_read_as_eager_reads_it(model, make):
    assert_same_call(model, affine, make())


def test_a_lazy_conjugate_is_resolved():
    z = torch.randn(3, dtype=torch.complex64)
    assert_agrees(fusee.compile(torch.clone, (z,))(z.conj()), z.conj().resolve_conj())


@pytest.mark.parametrize(
    "name",
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
)
def test_each_type_crosses_both_ways(name):
    array = np.arange(6).reshape(2, 3).astype(name)
    model = fusee.compile(lambda x: x.t(), (array,))
    np.testing.assert_array_equal(model(array), array.T, strict=True)
    tensor = torch.from_numpy(array)
    assert torch.equal(model(tensor), tensor.t())


def test_bfloat16_is_widened_for_numpy_alone():
    model = fusee.compile(lambda x: x.bfloat16(), (torch.zeros(2),))
    x = torch.tensor([1.2345, -3e20])
    assert_agrees(model(x), x.bfloat16())
    np.testing.assert_array_equal(model(x.numpy()), x.bfloat16().float().numpy(), strict=True)


def test_empty_and_zero_dimensional_tensors_cross():
    model = fusee.compile(lambda a, b: (a + 1, b + 1), (torch.zeros(0, 3), torch.tensor(1.0)))
    assert_agrees(
        model(torch.zeros(0, 3), torch.tensor(2.0)), (torch.zeros(0, 3), torch.tensor(3.0))
    )
    empty, scalar = model(np.zeros((0, 3), np.float32), np.float32(2))
    assert (empty.shape, scalar.shape, scalar) == ((0, 3), (), 3)


def test_one_torch_tensor_among_arrays_gives_torch_tensors():
    model = fusee.compile(lambda a, b: a + b, (torch.ones(2), torch.ones(2)))
    assert_agrees(model(np.ones(2, np.float32), torch.ones(2)), torch.full((2,), 2.0))


@pytest.mark.parametrize("ones", [torch.ones, lambda shape: np.ones(shape, np.float32)])
def test_results_belong_to_the_caller(ones):
    weight = torch.full((2,), 5.0)
    model = fusee.compile(lambda x: (x, x + 1, weight), (torch.ones(2),))
    x = ones(2)
    for result in model(x):
        result[:] = -1
    kept = model(x)
    model(x * 7)
    del model
    gc.collect()
    assert [each.tolist() for each in (x, *kept)] == [[1, 1], [1, 1], [2, 2], [5, 5]]


def test_a_write_to_an_argument_reaches_it_or_is_refused():
    model = fusee.compile(lambda x: x.add_(1).sum(), (torch.zeros(3, 4),))
    array = np.zeros((4, 3), np.float32).T
    model(array)
    assert (array == 1).all()
    for name in ("broadcast_and_read_only", "big_endian", "unaligned"):
        with pytest.raises(fusee.InputError, match="writes to x"):
            model(ARRAYS[name])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([[1.0] * 4] * 3, "x must be a torch tensor or a NumPy array.*list"),
        (None, "x must be .*NoneType"),
        (np.full((3, 4), "a"), "x is an array of <U1"),
        (np.zeros((3, 4), object), "x is an array of object"),
        (torch.zeros(3, 4, device="meta"), "x .* meta"),
        (torch.zeros(3, 4).to_sparse(), "x .*sparse"),
        (torch.zeros(3, 4, dtype=torch.float8_e5m2), "x .*float8"),
        (torch.zeros([1] * 17), "x has 17 dimensions"),
        (torch.zeros(3, 5), r"x has shape \(3, 5\).*\(3, 4\)"),
        (torch.zeros(12), r"x .*\(12,\)"),
        (torch.zeros(3, 4, dtype=torch.float64), "x .*float64.*float32"),
    ],
)
def test_an_unfit_tensor_is_named_and_the_model_still_works(model, value, message):
    with pytest.raises(fusee.InputError, match=message):
        model(value)
    assert_same_call(model, affine, torch.randn(3, 4))


def test_indices_may_be_int32_and_must_be_in_range():
    table = torch.nn.Embedding(5, 3).eval()
    model = fusee.compile(table, (torch.tensor([0, 1]),))
    assert_same_call(model, table, torch.tensor([4, 2], dtype=torch.int32))
    for bad in (5, -1):
        with pytest.raises(fusee.InputError, match=str(bad)):
            model(torch.tensor([0, bad]))
    assert_same_call(model, table, torch.tensor([3, 3]))


def test_many_threads_may_call_one_model(model):
    agreed = []

    def work(value):
        x = torch.full((3, 4), float(value))
        agreed.append(all(torch.equal(model(x), affine(x)) for _ in range(200)))

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4


def test_another_thread_runs_during_a_call():
    x = np.ones((256, 256), np.float32)
    model = fusee.compile(lambda a: a @ a, (x,), threads=1)
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a call that lets go of the GIL lets the other run.
    try:
        gate.release()
        for _ in range(5000):
            if ran:
                break
            model(x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_calls_leak_no_references(model):
    x = torch.zeros(3, 4)
    before = sys.getrefcount(x)
    for _ in range(10):
        model(x)
        with pytest.raises(fusee.InputError):
            model(x, x)
    gc.collect()
    assert sys.getrefcount(x) == before


def test_importing_fusee_does_not_import_torch():
    run_python("import sys, fusee; assert 'torch' not in sys.modules")


def test_a_torch_without_the_c_exchange_api_works_and_fixed_sizes_do_not_import_dynamo():
    run_python(
        "import sys, torch, fusee\n"
        "del torch.Tensor.__dlpack_c_exchange_api__\n"
        "layer = torch.nn.Linear(3, 2).eval()\n"
        "x = torch.randn(3, 4, requires_grad=True).t()\n"
        "assert torch.allclose(fusee.compile(layer, (x,))(x), layer(x), atol=1e-5)\n"
        "assert 'torch._dynamo' not in sys.modules\n"
    )
