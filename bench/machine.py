"""What the benchmark runs on: the processor, its cores and its arithmetic peak."""

import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# ONNX Runtime has no such setting: its kernels follow the processor alone.
AVX2_CAP = {
    "FUSEE_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Peak:
    gflops: float
    vector_bits: int


def processor_name() -> str:
    """The model's name, with its numbers, because a virtual machine often hides the rest."""
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(\S.*?)\s*: (.*)$", text, re.MULTILINE))
    name: str = fields.get("model name", platform.machine())
    keys = ("cpu family", "model", "CPU implementer", "CPU part")
    numbers = ", ".join(f"{key} {fields[key]}" for key in keys if key in fields)
    return f"{name} ({numbers})" if numbers else name


def _one_cpu_of_each_core() -> list[int]:
    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return list({core(cpu): cpu for cpu in sorted(os.sched_getaffinity(0))}.values())


def physical_cores() -> int:
    """The cores that affinity and the cgroup's quota allow."""
    cores = len(_one_cpu_of_each_core())
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return cores if quota == "max" else max(1, min(cores, int(quota) // int(period)))


def cap_to_avx2() -> None:
    """Caps the runtimes in the processes that are started from now on."""
    if "avx2" not in _flags():
        raise SystemExit("This processor has no AVX2.")
    os.environ.update(AVX2_CAP)


def is_capped() -> bool:
    """Whether the processor has wider vectors than the runtimes may use."""
    return "avx512f" in _flags() and AVX2_CAP.items() <= os.environ.items()


def has_bfloat16() -> bool:
    return "avx512_bf16" in _flags() and not is_capped()


def _flags() -> list[str]:
    return Path("/proc/cpuinfo").read_text().split()


@contextmanager
def _probe(name: str) -> Iterator[Callable[[int], list[bytes]]]:
    """Builds a program, to be run on so many threads, at most one for each core."""
    native = ["-march=native"] if platform.machine() == "x86_64" else ["-mcpu=native"]
    flags = ["-std=c++20", "-O2", "-ffp-contract=fast", "-pthread"]
    flags += ["-mavx2", "-mfma"] if is_capped() else native
    source = Path(__file__).parent / name
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, source.stem)
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        cpus = list(map(str, _one_cpu_of_each_core()))
        yield lambda threads: subprocess.check_output([program, *cpus[:threads]]).split()


@contextmanager
def peak_meter() -> Iterator[Callable[[int], Peak]]:
    with _probe("fma_peak.cpp") as run:

        def measure(threads: int) -> Peak:
            gflops, bits = run(threads)
            return Peak(float(gflops), int(bits))

        yield measure


def measure_peak(threads: int) -> Peak:
    with peak_meter() as measure:
        return measure(threads)


def measure_bandwidth(threads: int) -> float:
    """In GB/s, of reading."""
    with _probe("generation/bandwidth.cpp") as run:
        return float(run(threads)[0])
